//! What the runner needs to know about an image. All of it comes from the image, and is hostile.

use std::path::{Component, Path, PathBuf};

use sandstep_policy::quote;

use crate::error::SandboxError;

/// On Docker, each volume costs a mount, and a copy of its content.
const MAX_VOLUMES: usize = 32;
const MAX_VOLUME_PATH_BYTES: usize = 255;

/// An image on this host. It is known by its id, so moving its tag later changes nothing.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Image {
    /// The backend's id for the image, which is opaque.
    pub id: String,
    /// Its `repository@digest` names. An image that was never pushed or pulled has none.
    pub digests: Vec<String>,
    /// Its `ENV`.
    pub env: Vec<(String, String)>,
    /// Its `ENTRYPOINT` followed by its `CMD`.
    pub entrypoint: Vec<String>,
    /// Its `WORKDIR`, unless that is `/`.
    pub workdir: Option<String>,
    /// Its `VOLUME`s, as sorted absolute paths without `.` or `..`.
    pub volumes: Vec<PathBuf>,
}

/// The settings of an image that a sandbox uses, as its configuration has them.
#[allow(missing_docs, reason = "each field has the name of its Dockerfile instruction")]
pub struct ImageSettings {
    pub env: Vec<String>,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    pub workdir: Option<String>,
    pub volumes: Vec<String>,
}

impl Image {
    /// Checks `settings`, so that both backends accept the same images.
    pub fn new(
        id: String,
        digests: Vec<String>,
        settings: ImageSettings,
    ) -> Result<Self, SandboxError> {
        let mut env = Vec::new();
        for entry in settings.env {
            if let Some((name, value)) = entry.split_once('=')
                && !name.is_empty()
            {
                env.push((name.to_owned(), value.to_owned()));
            }
        }

        let mut entrypoint = settings.entrypoint;
        // `ENTRYPOINT [""]` is how an image removes the entrypoint of its parent image.
        if entrypoint == [""] {
            entrypoint.clear();
        }
        entrypoint.extend(settings.cmd);

        Ok(Self {
            id,
            digests,
            env,
            entrypoint,
            workdir: settings.workdir.filter(|path| path.starts_with('/') && path != "/"),
            volumes: volume_paths(&settings.volumes)?,
        })
    }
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
