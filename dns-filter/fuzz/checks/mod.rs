//! What `scripts/fuzz` asserts of the DNS server and of the relay's inspection.
//!
//! The checks call private code, so `src/lib.rs` mounts them as a module, only in tests and under
//! cargo-fuzz. They open no socket.

pub mod dns_name;
pub mod http;
mod in_memory;
pub mod tls;
