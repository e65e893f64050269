//! A step's secrets, and keeping them out of everything that the runner passes on.
//!
//! `admit` reads the secrets that a request names. `step` gives them to the command as variables,
//! and puts its output and its result through their [`Mask`].
//!
//! Masking stops accidents: a verbose tool, a dumped environment, a generated file. A step that
//! wants to leak a secret can always encode it in some other way.

mod mask;
mod spellings;
mod values;

pub use mask::{Mask, Masking};
pub use values::{Secrets, SecretsError};
