//! What the runner needs to know about an image. All of it comes from the image, and is hostile.

use std::path::PathBuf;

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
