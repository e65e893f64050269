//! Reads `manifest.json`, which every version of `docker save` writes, from either image store.

use serde::Deserialize;

use super::members::{Members, Section};
use crate::config::{Config, parse_json};
use crate::error::ImageError;

const MANIFEST: &str = "manifest.json";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SavedImage {
    config: String,
    layers: Option<Vec<String>>,
}

pub fn saved_images(members: &Members) -> Result<Vec<SavedImage>, ImageError> {
    parse_json(MANIFEST, &members.read_document(MANIFEST)?)
}

impl SavedImage {
    pub fn open(&self, members: &Members) -> Result<(Config, Vec<Section>), ImageError> {
        let config = Config::parse(&members.read_document(&self.config)?)?;
        let names = self.layers.as_deref().unwrap_or_default();
        config.check_layer_count(names.len())?;
        let layers = names.iter().map(|name| members.open(name)).collect::<Result<_, _>>()?;
        Ok((config, layers))
    }
}
