//! Images made from this machine's files, so that no test needs a registry.
//!
//! The tag is a hash of the recipe, so an image is imported once and then shared by every test
//! and every run, until `scripts/test` removes it by its label.

mod host;
mod layer;
mod recipe;
mod servers;
mod toolchains;

pub use recipe::{Image, TEST_LABEL};
