//! Turns the bindings in a node's `env` into variables.
//!
//! The names are the spec's own keys. Only the values come from the run's data, which may be hostile.

use std::collections::BTreeMap;

use super::fault::{Fault, resolve};
use crate::spec::Bindings;
use crate::{Data, Rules};

/// Linux's limit on one `NAME=value`, with its closing NUL.
const MAX_VARIABLE_BYTES: usize = 128 << 10;
/// The runner's limit on all of a step's variables.
const MAX_ENV_BYTES: usize = 512 << 10;

/// A string is passed as it is, null sets no variable, and any other value is passed as JSON.
pub(super) fn resolve_env(
    bindings: &Bindings,
    context: &Data,
    rules: Rules,
) -> Result<BTreeMap<String, String>, Fault> {
    let mut variables = BTreeMap::new();
    let mut total_bytes = 0;
    for (name, binding) in bindings.iter() {
        let refuse = |problem| Err(Fault::Variable(name.clone(), problem));
        let text = match resolve(binding, &format!("env.{name}"), context, rules)? {
            // A command such as `rm -r "$DIR"/*` must not run because a path was misspelt.
            None => return refuse("its value is missing; if it is optional, give it a default"),
            Some(Data::Null) => continue,
            Some(Data::Text(text)) => text.to_string(),
            Some(other) => other.to_string(),
        };
        if text.contains('\0') {
            return refuse("its value has a NUL character, which no variable can hold");
        }
        let bytes = name.len() + text.len();
        if bytes + "=\0".len() > MAX_VARIABLE_BYTES {
            return refuse("it is over the limit of 128 KiB for one variable");
        }
        total_bytes += bytes;
        if total_bytes > MAX_ENV_BYTES {
            return refuse("with it, the variables are over their limit of 512 KiB");
        }
        variables.insert(name.clone(), text);
    }
    Ok(variables)
}
