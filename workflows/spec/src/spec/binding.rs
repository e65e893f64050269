//! A binding: where a value comes from. It is a path in the context, a literal or an expression.

use std::borrow::Cow;
use std::hash::Hash;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};

use super::bounded::{counted, inline_schema};
use crate::data::present;
use crate::expr::Term;
use crate::{Data, ExprError, Expression, ReadPath};

const MAX_BINDINGS: usize = 1000;

/// A value that is worked out when its node runs.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Written")]
pub enum Binding {
    /// What is at a path, or a default when that is missing.
    From(ReadPath, Option<Data>),
    /// A fixed value.
    Literal(Data),
    /// An expression's value.
    Expr(Expression),
}

#[derive(Deserialize)]
#[serde(expecting = "a binding: an object with from, literal or expr")]
struct Written {
    from: Option<ReadPath>,
    expr: Option<Expression>,
    #[serde(default, deserialize_with = "present")]
    literal: Option<Data>,
    #[serde(default, deserialize_with = "present")]
    default: Option<Data>,
}

impl TryFrom<Written> for Binding {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        match (written.from, written.literal, written.expr) {
            (Some(path), None, None) => Ok(Self::From(path, written.default)),
            (None, Some(value), None) => Ok(Self::Literal(value)),
            (None, None, Some(expression)) => Ok(Self::Expr(expression)),
            _ => Err("a binding has exactly one of from, literal and expr"),
        }
    }
}

impl Binding {
    /// Its value, which is `None` for a missing one.
    pub fn resolve(&self, context: &Data) -> Result<Option<Data>, ExprError> {
        match self {
            Self::From(path, default) => Ok(path.read(context).or_else(|| default.clone())),
            Self::Literal(value) => Ok(Some(value.clone())),
            Self::Expr(expression) => expression.evaluate(context),
        }
    }
}

impl JsonSchema for Binding {
    fn schema_name() -> Cow<'static, str> {
        "Binding".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let path = generator.subschema_for::<ReadPath>();
        let expression = generator.subschema_for::<Expression>();
        json_schema!({"description": "A value that is worked out when its node runs.", "oneOf": [
            {"type": "object", "required": ["from"], "properties": {"from": path, "default": true}},
            {"type": "object", "required": ["literal"], "properties": {"literal": true}},
            {"type": "object", "required": ["expr"], "properties": {"expr": expression}},
        ]})
    }
}

/// Bindings by name, in the order that they were written.
#[derive(Clone, Debug)]
pub struct Bindings<K = String>(IndexMap<K, Binding>);

impl<K> Bindings<K> {
    /// Each name with its binding.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &Binding)> {
        self.0.iter()
    }
}

impl<K: Eq + Hash> FromIterator<(K, Term)> for Bindings<K> {
    fn from_iter<I: IntoIterator<Item = (K, Term)>>(terms: I) -> Self {
        Self(terms.into_iter().map(|(key, term)| (key, Binding::Expr(term.into()))).collect())
    }
}

impl<K> Default for Bindings<K> {
    fn default() -> Self {
        Self(IndexMap::new())
    }
}

impl<'de, K: Deserialize<'de> + Eq + Hash> Deserialize<'de> for Bindings<K> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let map = IndexMap::deserialize(from)?;
        counted(map.len(), "bindings", 0, MAX_BINDINGS).map(|()| Self(map))
    }
}

inline_schema!([K] Bindings<K>, |generator| {
    let binding = generator.subschema_for::<Binding>();
    json_schema!({"type": "object", "additionalProperties": binding, "maxProperties": MAX_BINDINGS})
});
