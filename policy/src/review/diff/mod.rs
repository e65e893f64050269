//! What a new policy allows that the old one did not, compared by meaning and not by text.
//!
//! `compare` walks the two policies, and calls the module for each kind of setting. Those modules
//! destructure their settings with no `..`, so a new setting does not compile until somebody has
//! decided whether it can widen the policy. `keys` lists every other key that differs, and
//! `values` lists every change with its values.

mod compare;
mod connection;
mod egress;
mod gain;
mod http;
mod images;
mod keys;
mod limits;
mod network;
mod pool;
mod push_rules;
mod team;
#[cfg(test)]
mod tests;
mod values;

pub use compare::{Widening, widenings};
pub use keys::{KeyChange, other_changes};
pub use values::{Change, all_changes};
