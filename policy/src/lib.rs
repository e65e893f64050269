//! The policy file, and pure decisions on images, paths and limits.

mod secret;

pub use secret::Secret;
