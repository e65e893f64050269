//! A Docker engine as a source of images, for the native backend's image store.
//!
//! No container is made, so every kind of local engine will do, even one that `support` refuses.

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use bollard::Docker;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sandstep_policy::ImageRef;
use sandstep_sandbox::{Image, PullError, SandboxError, run_blocking};

use crate::config::{EngineAddress, engine_address};
use crate::engine::{QUERY_TIMEOUT, client_for};
use crate::error::{ConnectError, engine_error};
use crate::{images, pull};

/// Before it sends the first byte of an export, an engine may copy the whole image.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(1800);

/// The local socket that the `docker` command would use. Nothing need be listening on it.
pub struct EngineSocket(EngineAddress);

impl EngineSocket {
    /// Reads the `docker` command's settings.
    pub async fn find() -> Result<Self, ConnectError> {
        engine_address().await.map(Self)
    }

    /// The socket at `url`, which starts with `unix://`.
    pub fn at(url: &str) -> Self {
        Self(EngineAddress { url: url.to_owned(), chosen_by: None })
    }

    /// Returns `None` if the socket is missing, has no listener, or is closed to this user.
    pub async fn connect(&self) -> Result<Option<EngineImages>, SandboxError> {
        let path = self.0.url.trim_start_matches("unix://").to_owned();
        if let Err(error) = run_blocking(move || UnixStream::connect(path)).await
            && matches!(
                error.kind(),
                ErrorKind::NotFound
                    | ErrorKind::NotADirectory
                    | ErrorKind::ConnectionRefused
                    | ErrorKind::PermissionDenied
            )
        {
            return Ok(None);
        }
        let docker = client_for(&self.0.url).await.map_err(engine_error)?;
        Ok(Some(EngineImages { docker }))
    }
}

/// The images of an engine that has answered.
#[derive(Clone)]
pub struct EngineImages {
    docker: Docker,
}

/// An image in an engine.
pub struct EngineImage {
    /// The image, exactly as the Docker backend describes it.
    pub image: Image,
    /// The digests of its uncompressed layers, lowest first.
    pub diff_ids: Vec<String>,
}

impl EngineImages {
    /// Returns the image that `name` stands for now, if the engine has it.
    pub async fn inspect(&self, name: &ImageRef) -> Result<Option<EngineImage>, SandboxError> {
        let docker = self.docker.clone().with_timeout(QUERY_TIMEOUT);
        let Some(mut details) = images::details_of(&docker, &name.canonical()).await? else {
            return Ok(None);
        };
        let diff_ids = details.root_fs.take().and_then(|root| root.layers).unwrap_or_default();
        Ok(Some(EngineImage { image: images::image_from_details(details)?, diff_ids }))
    }

    /// Has the engine download an image from its registry.
    pub async fn pull(&self, name: &ImageRef) -> Result<(), PullError> {
        let info = self.docker.info().await.map_err(|failure| PullError {
            cause: engine_error(failure).to_string(),
            retryable: true,
        })?;
        pull::pull(&self.docker, &info.index_server_address.unwrap_or_default(), name).await
    }

    /// Streams what `docker save` writes for the image with this id.
    pub fn export(&self, id: &str) -> BoxStream<'static, Result<Vec<u8>, SandboxError>> {
        let docker = self.docker.clone().with_timeout(EXPORT_TIMEOUT);
        docker.export_image(id).map_ok(Vec::from).map_err(engine_error).boxed()
    }
}
