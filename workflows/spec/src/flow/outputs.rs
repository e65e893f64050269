//! Compares the keys of a reference with the `output_schema` of the output that it reads.

use crate::Contract;
use crate::spec::unknown::suggestion;
use crate::validate::shape::Shape;

/// Why a value that fits the schema has nothing under these keys.
pub fn lacks(schema: &Contract, keys: &[&str]) -> Option<String> {
    let shape = Shape::Schema(schema.source());
    if let Some(miss) = shape.miss(keys, 0) {
        let key = keys[miss.position];
        let known: Vec<String> = miss.known.iter().map(ToString::to_string).collect();
        return Some(format!("it has no field {key:?}{}", suggestion(key, known.iter())));
    }
    // A shape gives a list the `length` that it has in a JSON spec.
    let [parent @ .., "length"] = keys else { return None };
    let has = |key| shape.miss(&[parent, &[key]].concat(), 0).is_none();
    let is_list = has("0") && !has("");
    is_list.then(|| "a list has no fields; use len()".into())
}
