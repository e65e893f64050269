//! Reads `manifest.json`, which every version of `docker save` writes, from either image store.

use serde::Deserialize;

use super::image::{ArchivedImage, check_count, parse_name};
use super::members::Members;
use crate::config::{Config, parse_json};
use crate::error::ImageError;

const MANIFEST: &str = "manifest.json";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

pub fn is_in(members: &Members) -> bool {
    members.contains(MANIFEST)
}

pub fn saved_images(members: &Members) -> Result<Vec<ArchivedImage>, ImageError> {
    let entries: Vec<Entry> = parse_json(MANIFEST, &members.read_document(MANIFEST)?)?;
    check_count(entries.len())?;
    entries.into_iter().map(|entry| open(members, entry)).collect()
}

fn open(members: &Members, entry: Entry) -> Result<ArchivedImage, ImageError> {
    let config = Config::parse(&members.read_document(&entry.config)?)?;
    let layers = entry.layers.unwrap_or_default();
    config.check_layer_count(layers.len())?;
    let names = entry.repo_tags.unwrap_or_default();
    check_count(names.len())?;
    Ok(ArchivedImage {
        names: names.iter().map(|name| parse_name(name)).collect::<Result<_, _>>()?,
        digest: None,
        config,
        layers: layers.iter().map(|name| members.open(name)).collect::<Result<_, _>>()?,
    })
}
