//! The message of a commit that the runner makes, and the trailers at its end.
//!
//! The text above the trailers comes from a caller, who must not be able to forge one of them.

use bstr::ByteSlice;
use git2::Oid;

use crate::objects::Commit;

const KEY_TRAILER: &str = "Sandstep-Key";
/// In a commit that was rebased, this names the commit that its step ran on.
const BASE_TRAILER: &str = "Sandstep-Base";

const MAX_KEY_DIGITS: usize = 128;

/// A digest of an idempotency key. No commit is pushed under it if the branch already has one that
/// carries it. That search goes back `KEY_LIFETIME`, by the times that the commits state.
#[derive(Debug, Clone)]
pub struct CommitKey(String);

/// A text is not a [`CommitKey`].
#[derive(Debug, thiserror::Error)]
#[error("a commit's key must be 1 to {MAX_KEY_DIGITS} hexadecimal digits")]
pub struct InvalidCommitKey;

impl CommitKey {
    /// Accepts only hexadecimal digits, so that a key cannot add lines to a commit's message.
    pub fn parse(hex: &str) -> Result<Self, InvalidCommitKey> {
        let is_hex = hex.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !is_hex || hex.is_empty() || hex.len() > MAX_KEY_DIGITS {
            return Err(InvalidCommitKey);
        }
        Ok(Self(hex.to_owned()))
    }

    pub(super) fn is_in(&self, commit: &Commit) -> bool {
        trailer_values(commit, KEY_TRAILER).any(|value| value == self.0.as_bytes())
    }
}

/// Makes a commit's message of the caller's `text`.
///
/// `rebased_from` is the commit that the step ran on, if that is not the new commit's parent.
pub(crate) fn commit_message(
    text: &str,
    key: Option<&CommitKey>,
    rebased_from: Option<Oid>,
) -> String {
    let text = text.replace('\0', "");
    let text = match text.trim() {
        "" => "(no subject)",
        trimmed => trimmed,
    };
    let mut message = String::new();
    for line in text.lines() {
        // Such a line is quoted even if this commit has no key. It could otherwise stop the push
        // of whoever holds the key that it names.
        if imitates_key_trailer(line) {
            message += "> ";
        }
        message += line;
        message += "\n";
    }
    if let Some(CommitKey(hex)) = key {
        message += &format!("\n{KEY_TRAILER}: {hex}\n");
        if let Some(base) = rebased_from {
            message += &format!("{BASE_TRAILER}: {base}\n");
        }
    }
    message
}

fn imitates_key_trailer(line: &str) -> bool {
    let start = line.as_bytes().get(..KEY_TRAILER.len());
    start.is_some_and(|start| start.eq_ignore_ascii_case(KEY_TRAILER.as_bytes()))
}

/// The commit that the step behind `commit` ran on, if `commit` says that it was rebased.
pub(super) fn rebased_from(commit: &Commit) -> Option<Oid> {
    trailer_values(commit, BASE_TRAILER).find_map(|hex| Oid::from_str(hex.to_str().ok()?).ok())
}

/// The values of the trailers called `name`. As in git, the trailers are the last paragraph of a
/// message, unless that is also its first.
fn trailer_values<'a>(commit: &'a Commit, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let (_, last_paragraph) = commit.message.trim().rsplit_once_str("\n\n").unwrap_or_default();
    last_paragraph
        .lines()
        .filter_map(move |line| line.strip_prefix(name.as_bytes())?.strip_prefix(b": "))
}
