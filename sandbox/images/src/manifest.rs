//! Reads manifests and indexes, which are hostile, in the OCI format and in Docker's.
//!
//! A descriptor's `urls` are not read, so a manifest cannot send the runner to another server.

use std::collections::HashMap;

use serde::Deserialize;

use crate::config::parse_json;
use crate::digest::Digest;
use crate::error::ImageError;

/// How many documents may lie between a name and its image: two indexes and the manifest.
pub const MAX_NESTING: usize = 3;

/// Points to a document or a layer.
#[derive(Clone, Deserialize)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    platform: Option<Platform>,
    pub annotations: Option<HashMap<String, String>>,
}

#[derive(Clone, Deserialize)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

pub struct Manifest {
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
}

/// What a document leads to on this host.
pub enum Next {
    /// The document is an index, and this is its entry for this host.
    Entry(Descriptor),
    Image(Manifest),
}

#[derive(Deserialize)]
pub struct Document {
    pub manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

impl Document {
    pub fn parse(bytes: &[u8]) -> Result<Self, ImageError> {
        parse_json("its manifest", bytes)
    }

    pub fn next(self) -> Result<Next, ImageError> {
        match (self.manifests, self.config, self.layers) {
            (Some(entries), None, None) => entry_for_this_host(entries).map(Next::Entry),
            (None, Some(config), layers) => {
                Ok(Next::Image(Manifest { config, layers: layers.unwrap_or_default() }))
            }
            // A document that is both could be one image to a scanner, and another to the runner.
            _ => Err(ImageError::invalid(
                "its manifest is neither that of one image nor an index (schema 1 is not supported)",
            )),
        }
    }
}

impl Descriptor {
    /// How well the entry suits this host, if it does at all. Lower is better.
    pub fn rank(&self) -> Option<u8> {
        let Some(platform) = &self.platform else { return Some(2) };
        if platform.os != "linux" || platform.architecture != host_architecture() {
            return None;
        }
        // Any other variant needs instructions that this processor may lack.
        let is_baseline = matches!(platform.variant.as_deref(), None | Some("" | "v1" | "v8"));
        Some(if is_baseline { 0 } else { 1 })
    }
}

fn entry_for_this_host(entries: Vec<Descriptor>) -> Result<Descriptor, ImageError> {
    let suitable = entries.into_iter().filter(|entry| entry.rank().is_some());
    suitable.min_by_key(Descriptor::rank).ok_or_else(|| {
        ImageError::invalid(format!("its index has no image for linux/{}", host_architecture()))
    })
}

pub fn nested_too_deeply() -> ImageError {
    ImageError::invalid("its indexes are nested too deeply")
}

/// The name that images have for this host's processor.
fn host_architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        same => same,
    }
}
