//! What `scripts/fuzz` asserts of the two small languages in workflows.

pub mod expression;
