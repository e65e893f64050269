//! JSON Schemas that values must fit.

mod meter;
mod pydantic;

use std::fmt;
use std::sync::Arc;

use boon::{CompileError, Compiler, Draft, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use schemars::json_schema;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use crate::Data;
use crate::spec::inline_schema;

const DRAFT: &str = "https://json-schema.org/draft/2020-12/schema";
const OWN: &str = "contract://own/";
const QUICK: &str = "contract://quick/";
const MAX_BYTES: usize = 256 << 10;
/// Every fault of a value is collected before one is shown, so a larger value gets only a verdict.
const EXPLAINED_BYTES: usize = 256 << 10;
const MAX_PATTERNS: usize = 100;
const MAX_PATTERN_BYTES: usize = 1000;
/// A check may visit this many subschemas, and more for each byte of its value, up to the last.
const FIRST_STEPS: usize = 100_000;
const STEPS_PER_BYTE: usize = 10;
const MAX_STEPS: usize = 20_000_000;
const SHOWN_FAULTS: usize = 3;
const FAULT_CHARS: usize = 200;

/// A schema of draft 2020-12 whose references all lead into itself.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub struct Contract(Arc<Compiled>);

struct Compiled {
    source: Value,
    schemas: Schemas,
    own: SchemaIndex,
    /// The same under `not`, twice, which stops at the first fault.
    quick: SchemaIndex,
}

/// How a value differs from its contract.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Violation(String);

impl Violation {
    /// The cause code of a failure that this leads to.
    pub const CODE: &str = "CONTRACT_VIOLATION";
}

impl Contract {
    /// The schema as it was written.
    pub(crate) fn source(&self) -> &Value {
        &self.0.source
    }

    /// Nothing is coerced.
    pub fn check(&self, value: &Data) -> Result<(), Violation> {
        let Compiled { schemas, own, quick, .. } = &*self.0;
        let json = json!(value);
        let bytes = value.extent().0;
        let steps = (FIRST_STEPS + bytes * STEPS_PER_BYTE).min(MAX_STEPS);
        match meter::within(steps, || schemas.validate(&json, *quick).is_ok()) {
            Some(true) => return Ok(()),
            Some(false) => {}
            None => {
                return Err(Violation(format!(
                    "checking it goes too deep, or takes over {steps} steps"
                )));
            }
        }
        let explain = || meter::within(FIRST_STEPS, || schemas.validate(&json, *own).err());
        let error = (bytes <= EXPLAINED_BYTES).then(explain).flatten().flatten();
        Err(Violation(error.as_ref().map_or("it is too large to say where".into(), faults)))
    }
}

fn faults(error: &ValidationError) -> String {
    let mut pending = vec![error];
    let mut found = Vec::new();
    while let Some(error) = pending.pop().filter(|_| found.len() < SHOWN_FAULTS) {
        pending.extend(error.causes.iter().rev());
        if error.causes.is_empty() {
            let fault = match error.instance_location.to_string() {
                place if place.is_empty() => error.kind.to_string(),
                place => format!("at {place}, {}", error.kind),
            };
            found.push(format!("{fault:.FAULT_CHARS$}"));
        }
    }
    found.join("; ")
}

impl TryFrom<Value> for Contract {
    type Error = String;

    fn try_from(source: Value) -> Result<Self, String> {
        if let Some(path) = source.as_str() {
            return Err(Self::refusal_of_class(path));
        }
        if source["$schema"].as_str().is_some_and(|draft| draft.trim_end_matches('#') != DRAFT) {
            return Err(format!("its $schema must be {DRAFT}"));
        }
        if source.to_string().len() > MAX_BYTES {
            return Err(format!("it is larger than the limit of {} KiB", MAX_BYTES >> 10));
        }
        let mut metered = source.clone();
        let mut patterns = Vec::new();
        meter::install(&mut metered, &mut patterns);
        if patterns.len() > MAX_PATTERNS || patterns.iter().any(|bytes| *bytes > MAX_PATTERN_BYTES)
        {
            return Err(format!(
                "it may have {MAX_PATTERNS} patterns, of {MAX_PATTERN_BYTES} bytes each"
            ));
        }
        compile(source, metered).map(|compiled| Self(Arc::new(compiled))).map_err(|error| {
            match *error {
                CompileError::UnsupportedUrlScheme { url }
                | CompileError::LoadUrlError { url, .. } => {
                    let url = url.trim_start_matches(OWN);
                    format!(
                        "it refers to {url:?}, and a reference must lead into the schema itself"
                    )
                }
                CompileError::ValidationError { src, .. } => {
                    format!("it is not a JSON Schema: {}", faults(&src))
                }
                other => format!("{other:#}").replace(OWN, ""),
            }
        })
    }
}

fn compile(source: Value, metered: Value) -> Result<Compiled, Box<CompileError>> {
    let mut compiler = Compiler::new();
    let mut schemas = Schemas::new();
    compiler.set_default_draft(Draft::V2020_12);
    // It knows no scheme. The usual one reads files.
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    compiler.register_format(meter::FORMAT);
    compiler.enable_format_assertions();
    compiler.add_resource(OWN, metered)?;
    let own = compiler.compile(OWN, &mut schemas)?;
    compiler.add_resource(QUICK, json!({"not": {"not": {"$ref": OWN}}}))?;
    let quick = compiler.compile(QUICK, &mut schemas)?;
    Ok(Compiled { source, schemas, own, quick })
}

impl Serialize for Contract {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.source.serialize(to)
    }
}

impl fmt::Debug for Contract {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.source.fmt(f)
    }
}

inline_schema!([] Contract, |_| json_schema!({"type": ["object", "boolean"]}));
