//! Resolves the name of an allowed image to the image that will run, and pulls it if it is missing.

use std::sync::Arc;
use std::time::Duration;

use sandstep_policy::{AllowedImage, ImageRef};
use tokio::time::timeout;

use crate::backend::PullError;
use crate::error::SandboxError;
use crate::image::Image;
use crate::sandboxes::Sandboxes;

impl Sandboxes {
    /// Returns the image that `name` stands for now, if it is on this host.
    pub async fn local_image(&self, name: &ImageRef) -> Result<Option<Arc<Image>>, SandboxError> {
        self.backend().local_image(name).await
    }

    /// Says how far the backend has come with getting the image `name`, if it knows.
    pub fn image_progress(&self, name: &ImageRef) -> Option<String> {
        self.backend().image_progress(name)
    }

    /// Returns the image that `allowed` names now. A missing one is pulled first.
    pub async fn find_or_pull_image(
        &self,
        allowed: &AllowedImage,
        pull_timeout: Duration,
    ) -> Result<Arc<Image>, SandboxError> {
        let name = allowed.reference();
        if let Some(image) = self.local_image(name).await? {
            return Ok(image);
        }
        let pulled = self.pull(allowed, pull_timeout).await;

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

    async fn pull(&self, allowed: &AllowedImage, limit: Duration) -> Result<(), PullError> {
        if !allowed.may_pull() {
            let cause = "an image under sandstep/ is never pulled; check its name, or build it as \
                         images/README.md says";
            return Err(PullError { cause: cause.to_owned(), retryable: false });
        }
        match timeout(limit, self.backend().pull_image(allowed.reference())).await {
            Ok(outcome) => outcome,
            Err(_elapsed) => {
                let cause = format!("the pull took more than {} s", limit.as_secs());
                Err(PullError { cause, retryable: true })
            }
        }
    }
}
