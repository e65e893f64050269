//! Decides whether an image is signed, for both backends, and asks its registry as seldom as it can.
//!
//! `registry/signed.rs` asks, and `memory` keeps the answers. The keys are read again for every step,
//! and an answer counts only while the key that it rests on is still among them.

mod check;
mod memory;

pub use check::Signatures;
