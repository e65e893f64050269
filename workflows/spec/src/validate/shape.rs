//! What is known before a run about the fields of a value, and whether a path can lead into it.

use serde_json::Value;

/// A value whose schema has more alternatives than this is not checked.
const MAX_FORMS: usize = 64;
const COMBINING_KEYWORDS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// A schema with one of these may have fields that it does not list.
const OPAQUE_KEYWORDS: [&str; 4] = ["patternProperties", "dependentSchemas", "if", "$dynamicRef"];

/// The fields that a value can have.
#[derive(Clone, Debug)]
pub enum Shape<'a> {
    /// Nothing is known of them.
    Any,
    /// A string, a number or a boolean, which has none.
    Scalar,
    /// A list of values of one shape.
    List(Box<Shape<'a>>),
    /// An object with some of these.
    Object(Vec<(&'a str, Shape<'a>)>),
    /// A value that fits this JSON Schema.
    Schema(&'a Value),
    /// A field that was copied, under the same name, from a value that fits this JSON Schema.
    CopiedFrom(&'a Value),
}

/// The first key of a path that leads to nothing.
#[derive(Debug)]
pub struct Miss<'a> {
    /// Its position in the path.
    pub position: usize,
    /// The fields that there are in its place.
    pub known: Vec<&'a str>,
    /// It is an output schema that lacks the key.
    pub is_by_schema: bool,
}

impl<'a> Shape<'a> {
    pub fn list(item: Self) -> Self {
        Self::List(Box::new(item))
    }

    /// An object with these scalars, and these other fields.
    pub fn object<const N: usize>(scalars: &[&'a str], others: [(&'a str, Self); N]) -> Self {
        Self::Object(scalars.iter().map(|name| (*name, Self::Scalar)).chain(others).collect())
    }

    /// Follows the keys from the position `start` on.
    pub fn miss(&self, keys: &[&str], start: usize) -> Option<Miss<'a>> {
        let key = *keys.get(start)?;
        let miss = |known| Some(Miss { position: start, known, is_by_schema: false });
        match self {
            Self::Any => None,
            Self::Scalar => miss(Vec::new()),
            Self::List(_) if key == "length" => Self::Scalar.miss(keys, start + 1),
            Self::List(item) if key.parse::<usize>().is_ok() => item.miss(keys, start + 1),
            Self::List(_) => miss(vec!["length"]),
            Self::Object(fields) => match fields.iter().find(|(name, _)| *name == key) {
                Some((_, Self::CopiedFrom(schema))) => miss_in_schema(schema, keys, start),
                Some((_, field)) => field.miss(keys, start + 1),
                None => miss(fields.iter().map(|(name, _)| *name).collect()),
            },
            Self::Schema(schema) | Self::CopiedFrom(schema) => miss_in_schema(schema, keys, start),
        }
    }
}

/// A key is missing if none of the schema's alternatives has it. When in doubt, it is not missing.
fn miss_in_schema<'a>(root: &'a Value, keys: &[&str], start: usize) -> Option<Miss<'a>> {
    let mut schemas = vec![root];
    for (position, key) in keys.iter().enumerate().skip(start) {
        let forms = forms(root, schemas)?;
        schemas = Vec::new();
        for form in &forms {
            schemas.extend(schemas_of_key(form, key)?);
        }
        schemas.retain(|schema| **schema != Value::Bool(false));
        if schemas.is_empty() {
            let listed = forms.iter().filter_map(|form| form["properties"].as_object());
            let known = listed.flat_map(|fields| fields.keys().map(String::as_str)).collect();
            return Some(Miss { position, known, is_by_schema: true });
        }
    }
    None
}

/// These schemas, and all that they refer to or combine. `None` if that cannot be told.
fn forms<'a>(root: &'a Value, mut pending: Vec<&'a Value>) -> Option<Vec<&'a Value>> {
    let mut forms = Vec::new();
    while let Some(form) = pending.pop() {
        let has_own_base = form.get("$id").is_some() && !std::ptr::eq(form, root);
        let is_opaque = OPAQUE_KEYWORDS.iter().any(|keyword| form.get(keyword).is_some());
        if has_own_base || is_opaque || forms.len() == MAX_FORMS {
            return None;
        }
        if let Some(reference) = form["$ref"].as_str() {
            pending.push(root.pointer(reference.strip_prefix('#')?)?);
        }
        for keyword in COMBINING_KEYWORDS {
            pending.extend(form[keyword].as_array().into_iter().flatten());
        }
        forms.push(form);
    }
    Some(forms)
}

/// What one form says of the value under a key. `None` if it allows any value there.
fn schemas_of_key<'a>(form: &'a Value, key: &str) -> Option<Vec<&'a Value>> {
    let may_be = |kind: &str| match &form["type"] {
        Value::Null => true,
        Value::Array(kinds) => kinds.iter().any(|listed| listed == kind),
        only => only == kind,
    };
    let lists_fields = form["properties"].as_object().is_some_and(|fields| !fields.is_empty());
    let leaves_it_to_others =
        form.get("$ref").is_some() || COMBINING_KEYWORDS.iter().any(|key| form.get(key).is_some());
    let is_silent = !lists_fields && !leaves_it_to_others;
    let mut schemas = Vec::new();
    if may_be("array") {
        let has_items = form.get("items").is_some() || form.get("prefixItems").is_some();
        if key == "length" && (has_items || is_silent) {
            return None;
        }
        if let Ok(index) = key.parse::<usize>() {
            match form["prefixItems"].get(index).or(form.get("items")) {
                None if has_items || is_silent => return None,
                item => schemas.extend(item),
            }
        }
    }
    if may_be("object") {
        let others = form.get("additionalProperties").or(form.get("unevaluatedProperties"));
        let mut required = form["required"].as_array().into_iter().flatten();
        match form["properties"].get(key).or(others) {
            None if is_silent || required.any(|name| name == key) => return None,
            field => schemas.extend(field),
        }
    }
    Some(schemas)
}
