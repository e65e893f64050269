//! What the attributes that match one file ask for, as gitattributes(5) defines them.

use bstr::ByteSlice;
use gix_attributes::StateRef;
use gix_attributes::search::Outcome;

use crate::convert::{Conversion, LineEnds};

/// Parts of the filter names that git-crypt, transcrypt, git-agecrypt, sops and strongbox use.
const ENCRYPTING_FILTERS: [&str; 3] = ["crypt", "sops", "strongbox"];

#[derive(Default)]
pub(crate) struct FileAttributes {
    pub(crate) filter: Option<Filter>,
    pub(crate) conversion: Conversion,
}

/// A filter without which a file must not be committed.
///
/// The runner runs no filter. It ignores any other, as git does where the filter is not installed.
#[derive(PartialEq, Eq)]
pub(crate) enum Filter {
    Lfs,
    /// Holds the filter's name.
    Encrypting(String),
}

impl FileAttributes {
    /// The attributes that can change a file's bytes.
    pub(super) const NAMES: [&str; 6] =
        ["filter", "ident", "text", "crlf", "eol", "working-tree-encoding"];

    /// `outcome` must have [`FileAttributes::NAMES`] selected, in that order.
    pub(super) fn from_match(outcome: &Outcome) -> Self {
        let mut states = outcome.iter_selected().map(|found| found.assignment.state);
        let [filter, ident, text, crlf, eol, encoding] =
            Self::NAMES.map(|_| states.next().unwrap_or(StateRef::Unspecified));
        let encoding = match encoding {
            // Git fails if this attribute has no value. An empty name fails here too, as unknown.
            StateRef::Set => Some(String::new()),
            other => value(other).filter(|name| !name.is_empty()),
        };
        let line_ends = line_ends(text, crlf, value(eol).as_deref());
        Self {
            filter: value(filter).and_then(Filter::from_name),
            conversion: Conversion { ident: ident.is_set(), line_ends, encoding },
        }
    }
}

impl Filter {
    fn from_name(name: String) -> Option<Self> {
        if name == "lfs" {
            return Some(Self::Lfs);
        }
        let encrypts = ENCRYPTING_FILTERS.iter().any(|part| name.contains(part));
        encrypts.then_some(Self::Encrypting(name))
    }
}

/// What the attribute `text` says about a file.
enum IsText {
    Always,
    Never,
    Auto,
}

impl IsText {
    fn from_state(state: StateRef<'_>) -> Option<Self> {
        match (state, value(state).as_deref()) {
            (StateRef::Set, _) | (_, Some("input")) => Some(Self::Always),
            (StateRef::Unset, _) => Some(Self::Never),
            (_, Some("auto")) => Some(Self::Auto),
            _ => None,
        }
    }
}

/// `crlf` is the old name of `text`, and counts only if `text` says nothing.
fn line_ends(text: StateRef<'_>, crlf: StateRef<'_>, eol: Option<&str>) -> Option<LineEnds> {
    let only_if_text = match IsText::from_state(text).or_else(|| IsText::from_state(crlf)) {
        Some(IsText::Auto) => true,
        Some(IsText::Always) => false,
        // Setting `eol` alone declares the file to be text.
        None if matches!(eol, Some("lf" | "crlf")) => false,
        Some(IsText::Never) | None => return None,
    };
    Some(LineEnds { only_if_text, crlf_in_checkout: eol == Some("crlf") })
}

/// The value of an attribute that is written as `name=value`.
fn value(state: StateRef<'_>) -> Option<String> {
    match state {
        StateRef::Value(value) => Some(value.as_bstr().to_str_lossy().into_owned()),
        _ => None,
    }
}
