//! Which image each name stands for.

use std::fs;
use std::io;
use std::path::PathBuf;

use sandstep_policy::ImageRef;
use serde::{Deserialize, Serialize};

use super::files::{if_present, paths_in, read_json, sync_parent};
use super::layout::{Locked, Store};
use crate::digest::Digest;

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

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Name {
    /// The name in full, with a tag or a digest but not both.
    pub name: String,
    pub origin: Origin,
    pub id: Digest,
    /// The image's `repository@digest` names. An engine reports its own.
    pub digests: Vec<String>,
}

impl Name {
    pub fn new(name: &ImageRef, origin: Origin, id: Digest, digests: Vec<String>) -> Self {
        Self { name: full_name(name), origin, id, digests }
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
