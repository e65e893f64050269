//! Checkouts that are overlays. These tests mount real ones, so they need root.
//!
//! Most of the modules are those of the test program `git`, which runs them on plain checkouts.

#![allow(clippy::unwrap_used, reason = "a helper's panic is its test's failure")]

#[path = "../git/approval.rs"]
mod approval;
#[path = "../git/commits.rs"]
mod commits;
#[path = "../git/conversions.rs"]
mod conversions;
#[allow(dead_code, reason = "some helpers serve only the modules that are not run again")]
#[path = "../git/fixture.rs"]
mod fixture;
#[path = "../git/hostile.rs"]
mod hostile;
mod layers;
#[path = "../git/malformed.rs"]
mod malformed;
#[path = "../git/mirrors.rs"]
mod mirrors;
#[path = "../git/mount.rs"]
mod mount;
#[path = "../git/patches.rs"]
mod patches;
#[path = "../git/property.rs"]
mod property;
#[path = "../git/secrets.rs"]
mod secrets;
#[path = "../git/selection.rs"]
mod selection;
mod upper;

use sandstep_checkout::CheckoutKind;

const KIND: CheckoutKind = CheckoutKind::Overlay;
