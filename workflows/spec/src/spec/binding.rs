//! A binding: where a value comes from. It is a path in the context, an expression, or a fixed value,
//! which may be written plainly or as a `literal`.

use std::borrow::Cow;
use std::fmt;
use std::hash::Hash;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{Error, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::bounded::{counted, inline_schema};
use super::plain_value;
use crate::expr::Term;
use crate::{Data, ExprError, Expression, ReadPath, Rules};

const MAX_BINDINGS: usize = 1000;

/// A value that is worked out when its node runs.
#[derive(Clone, Debug, PartialEq)]
pub enum Binding {
    /// What is at a path, or a default when that is missing.
    From(ReadPath, Option<Data>),
    /// A fixed value.
    Literal(Data),
    /// An expression's value.
    Expr(Expression),
}

impl<'de> Deserialize<'de> for Binding {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(BindingVisitor)
    }
}

/// Reads each field as it comes, so that an error in one has that field's place.
struct BindingVisitor;

fn plain<'de, D: Deserializer<'de>>(from: D) -> Result<Binding, D::Error> {
    plain_value::check(Data::deserialize(from)?).map(Binding::Literal).map_err(D::Error::custom)
}

impl<'de> Visitor<'de> for BindingVisitor {
    type Value = Binding;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value, or an object with from, literal or expr")
    }

    fn visit_unit<E: Error>(self) -> Result<Binding, E> {
        Ok(Binding::Literal(Data::Null))
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Binding, E> {
        plain(value.into_deserializer())
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Binding, E> {
        plain(value.into_deserializer())
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Binding, E> {
        plain(value.into_deserializer())
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Binding, E> {
        plain(value.into_deserializer())
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Binding, E> {
        plain(value.into_deserializer())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Binding, A::Error> {
        plain(SeqAccessDeserializer::new(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Binding, A::Error> {
        let mut path = None;
        let mut expression = None;
        let mut others = Vec::new();
        let mut is_plain = true;
        while let Some(key) = entries.next_key::<String>()? {
            is_plain &= !plain_value::SOURCES.contains(&key.as_str());
            match key.as_str() {
                "from" => path = entries.next_value()?,
                "expr" => expression = entries.next_value()?,
                _ => others.push((key, entries.next_value()?)),
            }
        }
        let others = Data::object(others);
        match (path, others.get("literal"), expression) {
            _ if is_plain => {
                plain_value::check(others).map(Binding::Literal).map_err(Error::custom)
            }
            (Some(path), None, None) => Ok(Binding::From(path, others.get("default").cloned())),
            (None, Some(value), None) => Ok(Binding::Literal(value.clone())),
            (None, None, Some(expression)) => Ok(Binding::Expr(expression)),
            _ => Err(Error::custom("a binding has exactly one of from, literal and expr")),
        }
    }
}

impl Binding {
    /// Its value, which is `None` for a missing one.
    pub fn resolve(&self, context: &Data, rules: Rules) -> Result<Option<Data>, ExprError> {
        match self {
            Self::From(path, default) => Ok(path.read(context).or_else(|| default.clone())),
            Self::Literal(value) => Ok(Some(value.clone())),
            Self::Expr(expression) => expression.evaluate_under(context, rules),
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
        let sources = plain_value::SOURCES.map(|key| json_schema!({"required": [key]}));
        json_schema!({"description": "A value that is worked out when its node runs.", "oneOf": [
            {"type": "object", "required": ["from"], "properties": {"from": path, "default": true}},
            {"type": "object", "required": ["literal"], "properties": {"literal": true}},
            {"type": "object", "required": ["expr"], "properties": {"expr": expression}},
            {"description": "A plain value, which stands for itself.", "not": {"type": "object", "anyOf": sources}},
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

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut Binding> {
        self.0.values_mut()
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
