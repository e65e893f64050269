//! What `find_image` needs in order to run only signed images. `sandbox/images` implements it.

use async_trait::async_trait;
use sandstep_policy::{AllowedImage, ImageRef, Policy};

/// Checks images' signatures in their registries, for either backend. It fetches no layer.
#[async_trait]
pub trait SignatureCheck: Send + Sync {
    /// Takes note of the policy that is in force from now on.
    fn apply_policy(&self, policy: &Policy);

    /// Returns the image that `allowed` names in its registry, if one of its keys has signed that.
    async fn verify(&self, allowed: &AllowedImage) -> Result<SignedImage, SignatureError>;

    /// What [`Self::verify`] last found for `allowed`. It may be out of date, so it admits no step.
    fn last_verified(&self, allowed: &AllowedImage) -> Option<SignedImage>;
}

/// An image whose digest a listed key has signed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignedImage {
    /// Its repository and that digest, with no tag.
    pub name: ImageRef,
    /// The ids that a backend may have for this content: the digest of its configuration, and the
    /// signed digest itself, which is the id in Docker's containerd store.
    pub ids: [String; 2],
}

/// Why an image that needs a signature may not run.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SignatureError {
    /// The image has no signature that counts.
    #[error("image \"{image}\" is not signed by a key in the team's image_signing_keys: {cause}")]
    NotSigned {
        /// The name that was looked for.
        image: String,
        /// What was found instead.
        cause: String,
    },
    /// The registry did not deliver the image's manifest or its signatures.
    #[error("the signature of image \"{image}\" could not be checked: {cause}")]
    Unchecked {
        /// The name that was looked for.
        image: String,
        /// What the registry or the system said.
        cause: String,
        /// Whether a later try may succeed with nothing changed, as after an outage.
        retryable: bool,
    },
    /// One of the team's keys cannot be read, or is unsuitable.
    #[error("{0}")]
    UnusableKey(String),
}

impl SignatureError {
    /// Whether the same step may succeed later, with nothing changed.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Unchecked { retryable: true, .. })
    }
}
