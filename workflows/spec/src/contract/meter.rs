//! A limit on the work of one check.
//!
//! A recursive `oneOf` takes time that doubles with each level of a value, and values are hostile.
//! The validator has no limit of its own, and calls out only to check a `format`. That keyword is
//! otherwise idle, so each subschema is given one that counts, and unwinds when the count runs out.

use std::cell::Cell;
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use boon::Format;
use serde_json::Value;

pub const FORMAT: Format = Format { name: "sandstep-meter", func: count };
const MAX_STACK_BYTES: usize = 1 << 20;

const SINGLE: [&str; 11] = [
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
const SEVERAL: [&str; 10] = [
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

struct Spent;

fn stack() -> usize {
    std::ptr::from_ref(&std::hint::black_box(0_u8)).addr()
}

fn count(_: &Value) -> Result<(), Box<dyn Error>> {
    let (steps, start) = ALLOWANCE.get();
    if steps == 0 || stack().abs_diff(start) > MAX_STACK_BYTES {
        resume_unwind(Box::new(Spent));
    }
    ALLOWANCE.set((steps - 1, start));
    Ok(())
}

/// What `check` gives, unless it takes more steps than these, or goes too deep.
pub fn within<T>(steps: usize, check: impl FnOnce() -> T) -> Option<T> {
    ALLOWANCE.set((steps, stack()));
    match catch_unwind(AssertUnwindSafe(check)) {
        Err(panic) if !panic.is::<Spent>() => resume_unwind(panic),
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
            _ if SINGLE.contains(&keyword.as_str()) => install(value, patterns),
            _ if !SEVERAL.contains(&keyword.as_str()) => {}
            Value::Array(all) => all.iter_mut().for_each(|one| install(one, patterns)),
            Value::Object(all) => all.values_mut().for_each(|one| install(one, patterns)),
            _ => {}
        }
    }
}
