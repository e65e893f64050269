//! Reads a team's `env`: the variables that each of its steps starts with.
//!
//! A value may be a password, so no error shows one.

use std::collections::BTreeMap;

use crate::error::{PolicyError, Problem};
use crate::quote::excerpt;
use crate::source::{Source, Text};

const MAX_VARIABLES: usize = 256;
/// All names and values together. The kernel accepts this much even in a single variable.
const MAX_TOTAL_BYTES: usize = 64 << 10;
const SET_BY_RUNNER: [&str; 2] = ["CONTAINER_STEP_INPUT", "CONTAINER_STEP_INPUT_FILE"];

pub(super) fn read_env(
    source: &Source,
    table: &BTreeMap<Text, Text>,
) -> Result<BTreeMap<String, String>, PolicyError> {
    let mut env = BTreeMap::new();
    let mut total_bytes = 0;
    for (key, value) in table {
        let name = key.get_ref().trim();
        let value = value.get_ref().trim();
        let error = |cause| source.error(key, Problem::Env { name: name_to_show(name), cause });
        if !is_variable_name(name) {
            return Err(error("is not the name of a variable"));
        }
        if SET_BY_RUNNER.contains(&name) {
            return Err(error("is set by the runner"));
        }
        if value.contains('\0') {
            return Err(error("holds a NUL character"));
        }
        total_bytes += name.len() + value.len();
        if env.len() == MAX_VARIABLES || total_bytes > MAX_TOTAL_BYTES {
            return Err(error("is past the limit of 256 variables and 64 KiB"));
        }
        if env.contains_key(name) {
            return Err(error("is given twice"));
        }
        env.insert(name.to_owned(), value.to_owned());
    }
    Ok(env)
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control())
}

/// If `NAME=VALUE` was written as a key by mistake, the value is left out of the error.
fn name_to_show(name: &str) -> String {
    excerpt(name.split_inclusive('=').next().unwrap_or_default())
}
