//! The expressions of flows. Here missing data is an error, and an empty collection is false.

use std::cmp::Ordering;

use super::ExprError;
use crate::{Data, Oversized, path};

pub const MAX_ITEMS: usize = 1000;
/// The root at which the second term of [`Term::Each`] finds its item.
pub const ITEM: &str = "item";

#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Literal(Data),
    /// The whole context.
    Context,
    /// What is under some keys, and the reference as it was written.
    At(Box<Term>, Vec<String>, String),
    /// The same for one key that only a map can have. `At` takes `length` for a list's size.
    Field(Box<Term>, String, String),
    /// The values, spelt out and joined.
    Text(Vec<Term>),
    List(Vec<Term>),
    /// A list that, as in Python, can equal only another tuple.
    Tuple(Vec<Term>),
    Object(Vec<(String, Term)>),
    /// A map's values as a list. Anything else stays as it is.
    Elements(Box<Term>),
    /// The second, for each item of the first. A map keeps its keys.
    Each(Box<Term>, Box<Term>),
    Exists(Box<Term>),
    /// Null where data is missing.
    Optional(Box<Term>),
    Length(Box<Term>),
    Not(Box<Term>),
    All(Vec<Term>),
    Any(Vec<Term>),
    /// Each relation is between the values on either side of it.
    Chain(Box<Term>, Vec<(Relation, Term)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Equal,
    Unequal,
    AtMost,
    AtLeast,
    Less,
    Greater,
    In,
    NotIn,
}

impl Term {
    /// What is at these keys of the context.
    pub fn root(keys: &[&str]) -> Self {
        Self::At(
            Self::Context.into(),
            keys.iter().map(|key| key.to_string()).collect(),
            keys.join("."),
        )
    }

    pub fn text(text: &str) -> Self {
        Self::Literal(text.into())
    }

    pub fn object<'a>(entries: impl IntoIterator<Item = (&'a str, Term)>) -> Self {
        Self::Object(entries.into_iter().map(|(key, term)| (key.to_owned(), term)).collect())
    }

    /// The keys of the context that it reads, if it is a plain reference.
    pub fn context_keys(&self) -> Option<Vec<&str>> {
        let (whole, keys) = match self {
            Self::Context => return Some(Vec::new()),
            Self::At(whole, keys, _) => (whole, &keys[..]),
            Self::Field(whole, key, _) => (whole, std::slice::from_ref(key)),
            _ => return None,
        };
        Some(whole.context_keys()?.into_iter().chain(keys.iter().map(String::as_str)).collect())
    }

    /// Whether a template has a reference to the item of an [`Each`](Self::Each).
    pub fn reads_item(&self) -> bool {
        match self {
            Self::Text(parts) | Self::List(parts) => parts.iter().any(Self::reads_item),
            Self::Object(entries) => entries.iter().any(|(_, term)| term.reads_item()),
            other => other.context_keys().is_some_and(|keys| keys.first() == Some(&ITEM)),
        }
    }

    pub fn value(&self, context: &Data) -> Result<Data, ExprError> {
        let all = |terms: &[Term]| bounded(terms.iter().map(|term| term.value(context)));
        Ok(match self {
            Self::Literal(value) => value.clone(),
            Self::Context => context.clone(),
            Self::At(whole, keys, written) => {
                let missing = || ExprError::Missing(written.clone());
                path::lookup(&whole.value(context)?, keys).ok_or_else(missing)?
            }
            Self::Field(whole, key, written) => {
                let whole = whole.value(context)?;
                let hint = whole.items().map_or("", |_| " (a list has no fields; use len())");
                let missing = || ExprError::Missing(format!("{written}{hint}"));
                whole.get(key).cloned().ok_or_else(missing)?
            }
            Self::Text(parts) => {
                let spelt =
                    |part: &Data| part.as_str().map_or_else(|| part.to_string(), String::from);
                all(parts)?.iter().map(spelt).collect::<String>().as_str().into()
            }
            Self::List(items) | Self::Tuple(items) => Data::list(all(items)?),
            Self::Elements(term) => {
                let value = term.value(context)?;
                let elements = value.fields().map(|fields| Data::list(fields.values().cloned()));
                elements.unwrap_or(value)
            }
            Self::Object(entries) => {
                let values = bounded(entries.iter().map(|(_, term)| term.value(context)))?;
                Data::object(entries.iter().map(|(key, _)| key.as_str()).zip(values))
            }
            Self::Each(over, term) => each(&over.value(context)?, term, context)?,
            Self::Exists(term) => match term.value(context) {
                Err(ExprError::Missing(_)) => Data::Bool(false),
                other => other.map(|_| Data::Bool(true))?,
            },
            Self::Optional(term) => match term.value(context) {
                Err(ExprError::Missing(_)) => Data::Null,
                other => other?,
            },
            Self::Length(term) => {
                let value = term.value(context)?;
                length(&value)
                    .ok_or_else(|| mismatch("len() needs a string, a list or a map", &value))?
                    .into()
            }
            Self::Not(term) => Data::Bool(!term.holds(context)?),
            Self::All(terms) => Data::Bool(!finds(terms, false, context)?),
            Self::Any(terms) => Data::Bool(finds(terms, true, context)?),
            Self::Chain(first, rest) => {
                let mut left = first.value(context)?;
                let mut is_left_tuple = matches!(**first, Self::Tuple(_));
                for (relation, term) in rest {
                    let right = term.value(context)?;
                    let is_right_tuple = matches!(term, Self::Tuple(_));
                    let holds = match relation {
                        Relation::Equal if is_left_tuple != is_right_tuple => false,
                        Relation::Unequal if is_left_tuple != is_right_tuple => true,
                        _ => relation.holds(&left, &right)?,
                    };
                    if !holds {
                        return Ok(Data::Bool(false));
                    }
                    left = right;
                    is_left_tuple = is_right_tuple;
                }
                Data::Bool(true)
            }
        })
    }

    fn holds(&self, context: &Data) -> Result<bool, ExprError> {
        Ok(match self.value(context)? {
            Data::Bool(value) => value,
            Data::Number(number) => !number.is_zero(),
            other => length(&other).is_some_and(|length| length > 0),
        })
    }
}

