//! Checks the signatures that `cosign sign --key` puts beside an image in its registry.
//!
//! ```text
//! referrers of the digest, or the tag sha256-HEX ─▶ manifest ─▶ a Sigstore bundle  (cosign 3)
//! the tag sha256-HEX.sig ─────────────────────────▶ manifest ─▶ a signed payload   (cosign 2)
//! ```
//!
//! This crate uses no network: `sandbox/images` fetches the documents, and bounds their size. All of
//! them are hostile. Lists and manifests only say where to look, and prove nothing. The one proof is a
//! signature by a [`PublicKey`] over a payload that names the image's digest.
//!
//! Certificates, timestamps and transparency logs are not read, so keyless signatures do not count.
//!
//! Read the modules in this order: `key`, `bundle`, `simple_signing`, `layout`.

#![forbid(unsafe_code)]

mod bundle;
mod key;
mod layout;
mod mismatch;
mod risks;
mod simple_signing;

pub use key::{KeyError, PublicKey};
pub use layout::{Signature, referrers_tag, signature_manifests, signature_tag, signatures_in};
pub use mismatch::Mismatch;
pub use risks::key_risks;
