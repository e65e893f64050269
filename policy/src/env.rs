//! The variables that every step of a team starts with.

use std::collections::BTreeMap;

use crate::error::{PolicyError, Problem, excerpt};
use crate::source::{Source, Text};

const MAX_VARIABLES: usize = 256;
/// Names and values together. Even as one variable, that is within the kernel's limit.
const MAX_BYTES: usize = 64 << 10;
const RESERVED: [&str; 2] = ["CONTAINER_STEP_INPUT", "CONTAINER_STEP_INPUT_FILE"];

pub(crate) fn read_env(
    source: &Source,
    table: &BTreeMap<Text, Text>,
) -> Result<BTreeMap<String, String>, PolicyError> {
    let (mut env, mut bytes) = (BTreeMap::new(), 0);
    for (key, value) in table {
        let (name, value) = (key.get_ref().trim(), value.get_ref().trim());
        bytes += name.len() + value.len();
        let odd = |c: char| c == '=' || c.is_whitespace() || c.is_control();
        let cause = if name.is_empty() || name.contains(odd) {
            "is not the name of a variable"
        } else if RESERVED.contains(&name) {
            "is set by the runner"
        } else if value.contains('\0') {
            "holds a NUL character"
        } else if env.len() == MAX_VARIABLES || bytes > MAX_BYTES {
            "is past the limit of 256 variables and 64 KiB"
        } else if env.insert(name.to_owned(), value.to_owned()).is_some() {
            "is given twice"
        } else {
            continue;
        };
        // What follows a misplaced "=" is a value.
        let name = excerpt(name.split_inclusive('=').next().unwrap_or_default());
        return Err(source.error(key, Problem::Env { name, cause }));
    }
    Ok(env)
}
