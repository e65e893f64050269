//! The catalog file: the steps that a spec may name.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sandstep_workflow::{Catalog, StepEntry};
use serde::Deserialize;

const MAX_BYTES: u64 = 4 << 20;

/// Why a catalog cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("catalog {}: {problem}", path.display())]
pub struct CatalogError {
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("it is larger than the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Toml(#[from] Box<toml::de::Error>),
    #[error("it has version {0}, and this release reads version 1")]
    Version(i64),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    version: i64,
    #[serde(default)]
    steps: BTreeMap<String, StepEntry>,
}

/// Reads a catalog file.
pub fn load_catalog(path: &Path) -> Result<Catalog, CatalogError> {
    read(path).map_err(|problem| CatalogError { path: path.to_owned(), problem })
}

fn read(path: &Path) -> Result<Catalog, Problem> {
    let mut text = String::new();
    if File::open(path)?.take(MAX_BYTES + 1).read_to_string(&mut text)? as u64 > MAX_BYTES {
        return Err(Problem::TooLarge);
    }
    match toml::from_str(&text).map_err(Box::new)? {
        Document { version: 1, steps } => Ok(Catalog { steps }),
        Document { version, .. } => Err(Problem::Version(version)),
    }
}
