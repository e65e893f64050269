//! Reads an image's configuration, which is hostile. Its digest is the image's id, and it lists the
//! digest of each layer, so it fixes the whole of the image's content.

use std::collections::BTreeMap;
use std::io;

use sandstep_policy::quote;
use sandstep_sandbox::{Image, ImageSettings};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::digest::Digest;
use crate::error::ImageError;
use crate::unpack::ENTRY_BYTES;

/// The limit on a configuration, a manifest or an index. Registries have the same on manifests.
pub const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
/// Twice as many as Docker can mount.
const MAX_LAYERS: usize = 256;
/// The limit on [`Settings`], which each step reads again.
const MAX_SETTINGS_BYTES: usize = 256 << 10;
/// The configuration of the image that has no files.
pub const EMPTY_CONFIG: &[u8] = br#"{"os":"linux","rootfs":{"type":"layers","diff_ids":[]}}"#;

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
    config: Option<Settings>,
    rootfs: RootFs,
}

/// The settings that a sandbox uses. They stay text until their size is known to be small.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Settings {
    cmd: Option<Box<RawValue>>,
    entrypoint: Option<Box<RawValue>>,
    env: Option<Box<RawValue>>,
    volumes: Option<Box<RawValue>>,
    working_dir: Option<Box<RawValue>>,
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
        let text = serde_json::to_vec(&document.config).map_err(io::Error::from)?;
        if text.len() > MAX_SETTINGS_BYTES {
            return Err(ImageError::invalid("its ENV, CMD and the like take more than 256 KiB"));
        }
        let settings: Value = parse_json("its configuration", &text)?;
        // Settings that no sandbox could use are refused before any layer is fetched.
        describe(String::new(), Vec::new(), &settings)?;
        Ok(Self { id: Digest::of(bytes), diff_ids, settings })
    }

    /// What the image counts for in the store, besides its files. Only the empty image is free.
    pub fn record_bytes(&self) -> u64 {
        if self.id == Digest::of(EMPTY_CONFIG) {
            return 0;
        }
        ENTRY_BYTES + self.settings.to_string().len() as u64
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

/// Describes an image whose configuration has these `settings`.
pub fn describe(id: String, digests: Vec<String>, settings: &Value) -> Result<Image, ImageError> {
    let volumes: BTreeMap<String, IgnoredAny> = setting(settings, "Volumes")?;
    let settings = ImageSettings {
        env: setting(settings, "Env")?,
        entrypoint: setting(settings, "Entrypoint")?,
        cmd: setting(settings, "Cmd")?,
        workdir: setting(settings, "WorkingDir")?,
        volumes: volumes.into_keys().collect(),
    };
    Ok(Image::new(id, digests, settings)?)
}

fn setting<T: DeserializeOwned + Default>(settings: &Value, name: &str) -> Result<T, ImageError> {
    let value = Option::<T>::deserialize(&settings[name]).map_err(|error| {
        ImageError::invalid(format!("its configuration's {name} is malformed: {}", quote(error)))
    })?;
    Ok(value.unwrap_or_default())
}

/// Parses a document. `part` names it in an error.
pub fn parse_json<T: DeserializeOwned>(part: &str, bytes: &[u8]) -> Result<T, ImageError> {
    serde_json::from_slice(bytes)
        .map_err(|error| ImageError::invalid(format!("{part} is malformed: {}", quote(error))))
}
