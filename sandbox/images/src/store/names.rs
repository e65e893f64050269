//! Which image each name stands for.

use std::fs;
use std::io;
use std::path::PathBuf;

use sandstep_policy::ImageRef;
use serde::{Deserialize, Serialize};

use super::files::{if_present, paths_in, read_json, sync_parent};
use super::layout::{Locked, Store};
use crate::digest::Digest;
use crate::error::ImageError;

/// Where a name came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// `sandstep image load`. The image cannot be fetched again, so it is never evicted.
    Loaded,
    /// A Docker engine, which is asked again at every use.
    Engine,
    /// A registry, without an engine.
    Registry,
}

/// A name, and the image that it stands for.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Name {
    /// The name in full, with a tag or a digest but not both.
    pub name: String,
    /// Where it came from.
    pub origin: Origin,
    /// The image's id.
    pub id: Digest,
    /// The image's `repository@digest` names. An engine reports its own.
    pub digests: Vec<String>,
}

impl Name {
    pub(crate) fn new(name: &ImageRef, origin: Origin, id: Digest, digests: Vec<String>) -> Self {
        Self { name: full_name(name), origin, id, digests }
    }

    /// Returns `name`, and the name that pins its image by `digest`, the digest of its manifest.
    pub(crate) fn with_digest(
        name: &ImageRef,
        origin: Origin,
        id: Digest,
        digest: Option<Digest>,
    ) -> Result<Vec<(ImageRef, Self)>, ImageError> {
        let mut names = Vec::new();
        let mut digests = Vec::new();
        if name.digest().is_none() {
            names.push(name.clone());
        }
        if let Some(digest) = digest {
            let pinned = format!("{}/{}@{digest}", name.registry(), name.repository());
            let pinned =
                ImageRef::parse(&pinned).map_err(|e| ImageError::invalid(e.to_string()))?;
            digests.push(pinned.to_string());
            names.push(pinned);
        }
        let with_record = |name| {
            let record = Self::new(&name, origin, id, digests.clone());
            (name, record)
        };
        Ok(names.into_iter().map(with_record).collect())
    }

    pub(super) fn is_digest(&self) -> bool {
        self.name.contains('@')
    }
}

/// As in Docker, a tag means nothing beside a digest.
fn full_name(name: &ImageRef) -> String {
    match name.digest() {
        Some(digest) => format!("{}/{}@{digest}", name.registry(), name.repository()),
        None => name.canonical(),
    }
}

impl Store {
    fn name_path(&self, full_name: &str) -> PathBuf {
        self.names().join(Digest::of(full_name.as_bytes()).hex())
    }

    pub fn name(&self, name: &ImageRef) -> io::Result<Option<Name>> {
        read_json(&self.name_path(&full_name(name)))
    }

    /// Records a name. Only another load replaces a name that was loaded.
    pub fn set_name(&self, name: &Name) -> io::Result<()> {
        let locked = self.lock()?;
        let path = self.name_path(&name.name);
        let was_loaded = read_json::<Name>(&path)?.is_some_and(|old| old.origin == Origin::Loaded);
        if was_loaded && name.origin != Origin::Loaded {
            return Ok(());
        }
        locked.write_json(&path, name)
    }

    pub(super) fn all_names(&self, _: &Locked) -> io::Result<Vec<Name>> {
        let mut names = Vec::new();
        for path in paths_in(&self.names())? {
            names.extend(read_json(&path)?);
        }
        Ok(names)
    }

    pub(super) fn remove_name(&self, _: &Locked, name: &Name) -> io::Result<()> {
        let path = self.name_path(&name.name);
        if_present(fs::remove_file(&path))?;
        sync_parent(&path)
    }
}
