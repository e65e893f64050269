//! The message for a schema that is given as the import path of a Pydantic model.

use super::Contract;

/// The command names the class twice, and must fit in one finding.
const MAX_PATH_BYTES: usize = 200;

impl Contract {
    /// Says how to export the model at `path` as JSON Schema.
    pub(crate) fn refusal_of_class(path: &str) -> String {
        // Only identifiers go into the command, since its reader will paste it into a shell.
        let is_identifier = |name: &str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let is_plain = path.len() <= MAX_PATH_BYTES && path.trim().split('.').all(is_identifier);
        let named = path.trim().rsplit_once('.').filter(|_| is_plain);
        let (module, class) = named.unwrap_or(("MODULE", "CLASS"));
        format!(
            "{path:?} is a Pydantic path, and no Python is loaded; \
             replace it with the JSON Schema that this prints: \
             python3 -c 'import json; from {module} import {class}; \
             print(json.dumps({class}.model_json_schema(), ensure_ascii=False))'"
        )
    }
}
