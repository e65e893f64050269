//! The crate against real git servers on loopback. A "step" here is the test, editing a checkout.

#![allow(clippy::unwrap_used, reason = "a helper's panic is its test's failure")]

mod approval;
mod commits;
mod conversions;
mod fixture;
mod habits;
mod hostile;
mod keys;
mod malformed;
mod mirrors;
mod networks;
mod patches;
mod property;
mod pushes;
mod redirects;
mod refusals;
mod remotes;
mod secrets;
