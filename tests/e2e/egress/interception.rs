//! Credentials and request rules: the key stays outside, and only the listed requests get through.

mod answers;
pub mod fixture;
mod forwarding;
mod keys;
mod limits;
mod protocols;
mod records;
mod rules;
mod trust;
