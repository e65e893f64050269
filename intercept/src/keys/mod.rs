//! A step's placeholders, and the only code that puts a key into a request.
//!
//! `keyring` makes the placeholders and reads the keys. `find` decides where in a request a key
//! belongs, and refuses any key that the step brought along. `value` parses one header's value.

mod find;
mod keyring;
#[cfg(test)]
mod tests;
mod value;

pub use keyring::{AddedKeys, Keyring};
