//! The crate against real git servers on loopback. A "step" here is the test, editing a checkout.
//!
//! Checkouts are plain here. The test program `overlay` runs many of these modules again.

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
mod mount;
mod networks;
mod patches;
mod plain;
mod property;
mod pushes;
mod redirects;
mod refusals;
mod remotes;
mod secrets;
mod selection;
mod stored_patches;

use sandstep_checkout::CheckoutKind;

const KIND: CheckoutKind = CheckoutKind::Plain;
