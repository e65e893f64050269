//! Looks up images in the engine, and checks the parts of their configuration that the runner uses.
//!
//! An image's configuration is hostile.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bollard::Docker;
use bollard::errors::Error::DockerResponseServerError;
use bollard::models::{ImageConfig, ImageInspect};
use bollard::query_parameters::CreateImageOptions;
use futures_util::TryStreamExt;
use sandstep_policy::quote;
use sandstep_sandbox::{Image, SandboxError};
use serde_json::Value;

use crate::engine::Engine;
use crate::error::{engine_error, refused};

/// Each volume costs a mount, and a copy of its content.
const MAX_VOLUMES: usize = 32;
const MAX_VOLUME_PATH_BYTES: usize = 255;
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
    to_image(id, digests, details.config.unwrap_or_default())
}

/// Describes an image that no engine holds. `config` is the `config` member of its configuration.
pub fn image_from_config(
    id: String,
    digests: Vec<String>,
    config: Value,
) -> Result<Image, SandboxError> {
    let config: Option<ImageConfig> = serde_json::from_value(config).map_err(|error| {
        SandboxError::ImageUnusable(format!("its configuration is malformed: {}", quote(error)))
    })?;
    to_image(id, digests, config.unwrap_or_default())
}

fn to_image(id: String, digests: Vec<String>, config: ImageConfig) -> Result<Image, SandboxError> {
    let mut env = Vec::new();
    for entry in config.env.unwrap_or_default() {
        if let Some((name, value)) = entry.split_once('=')
            && !name.is_empty()
        {
            env.push((name.to_owned(), value.to_owned()));
        }
    }

    let mut entrypoint = config.entrypoint.unwrap_or_default();
    // `ENTRYPOINT [""]` is how an image removes the entrypoint of its parent image.
    if entrypoint == [""] {
        entrypoint.clear();
    }
    entrypoint.extend(config.cmd.unwrap_or_default());

    Ok(Image {
        id,
        digests,
        env,
        entrypoint,
        workdir: config.working_dir.filter(|path| path.starts_with('/') && path != "/"),
        volumes: volume_paths(&config.volumes.unwrap_or_default())?,
    })
}

fn volume_paths(declared: &[String]) -> Result<Vec<PathBuf>, SandboxError> {
    let count = declared.len();
    if count > MAX_VOLUMES {
        let cause = format!("it declares {count} volumes, and the limit is {MAX_VOLUMES}");
        return Err(SandboxError::ImageUnusable(cause));
    }
    let mut paths = Vec::new();
    for volume in declared {
        paths.push(volume_path(volume)?);
    }
    paths.sort();
    paths.dedup();
    Ok(paths)
}

/// Normalises the path of a `VOLUME`.
///
/// Docker mounts a writable volume at each declared path, unless the runner mounts something at
/// exactly that path. So a path that has no plain absolute spelling cannot be made read-only.
fn volume_path(declared: &str) -> Result<PathBuf, SandboxError> {
    let path = Path::new(declared);
    let has_dot_dot = path.components().any(|part| part == Component::ParentDir);
    if declared.len() > MAX_VOLUME_PATH_BYTES || !path.is_absolute() || has_dot_dot {
        return Err(SandboxError::ImageUnusable(format!(
            "its VOLUME {:?} is not a plain absolute path of up to {MAX_VOLUME_PATH_BYTES} bytes",
            quote(declared)
        )));
    }
    Ok(path.components().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_has_one_spelling_or_is_refused() {
        assert_eq!(volume_path("//var/./data/").unwrap().as_os_str(), "/var/data");
        for declared in ["data", "", "/var/../workspace", "../x", &"/a".repeat(128)] {
            assert!(volume_path(declared).is_err(), "{declared}");
        }
    }
}
