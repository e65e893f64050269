//! Reads an image's configuration, which is hostile. Its digest is the image's id, and it lists the
//! digest of each layer, so it fixes the whole of the image's content.

use sandstep_policy::quote;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::digest::Digest;
use crate::error::ImageError;

/// The limit on a configuration, a manifest or an index. Registries have the same on manifests.
pub const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
/// Twice as many as Docker can mount.
const MAX_LAYERS: usize = 256;

#[derive(Clone)]
pub struct Config {
    pub id: Digest,
    /// The digests of the uncompressed layers, lowest first.
    pub diff_ids: Vec<Digest>,
    /// The image's `ENV`, `CMD` and the like.
    pub settings: Value,
}

#[derive(Deserialize)]
struct Document {
    os: Option<String>,
    #[serde(default)]
    config: Value,
    rootfs: RootFs,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<Digest>>,
}

impl Config {
    pub fn parse(bytes: &[u8]) -> Result<Self, ImageError> {
        let document: Document = parse_json("its configuration", bytes)?;
        if let Some(os) = document.os.filter(|os| !os.is_empty() && os != "linux") {
            return Err(ImageError::invalid(format!("it is for {:?}, not for Linux", quote(os))));
        }
        let diff_ids = document.rootfs.diff_ids.unwrap_or_default();
        if diff_ids.len() > MAX_LAYERS {
            return Err(ImageError::invalid(format!("it has more than {MAX_LAYERS} layers")));
        }
        // Settings that no sandbox could use are refused before any layer is fetched.
        sandstep_docker::image_from_config(String::new(), Vec::new(), document.config.clone())?;
        Ok(Self { id: Digest::of(bytes), diff_ids, settings: document.config })
    }

    /// Fails unless a manifest that lists `count` layers agrees with this configuration.
    pub fn check_layer_count(&self, count: usize) -> Result<(), ImageError> {
        let expected = self.diff_ids.len();
        if count != expected {
            return Err(ImageError::invalid(format!(
                "its manifest lists {count} layers, and its configuration {expected}"
            )));
        }
        Ok(())
    }
}

/// Parses a document. `part` names it in an error.
pub fn parse_json<T: DeserializeOwned>(part: &str, bytes: &[u8]) -> Result<T, ImageError> {
    serde_json::from_slice(bytes)
        .map_err(|error| ImageError::invalid(format!("{part} is malformed: {}", quote(error))))
}
