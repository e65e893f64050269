//! Resolves the name of an allowed image to the image that will run, and pulls it if it is missing.
//!
//! If the team requires a signature, the backend never hears the name. The registry says which digest
//! the name stands for, the signature of that digest is checked, and only then is the backend asked,
//! for the digest. So nothing on this host can pass by its name, and no unsigned layer is fetched.

use std::sync::Arc;
use std::time::Duration;

use sandstep_policy::{AllowedImage, ImageRef};
use tokio::time::timeout;

use crate::backend::PullError;
use crate::error::SandboxError;
use crate::image::Image;
use crate::sandboxes::Sandboxes;
use crate::signatures::{SignatureError, SignedImage};

impl Sandboxes {
    /// Returns the image that `name` stands for now, if it is on this host.
    pub async fn local_image(&self, name: &ImageRef) -> Result<Option<Arc<Image>>, SandboxError> {
        self.backend().local_image(name).await
    }

    /// Returns the image that the next step is likely to get for `allowed`, if it is on this host.
    /// No registry is asked, so an image that needs a signature has none before its first step.
    pub async fn image_to_keep_ready(&self, allowed: &AllowedImage) -> Option<Arc<Image>> {
        self.local_image(&self.name_for_backend(allowed)?).await.ok()?
    }

    /// Says how far the backend has come with getting the image, if it knows.
    pub fn image_progress(&self, allowed: &AllowedImage) -> Option<String> {
        self.backend().image_progress(&self.name_for_backend(allowed)?)
    }

    /// Returns the image that `allowed` names now. A missing one is pulled first.
    pub async fn find_or_pull_image(
        &self,
        allowed: &AllowedImage,
        pull_timeout: Duration,
    ) -> Result<Arc<Image>, SandboxError> {
        if !needs_signature(allowed) {
            return self.find_or_pull(allowed, allowed.reference(), pull_timeout).await;
        }
        let signed = self.verify(allowed, pull_timeout).await?;
        let image = self.find_or_pull(allowed, &signed.name, pull_timeout).await?;
        // A sandbox is started by its image's id, so this binds what runs to what was signed.
        if !signed.ids.contains(&image.id) {
            let id = &image.id;
            let name = &signed.name;
            let cause = format!("this host has other content ({id}) under {name}; remove that");
            let image = allowed.reference().to_string();
            return Err(SignatureError::NotSigned { image, cause }.into());
        }
        Ok(image)
    }

    fn name_for_backend(&self, allowed: &AllowedImage) -> Option<ImageRef> {
        if !needs_signature(allowed) {
            return Some(allowed.reference().clone());
        }
        Some(self.signatures().last_verified(allowed)?.name)
    }

    async fn verify(
        &self,
        allowed: &AllowedImage,
        limit: Duration,
    ) -> Result<SignedImage, SignatureError> {
        timeout(limit, self.signatures().verify(allowed)).await.unwrap_or_else(|_elapsed| {
            Err(SignatureError::Unchecked {
                image: allowed.reference().to_string(),
                cause: format!("the check took more than {} s", limit.as_secs()),
                retryable: true,
            })
        })
    }

    async fn find_or_pull(
        &self,
        allowed: &AllowedImage,
        name: &ImageRef,
        pull_timeout: Duration,
    ) -> Result<Arc<Image>, SandboxError> {
        if let Some(image) = self.local_image(name).await? {
            return Ok(image);
        }
        let pulled = self.pull(allowed, name, pull_timeout).await;

        // Look again even after an error, since a pull that has finished can still end in one.
        if let Some(image) = self.local_image(name).await? {
            return Ok(image);
        }
        let PullError { cause, retryable } = pulled.err().unwrap_or_else(|| PullError {
            cause: "it was gone again after the pull".to_owned(),
            retryable: true,
        });
        Err(SandboxError::ImageUnavailable { image: name.to_string(), cause, retryable })
    }

    async fn pull(
        &self,
        allowed: &AllowedImage,
        name: &ImageRef,
        limit: Duration,
    ) -> Result<(), PullError> {
        if !allowed.may_pull() {
            let cause = "an image under sandstep/ is never pulled; check its name, or build it as \
                         images/README.md says";
            return Err(PullError { cause: cause.to_owned(), retryable: false });
        }
        match timeout(limit, self.backend().pull_image(name)).await {
            Ok(outcome) => outcome,
            Err(_elapsed) => {
                let cause = format!("the pull took more than {} s", limit.as_secs());
                Err(PullError { cause, retryable: true })
            }
        }
    }
}

/// The pool keeps one image for each name. A tag can stand for one image on this host and for
/// another in its registry, and teams that use either must not drop each other's sandboxes.
pub fn name_in_pool(allowed: &AllowedImage) -> String {
    let name = allowed.reference();
    if needs_signature(allowed) { format!("{name} (signed)") } else { name.to_string() }
}

fn needs_signature(allowed: &AllowedImage) -> bool {
    !allowed.signing_keys().is_empty()
}
