//! Reads an archive in the OCI image layout, and checks each of its blobs against its digest.

use std::io;

use sandstep_policy::ImageRef;

use super::image::{ArchivedImage, parse_name};
use super::members::{Members, Section};
use crate::config::Config;
use crate::digest::{Digest, Hashing};
use crate::error::ImageError;
use crate::manifest::{Descriptor, Document, MAX_NESTING, Manifest, Next, nested_too_deeply};
use crate::unpack::unreadable;

const INDEX: &str = "index.json";
/// Where Docker and containerd put an image's name.
const FULL_NAME: &str = "io.containerd.image.name";
/// Where other tools put its name, or only its tag.
const NAME_OR_TAG: &str = "org.opencontainers.image.ref.name";

/// The entries of the archive's own index that suit this host. There are none if it has no index.
pub fn entries(members: &Members) -> Result<Vec<Descriptor>, ImageError> {
    if !members.contains(INDEX) {
        return Ok(Vec::new());
    }
    let mut entries =
        Document::parse(&members.read_document(INDEX)?)?.manifests.unwrap_or_default();
    entries.retain(|entry| entry.rank().is_some());
    Ok(entries)
}

pub fn name_of(entry: &Descriptor) -> Result<Option<ImageRef>, ImageError> {
    let Some(annotations) = &entry.annotations else { return Ok(None) };
    let other = annotations.get(NAME_OR_TAG).filter(|text| text.contains(['/', ':']));
    annotations.get(FULL_NAME).or(other).map(|text| parse_name(text)).transpose()
}

pub fn open(members: &Members, entry: &Descriptor) -> Result<ArchivedImage, ImageError> {
    let manifest = find_manifest(members, entry.digest)?;
    let config = Config::parse(&read_document(members, manifest.config.digest)?)?;
    config.check_layer_count(manifest.layers.len())?;
    let layers = manifest.layers.iter().map(|layer| open_layer(members, layer.digest));
    Ok(ArchivedImage {
        names: name_of(entry)?.into_iter().collect(),
        digest: Some(entry.digest),
        config,
        layers: layers.collect::<Result<_, _>>()?,
    })
}

fn find_manifest(members: &Members, mut digest: Digest) -> Result<Manifest, ImageError> {
    for _ in 0..MAX_NESTING {
        match Document::parse(&read_document(members, digest)?)?.next()? {
            Next::Entry(entry) => digest = entry.digest,
            Next::Image(manifest) => return Ok(manifest),
        }
    }
    Err(nested_too_deeply())
}

fn read_document(members: &Members, digest: Digest) -> Result<Vec<u8>, ImageError> {
    let bytes = members.read_document(&blob_name(digest))?;
    digest.check("a manifest or a configuration", Digest::of(&bytes))?;
    Ok(bytes)
}

fn open_layer(members: &Members, digest: Digest) -> Result<Section, ImageError> {
    let layer = members.open(&blob_name(digest))?;
    let mut hashing = Hashing::new(layer.clone());
    io::copy(&mut hashing, &mut io::sink()).map_err(unreadable)?;
    digest.check("a layer", hashing.digest())?;
    Ok(layer)
}

fn blob_name(digest: Digest) -> String {
    format!("blobs/sha256/{}", digest.hex())
}
