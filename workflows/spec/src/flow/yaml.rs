//! A YAML file as JSON, with the line of each value.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{
    ExternalMessageSource, Location, MessageFormatter, Spanned, UserMessageFormatter, budget,
    options,
};

use super::old_yaml;
use crate::spec::read::{Object, invalid};
use crate::spec::source::{self, RESERVED};
use crate::{Code, Finding, Place};

const MAX_DEPTH: usize = 40;
/// Both count what aliases expand to.
const MAX_NODES: usize = 100_000;
const MAX_TEXT_BYTES: usize = 4 << 20;

/// A file's name, as its reader is to see it, and its content.
#[derive(Clone, Debug)]
#[expect(missing_docs)]
pub struct File {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl File {
    /// The size of the largest.
    pub const MAX_BYTES: usize = 1 << 20;
}

/// One YAML document.
#[derive(Debug)]
pub struct Document {
    pub(crate) top: Place,
    pub(crate) value: Value,
    lines: Lines,
    /// The position of each value that YAML 1.1 reads differently, and what to say of it.
    ambiguous: Vec<((usize, usize), String)>,
}

/// Where each key or item begins.
#[derive(Debug, Default)]
struct Lines(Vec<(String, (usize, usize), Lines)>);

fn position(location: Location) -> (usize, usize) {
    ((location.line() as usize).max(1), (location.column() as usize).max(1))
}

/// The parser blames a tab in an indentation on the value before it, which is lines above.
fn stray_tab(error: &serde_saphyr::Error, text: &str) -> Option<(String, (usize, usize))> {
    let serde_saphyr::Error::ExternalMessage { source, location, .. } = error else { return None };
    let ExternalMessageSource::Parser(scan) = &**source else { return None };
    if !matches!(scan.kind(), ErrorKind::TabInPlainScalar) {
        return None;
    }
    text.lines().zip(1..).skip(position(*location).0).find_map(|(line, number)| {
        let rest = line.trim_start_matches(' ');
        (rest.starts_with('\t') && !rest.trim().is_empty()).then(|| {
            ("indent with spaces, not with a tab".into(), (number, line.len() - rest.len() + 1))
        })
    })
}

impl Document {
    /// Reads YAML 1.2 in UTF-8. A key may not be given twice, and a number must be finite.
    pub fn parse(file: &File) -> Result<Self, Finding> {
        let top = Place::top_of(&file.name);
        let refuse = |(message, at): (String, _)| invalid(top.clone(), message).on(at);
        let text = source::text(&file.bytes, File::MAX_BYTES).map_err(refuse)?;
        let options = options! {
            budget: budget! {
                max_depth: MAX_DEPTH,
                max_nodes: MAX_NODES,
                max_total_scalar_bytes: MAX_TEXT_BYTES,
                enforce_alias_anchor_ratio: false,
            },
            strict_booleans: true,
            reject_unsupported_tags: true,
            with_snippet: false,
        };
        match serde_saphyr::from_str_with_options(text, options) {
            Ok(Located(value, lines)) => {
                Ok(Self { top, value, lines, ambiguous: old_yaml::ambiguous_values(text) })
            }
            Err(error) => {
                let (cause, at) = stray_tab(&error, text).unwrap_or_else(|| {
                    let at = error.location().map_or((1, 1), position);
                    (UserMessageFormatter.format_message(&error).into_owned(), at)
                });
                Err(refuse((format!("it cannot be read as YAML: {cause}"), at)))
            }
        }
    }

    /// One that is part of a bundle, and has no lines.
    pub(super) fn stored(top: Place, value: Value) -> Self {
        Self { top, value, lines: Lines::default(), ambiguous: Vec::new() }
    }

    /// A note for each value that YAML 1.1 reads differently.
    pub(super) fn old_yaml_notes(&self) -> impl Iterator<Item = Finding> {
        self.ambiguous.iter().map(|(at, message)| {
            Finding::new(Code::EngineDifference, self.place_at(*at), message).on(*at)
        })
    }

    /// The place of the innermost key or item that begins at or before this line and column.
    fn place_at(&self, position: (usize, usize)) -> Place {
        let mut place = self.top.clone();
        let mut lines = &self.lines;
        loop {
            let earlier = lines.0.iter().filter(|(_, at, _)| *at <= position);
            let Some((key, _, inner)) = earlier.max_by_key(|(_, at, _)| *at) else { return place };
            place = place.at(key);
            lines = inner;
        }
    }

