//! What `scripts/fuzz` asserts of the policy crate's parsers.

pub mod image_name;
