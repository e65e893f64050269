//! Reads a team's `secrets`: the file that holds each secret, by the name of its variable.
//!
//! The files are not opened here. The runner reads one for each step that asks for it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use crate::error::{PolicyError, Problem};
use crate::source::{Source, Text, parse_variable_name};

/// One entry of `secrets`, as written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "{ file = \"PATH\" }")]
pub(super) struct SecretTable {
    file: Text,
}

pub(super) fn read_secrets(
    source: &Source,
    table: &BTreeMap<Text, SecretTable>,
) -> Result<BTreeMap<String, PathBuf>, PolicyError> {
    let mut secrets = BTreeMap::new();
    for (key, secret) in table {
        let name = source.parse(key, parse_variable_name)?;
        let file = source.path(&secret.file)?;
        if secrets.contains_key(&name) {
            return Err(source.error(key, Problem::Repeated(name)));
        }
        secrets.insert(name, file);
    }
    Ok(secrets)
}