    /// The line and column of a value, or of the nearest one around it, if it is in this file.
    pub(crate) fn position(&self, place: &Place) -> Option<(usize, usize)> {
        let mut lines = &self.lines;
        let mut found = (1, 1);
        for key in place.keys() {
            let Some((_, at, inner)) = lines.0.iter().find(|(own, ..)| *own == **key) else {
                break;
            };
            lines = inner;
            found = *at;
        }
        (place.file() == self.top.file()).then_some(found)
    }

    /// Gives a finding about this file its line.
    pub fn locate(&self, finding: Finding) -> Finding {
        let at = self.position(&finding.path).unwrap_or_default();
        finding.on(at)
    }

    /// Reads one of its values, which is at `place`.
    pub fn read<T: DeserializeOwned>(&self, value: &Value, place: &Place) -> Result<T, Finding> {
        Object(value, place).read().map_err(|finding| self.locate(finding))
    }

    /// The entries of a file of services or of resources. They are at its top, or under `plural`,
    /// perhaps beside a `version`. Each has a `telling` key.
    pub fn entries(
        &self,
        plural: &str,
        telling: &str,
    ) -> Result<Vec<(&str, &Value, Place)>, Finding> {
        let refuse = |place, message: String| Err(self.locate(invalid(place, message)));
        let wrapped = self.value.get(plural).filter(|inner| !inner[telling].is_string());
        let (table, place) = match wrapped {
            Some(inner) => (inner, self.top.at(plural)),
            None => (&self.value, self.top.clone()),
        };
        for (key, value) in wrapped.and(self.value.as_object()).into_iter().flatten() {
            match key.as_str() {
                "version" if *value == 1 => {}
                "version" => {
                    let message = match value {
                        Value::Number(other) => {
                            format!("it has version {other}, and this release reads version 1")
                        }
                        _ => "version must be a number with no quotes, as in version: 1".into(),
                    };
                    return refuse(self.top.at(key), message);
                }
                other if other == plural => {}
                _ => return refuse(self.top.at(key), format!("expected version or {plural}")),
            }
        }
        match table {
            Value::Object(all) => {
                Ok(all.iter().map(|(name, one)| (&**name, one, place.at(name))).collect())
            }
            Value::Null => Ok(Vec::new()),
            _ => refuse(place, format!("expected a map of {plural} by name")),
        }
    }
}

struct Located(Value, Lines);

impl<'de> Deserialize<'de> for Located {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Any)
    }
}

struct Any;

fn scalar<E>(value: impl Into<Value>) -> Result<Located, E> {
    Ok(Located(value.into(), Lines::default()))
}

fn unreserved<E: Error>(text: &str) -> Result<&str, E> {
    if text.contains(RESERVED) {
        Err(E::custom(format!("it holds {RESERVED:?}, which is reserved")))
    } else {
        Ok(text)
    }
}

impl<'de> Visitor<'de> for Any {
    type Value = Located;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON has")
    }

    fn visit_unit<E>(self) -> Result<Located, E> {
        scalar(())
    }

    fn visit_none<E>(self) -> Result<Located, E> {
        scalar(())
    }

    fn visit_bool<E>(self, value: bool) -> Result<Located, E> {
        scalar(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<Located, E> {
        scalar(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<Located, E> {
        scalar(value)
    }

    fn visit_f64<E>(self, value: f64) -> Result<Located, E> {
        scalar(value)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Located, E> {
        scalar(unreserved(text)?)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut from: A) -> Result<Located, A::Error> {
        let mut items = Vec::new();
        let mut lines = Vec::new();
        while let Some(Spanned { value: Located(item, inner), referenced, .. }) =
            from.next_element()?
        {
            lines.push((items.len().to_string(), position(referenced), inner));
            items.push(item);
        }
        Ok(Located(items.into(), Lines(lines)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut from: A) -> Result<Located, A::Error> {
        let mut fields = Map::new();
        let mut lines = Vec::new();
        while let Some(key) = from.next_key::<Spanned<String>>()? {
            let Located(value, inner) = from.next_value()?;
            // 1 and "1" are two keys to YAML.
            if fields.insert(unreserved(&key.value)?.into(), value).is_some() {
                return Err(A::Error::custom(format!("the key {:?} is given twice", key.value)));
            }
            lines.push((key.value, position(key.referenced), inner));
        }
        Ok(Located(fields.into(), Lines(lines)))
    }
}
