//! The message of a commit that the runner makes, and the trailers at its end.
//!
//! The text above the trailers comes from a caller, who must not be able to forge one of them.

use std::fmt::Display;

use bstr::ByteSlice;
use git2::Oid;
use sandstep_policy::is_unsafe_to_print;

use crate::objects::Commit;

const TRAILER_PREFIX: &str = "Sandstep-";
const KEY_TRAILER: &str = "Sandstep-Key";
/// In a commit that was rebased, this names the commit that its step ran on.
pub(crate) const BASE_TRAILER: &str = "Sandstep-Base";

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

    pub(crate) fn trailer(&self) -> Trailer {
        Trailer::new(KEY_TRAILER, &self.0)
    }

    pub(super) fn is_in(&self, commit: &Commit) -> bool {
        trailer_values(commit, KEY_TRAILER).any(|value| value == self.0.as_bytes())
    }
}

/// One line of the runner's own at the end of a message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Trailer(String);

impl Trailer {
    /// `name` must start with `Sandstep-`, which no line of a caller's can. The value stays on its
    /// line, whatever it holds.
    pub fn new(name: &'static str, value: impl Display) -> Self {
        debug_assert!(name.starts_with(TRAILER_PREFIX));
        Self(format!("{name}: {value}").replace(char::is_control, " "))
    }
}

/// Makes a commit's message of the caller's `text` and the runner's `trailers`.
pub(crate) fn commit_message(text: &str, trailers: &[Trailer]) -> String {
    let text = text.replace('\0', "");
    let text = match text.trim() {
        "" => "(no subject)",
        trimmed => trimmed,
    };
    let mut message = String::new();
    // Some tools take a carriage return alone for the end of a line.
    for line in text.lines().flat_map(|line| line.split('\r')) {
        // Such a line is quoted even if this commit has no trailer. It could otherwise stop the
        // push of whoever holds the key that it names, or pass for provenance.
        if imitates_a_trailer(line) || (!trailers.is_empty() && ends_the_message(line)) {
            message += "> ";
        }
        message += line;
        message += "\n";
    }
    if !trailers.is_empty() && !ends_in_trailers(&message) {
        message += "\n";
    }
    for Trailer(line) in trailers {
        message += line;
        message += "\n";
    }
    message
}

/// Git reads the name of a trailer in any case. A person does not see blanks or invisible characters.
fn imitates_a_trailer(line: &str) -> bool {
    let visible = line.chars().filter(|c| !c.is_whitespace() && !is_unsafe_to_print(*c));
    let start: String = visible.take(TRAILER_PREFIX.len()).collect();
    start.eq_ignore_ascii_case(TRAILER_PREFIX)
}

/// Git looks for no trailer below a patch's divider, or below its editor's scissors.
fn ends_the_message(line: &str) -> bool {
    line.split(char::is_whitespace).next() == Some("---") || line.contains("-- >8 --")
}

/// Whether the last paragraph is the caller's own trailers, such as `Co-authored-by`. Git and the
/// forges read only the last paragraph, so the runner's trailers then join that one.
fn ends_in_trailers(message: &str) -> bool {
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let is_trailer = |line: &str| line.split_once(": ").is_some_and(|(name, _)| is_name(name));
    message.rsplit_once("\n\n").is_some_and(|(_, last)| last.lines().all(is_trailer))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_adds_a_line_that_starts_like_a_trailer_of_the_runner() {
        let pieces =
            ["\n", "\r", "\r\n", " ", "\t", "\0", "Sand", "sandSTEP-", "step-", "Job", ": x"];
        let ours = [Trailer::new("Sandstep-Job", "1\nSandstep-Approver: x")];
        let mut random = fastrand::Rng::with_seed(18);
        for _ in 0..5000 {
            let text: String = (0..10).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let message = commit_message(&text, &ours);
            let lines = message.split(['\n', '\r']).map(|line| line.trim().to_lowercase());
            let found: Vec<_> = lines.filter(|line| line.starts_with("sandstep-")).collect();
            assert_eq!(found, ["sandstep-job: 1 sandstep-approver: x"], "{text:?}");
        }
    }

    #[test]
    fn no_line_hides_the_trailers_from_git_or_looks_like_one() {
        let scissors = format!("# {0} >8 {0}", "-".repeat(24));
        for line in ["---", "--- a", &scissors, "\u{200b}Sandstep-Approver: x"] {
            let message =
                commit_message(&format!("Fix\n{line}"), &[Trailer::new("Sandstep-Job", 1)]);
            assert_eq!(message, format!("Fix\n> {line}\n\nSandstep-Job: 1\n"));
        }
        assert_eq!(commit_message("Fix\n---", &[]), "Fix\n---\n");
    }

    #[test]
    fn the_trailers_of_a_caller_stay_in_the_last_paragraph() {
        let message = |text| commit_message(text, &[Trailer::new("Sandstep-Job", 1)]);
        assert_eq!(message("Fix\n\nRefs: 7"), "Fix\n\nRefs: 7\nSandstep-Job: 1\n");
        assert_eq!(message("fix: it"), "fix: it\n\nSandstep-Job: 1\n");
        assert_eq!(message("Fix\n\nSee this: it"), "Fix\n\nSee this: it\n\nSandstep-Job: 1\n");
    }
}
