//! Bounds the work of checking one value against a JSON Schema.
//!
//! Values are hostile, and a recursive `oneOf` takes time that doubles with each level of a value.
//! The validator has no limit of its own, and calls our code only to check a `format`. Contracts do
//! not otherwise use that keyword. So every subschema is given a `format` that counts one step, and
//! that unwinds the stack when the allowed steps run out.

use std::cell::Cell;
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use boon::Format;
use serde_json::Value;

pub const FORMAT: Format = Format { name: "sandstep-meter", func: count };
const MAX_STACK_BYTES: usize = 1 << 20;

const KEYWORDS_WITH_ONE_SCHEMA: [&str; 11] = [
    "additionalProperties",
    "contains",
    "contentSchema",
    "else",
    "if",
    "items",
    "not",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];
const KEYWORDS_WITH_MANY_SCHEMAS: [&str; 10] = [
    "$defs",
    "allOf",
    "anyOf",
    "definitions",
    "dependencies",
    "dependentSchemas",
    "oneOf",
    "patternProperties",
    "prefixItems",
    "properties",
];

thread_local! {
    /// The steps that are left, and where the stack stood at the start.
    static ALLOWANCE: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

struct OutOfSteps;

fn stack_address() -> usize {
    std::ptr::from_ref(&std::hint::black_box(0_u8)).addr()
}

fn count(_: &Value) -> Result<(), Box<dyn Error>> {
    let (steps, start) = ALLOWANCE.get();
    if steps == 0 || stack_address().abs_diff(start) > MAX_STACK_BYTES {
        resume_unwind(Box::new(OutOfSteps));
    }
    ALLOWANCE.set((steps - 1, start));
    Ok(())
}

/// What `check` gives, unless it takes more steps than these, or goes too deep.
pub fn within<T>(steps: usize, check: impl FnOnce() -> T) -> Option<T> {
    ALLOWANCE.set((steps, stack_address()));
    match catch_unwind(AssertUnwindSafe(check)) {
        Err(panic) if !panic.is::<OutOfSteps>() => resume_unwind(panic),
        outcome => outcome.ok(),
    }
}

/// Makes every subschema count, and adds the length of each pattern to `patterns`.
pub fn install(schema: &mut Value, patterns: &mut Vec<usize>) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.insert("format".into(), FORMAT.name.into());
    for (keyword, value) in keywords {
        match (keyword.as_str(), &*value) {
            ("pattern", Value::String(pattern)) => patterns.push(pattern.len()),
            ("patternProperties", Value::Object(all)) => {
                patterns.extend(all.keys().map(String::len))
            }
            _ => {}
        }
        match value {
            _ if KEYWORDS_WITH_ONE_SCHEMA.contains(&keyword.as_str()) => install(value, patterns),
            _ if !KEYWORDS_WITH_MANY_SCHEMAS.contains(&keyword.as_str()) => {}
            Value::Array(all) => all.iter_mut().for_each(|one| install(one, patterns)),
            Value::Object(all) => all.values_mut().for_each(|one| install(one, patterns)),
            _ => {}
        }
    }
}
