//! A sandbox that is started only to show that one can be.

use std::sync::Arc;

use bollard::query_parameters::CreateImageOptions;
use futures_util::TryStreamExt;
use sandstep_policy::{Limits, MemoryLimit};

use crate::{Engine, Image, SandboxError, Shape, User};

/// It has no files, since init needs none. All runners share it, and it stays.
const EMPTY_IMAGE: &str = "sandstep/empty:1";
/// Two zero blocks end a tar archive.
const EMPTY_TAR: &[u8] = &[0; 1024];

impl Engine {
    /// Starts a sandbox, with every check of its confinement, and drops it.
    pub async fn trial(&self) -> Result<(), SandboxError> {
        let shape = Shape {
            image: self.empty_image().await?,
            user: User::for_step(None),
            egress: false,
            memory: MemoryLimit::default(),
            millicpus: 1000,
            pids: Limits::default().pids,
        };
        self.start(shape).await.map(drop)
    }

    async fn empty_image(&self) -> Result<Arc<Image>, SandboxError> {
        if let Some(image) = self.inspect(EMPTY_IMAGE).await? {
            return Ok(image);
        }
        let import = CreateImageOptions {
            from_src: Some("-".into()),
            repo: Some(EMPTY_IMAGE.into()),
            ..Default::default()
        };
        let archive = Some(bollard::body_full(EMPTY_TAR.into()));
        self.0.docker.create_image(Some(import), archive, None).try_collect::<Vec<_>>().await?;
        let gone = || SandboxError::Refused(format!("{EMPTY_IMAGE} was removed at once"));
        self.inspect(EMPTY_IMAGE).await?.ok_or_else(gone)
    }
}
