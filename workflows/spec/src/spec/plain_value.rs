//! A plain value, which stands where `{"literal": …}` can.
//!
//! One that looks like a slip in writing a binding is refused. It would otherwise be passed on as it is,
//! and nothing would say why. Inside `literal`, any value is allowed.

use crate::Data;

/// The keys that make an object a binding.
pub(super) const SOURCES: [&str; 3] = ["from", "literal", "expr"];
const DEFAULT: &str = "default";
const REMEDY: &str = r#"if you mean this very value, write {"literal": …}"#;

pub(super) fn check(value: Data) -> Result<Data, String> {
    match slip_in(&value) {
        Some(slip) => Err(format!("{slip}; {REMEDY}")),
        None => Ok(value),
    }
}

fn slip_in(value: &Data) -> Option<String> {
    if value.as_str().is_some_and(is_path_in_context) {
        return Some(r#"this looks like a path, which needs {"from": …}"#.into());
    }
    if children(value).any(holds_binding) {
        return Some("a binding inside a list or an object would not be resolved".into());
    }
    let keys = value.fields()?.keys();
    let meant = keys.map(|key| key_of_binding_like(key)).collect::<Option<Vec<_>>>()?;
    let source =
        meant.iter().find(|key| **key != DEFAULT).or(meant.first().and(SOURCES.first()))?;
    Some(format!("this looks like a binding that lacks the key {source:?}"))
}

/// A file's name such as `nodes.json` or `request.txt` is not taken for a path.
pub(crate) fn is_path_in_context(text: &str) -> bool {
    let keys = Vec::from_iter(text.split('.').take(3));
    let has_known_start = matches!(
        keys[..],
        ["context", _, ..]
            | ["nodes", _, "output" | "error" | "visits"]
            | ["request", "payload" | "branch" | "description" | "externalTicketId" | "repoId", ..]
            | ["workflow", "id"]
    );
    has_known_start && !text.contains(char::is_whitespace)
}

fn children(value: &Data) -> impl Iterator<Item = &Data> {
    let fields = value.fields().into_iter().flat_map(|fields| fields.values());
    value.items().unwrap_or_default().iter().chain(fields)
}

fn holds_binding(value: &Data) -> bool {
    let is_binding = value.fields().is_some_and(|fields| {
        let others = Vec::from_iter(fields.keys().filter(|key| &***key != DEFAULT));
        matches!(others[..], [only] if SOURCES.contains(&&**only))
    });
    is_binding || children(value).any(holds_binding)
}

/// The key of a binding that `key` is, but for its case, stray spaces or one wrong letter.
fn key_of_binding_like(key: &str) -> Option<&'static str> {
    let key: String = key.trim().to_lowercase().chars().take(16).collect();
    let key = if key == "expression" { "expr" } else { &key };
    SOURCES.into_iter().chain([DEFAULT]).find(|known| strsim::osa_distance(key, known) <= 1)
}
