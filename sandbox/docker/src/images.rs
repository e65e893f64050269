//! Looks up images in the engine.

use std::sync::Arc;

use bollard::Docker;
use bollard::errors::Error::DockerResponseServerError;
use bollard::models::ImageInspect;
use bollard::query_parameters::CreateImageOptions;
use futures_util::TryStreamExt;
use sandstep_sandbox::{Image, ImageSettings, SandboxError};

use crate::engine::Engine;
use crate::error::{engine_error, refused};

/// An image with no files. All runners on an engine share it, and none removes it.
const EMPTY_IMAGE: &str = "sandstep/empty:1";
/// A tar archive with no entries: only the two blocks of zeros that end every archive.
const EMPTY_TAR: &[u8] = &[0; 1024];

/// Returns the image that `name` stands for, if the engine has it.
pub async fn inspect(engine: &Engine, name: &str) -> Result<Option<Arc<Image>>, SandboxError> {
    let Some(details) = details_of(&engine.query_client(), name).await? else { return Ok(None) };
    Ok(Some(Arc::new(image_from_details(details)?)))
}

pub async fn details_of(docker: &Docker, name: &str) -> Result<Option<ImageInspect>, SandboxError> {
    match docker.inspect_image(name).await {
        Ok(details) => Ok(Some(details)),
        Err(DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        Err(failure) => Err(engine_error(failure)),
    }
}

pub async fn find_or_import_empty(engine: &Engine) -> Result<Arc<Image>, SandboxError> {
    if let Some(image) = inspect(engine, EMPTY_IMAGE).await? {
        return Ok(image);
    }
    let import_from_body = CreateImageOptions {
        from_src: Some("-".into()),
        repo: Some(EMPTY_IMAGE.into()),
        ..Default::default()
    };
    let archive = bollard::body_full(EMPTY_TAR.into());
    let progress = engine.docker.create_image(Some(import_from_body), Some(archive), None);
    progress.try_for_each(async |_| Ok(())).await.map_err(engine_error)?;

    let imported = inspect(engine, EMPTY_IMAGE).await?;
    imported.ok_or_else(|| refused(&format!("{EMPTY_IMAGE} was removed at once")))
}

pub fn image_from_details(details: ImageInspect) -> Result<Image, SandboxError> {
    let id = details.id.unwrap_or_default();
    let digests = details.repo_digests.unwrap_or_default();
    let config = details.config.unwrap_or_default();
    let settings = ImageSettings {
        env: config.env.unwrap_or_default(),
        entrypoint: config.entrypoint.unwrap_or_default(),
        cmd: config.cmd.unwrap_or_default(),
        workdir: config.working_dir,
        volumes: config.volumes.unwrap_or_default(),
    };
    Image::new(id, digests, settings)
}