/// Stops at the first term whose truth is `wanted`.
fn finds(terms: &[Term], wanted: bool, context: &Data) -> Result<bool, ExprError> {
    for term in terms {
        if term.holds(context)? == wanted {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Measured as they come: each may be a fresh copy of a large text.
fn bounded(values: impl Iterator<Item = Result<Data, ExprError>>) -> Result<Vec<Data>, ExprError> {
    let mut room = Data::MAX_BYTES;
    let take = |value: Result<Data, ExprError>| {
        let value = value?;
        room = room.checked_sub(value.extent().0).ok_or(Oversized::Bytes)?;
        Ok(value)
    };
    values.map(take).collect()
}

fn each(over: &Data, term: &Term, context: &Data) -> Result<Data, ExprError> {
    let of = |item: &Data| term.value(&context.with(ITEM, item.clone()));
    match (over.items(), over.fields(), length(over)) {
        (None, None, _) => Err(mismatch("for_each needs a list or a map", over)),
        (.., Some(count)) if count > MAX_ITEMS => Err(ExprError::TooMany(count)),
        (Some(items), ..) => bounded(items.iter().map(of)).map(Data::list),
        (_, Some(fields), _) => {
            Ok(Data::object(fields.keys().cloned().zip(bounded(fields.values().map(of))?)))
        }
    }
}

fn length(value: &Data) -> Option<usize> {
    let of_text = || Some(value.as_str()?.chars().count());
    value.items().map(<[_]>::len).or(value.fields().map(|fields| fields.len())).or_else(of_text)
}

fn mismatch(need: &str, found: &Data) -> ExprError {
    ExprError::Mismatch(format!("{need}, and got {}", Data::kind(Some(found))))
}

impl Relation {
    fn holds(self, left: &Data, right: &Data) -> Result<bool, ExprError> {
        Ok(match self {
            Self::Equal => left == right,
            Self::Unequal => left != right,
            Self::AtMost => order(left, right)?.is_le(),
            Self::AtLeast => order(left, right)?.is_ge(),
            Self::Less => order(left, right)?.is_lt(),
            Self::Greater => order(left, right)?.is_gt(),
            Self::In => contains(right, left)?,
            Self::NotIn => !contains(right, left)?,
        })
    }
}

fn order(left: &Data, right: &Data) -> Result<Ordering, ExprError> {
    let ordering = match (left, right) {
        (Data::Number(left), Data::Number(right)) => left.partial_cmp(right),
        (Data::Text(left), Data::Text(right)) => Some(left.cmp(right)),
        _ => None,
    };
    let [left, right] = [left, right].map(|value| Data::kind(Some(value)));
    ordering.ok_or_else(|| ExprError::Mismatch(format!("{left} and {right} have no order")))
}

fn contains(whole: &Data, part: &Data) -> Result<bool, ExprError> {
    match (whole, part.as_str()) {
        _ if let Some(items) = whole.items() => Ok(items.contains(part)),
        (Data::Object(_), key) => Ok(key.is_some_and(|key| whole.get(key).is_some())),
        (Data::Text(text), Some(part)) => Ok(text.contains(part)),
        (Data::Text(_), None) => Err(mismatch("only a string can be in a string", part)),
        _ => Err(mismatch("in needs a string, a list or a map", whole)),
    }
}
