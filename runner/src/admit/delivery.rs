//! The fields that say what is delivered and how: their defaults and limits.
//!
//! The values come straight from the caller. These checks are the same under every policy, except
//! for the last, which looks at the connection.

use sandstep_checkout::{BranchTip, Selection};
use sandstep_policy::{Branch, Connection};
use sandstep_protocol::{MAX_APPROVALS, PASS_EXIT_CODES, PullRequestFields};

use super::error::{AdmitError, invalid};
use super::fields::{check_globs, check_range, parse_optional};

const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// The forges take 255, and a draft's title gets a prefix.
const MAX_TITLE_CHARS: usize = 240;
const MAX_BODY_BYTES: usize = 60_000;
const MAX_PULL_REQUEST_LABELS: usize = 20;
const MAX_PULL_REQUEST_LABEL_CHARS: usize = 50;
const MAX_APPROVER_CHARS: usize = 256;
/// As for an idempotency key, which it may repeat.
const MAX_COMMIT_KEY_BYTES: usize = 255;

pub(super) fn check_selection(
    paths: Option<&[String]>,
    tracked_only: Option<bool>,
) -> Result<Selection, AdmitError> {
    let globs = match paths {
        None => None,
        // A caller could mean either "nothing" or "everything" by this.
        Some([]) => return Err(invalid("paths", "it is empty; leave it out to commit every path")),
        Some(globs) => Some(check_globs("paths", globs)?),
    };
    Ok(Selection { globs, tracked_only: tracked_only.unwrap_or(false), ..Selection::default() })
}

pub(super) fn check_pass_exit_codes(codes: Option<Vec<i32>>) -> Result<Vec<i32>, AdmitError> {
    let mut codes = codes.unwrap_or_else(|| vec![0]);
    if codes.is_empty() {
        return Err(invalid("passExitCodes", "it is empty, so the step could never pass"));
    }
    for code in &codes {
        check_range("passExitCodes", *code, PASS_EXIT_CODES)?;
    }
    codes.sort_unstable();
    codes.dedup();
    codes.shrink_to_fit();
    Ok(codes)
}

pub(super) fn check_message(message: Option<String>) -> Result<Option<String>, AdmitError> {
    let Some(message) = message else { return Ok(None) };
    let message = check_text("message", &message, MAX_MESSAGE_BYTES)?;
    if message.is_empty() {
        return Err(invalid("message", "it is empty"));
    }
    Ok(Some(message))
}

pub(super) fn check_expected_sha(text: Option<String>) -> Result<Option<String>, AdmitError> {
    let hex = text.map(|text| text.trim().to_ascii_lowercase());
    parse_optional("expectedSha", hex.as_deref(), BranchTip::parse)?;
    Ok(hex)
}

pub(super) fn check_approver(approver: Option<String>) -> Result<Option<String>, AdmitError> {
    approver.map(|name| check_line("approver", &name, MAX_APPROVER_CHARS)).transpose()
}

pub(super) fn check_commit_key(key: Option<String>) -> Result<Option<String>, AdmitError> {
    let Some(key) = key else { return Ok(None) };
    let is_printable = key.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    if is_printable && (1..=MAX_COMMIT_KEY_BYTES).contains(&key.len()) {
        return Ok(Some(key));
    }
    Err(invalid("commitKey", format!("it must be 1 to {MAX_COMMIT_KEY_BYTES} ASCII characters")))
}

pub(super) fn check_approvals(approvals: &[String]) -> Result<(), AdmitError> {
    if approvals.len() > MAX_APPROVALS {
        return Err(invalid("approvals", format!("the limit is {MAX_APPROVALS}")));
    }
    Ok(())
}

/// `branch` is the one that the pull request is for.
pub(super) fn check_pull_request(
    fields: Option<PullRequestFields>,
    branch: &Branch,
) -> Result<Option<PullRequestFields>, AdmitError> {
    let Some(PullRequestFields { title, body, base, draft, labels }) = fields else {
        return Ok(None);
    };
    let base = parse_optional("pullRequest.base", base.as_deref(), Branch::parse)?;
    if base.as_ref() == Some(branch) {
        return Err(invalid("pullRequest.base", "it is the branch that is pushed to"));
    }
    if labels.len() > MAX_PULL_REQUEST_LABELS {
        let problem = format!("the limit is {MAX_PULL_REQUEST_LABELS} labels");
        return Err(invalid("pullRequest.labels", problem));
    }
    let label =
        |text: &String| check_line("pullRequest.labels", text, MAX_PULL_REQUEST_LABEL_CHARS);
    Ok(Some(PullRequestFields {
        title: check_line("pullRequest.title", &title, MAX_TITLE_CHARS)?,
        body: body.map(|body| check_text("pullRequest.body", &body, MAX_BODY_BYTES)).transpose()?,
        base: base.map(|base| base.to_string()),
        draft,
        labels: labels.iter().map(label).collect::<Result<_, _>>()?,
    }))
}

/// Returns the text with plain line breaks, and without what an editor adds around it. Git and the
/// forges' tools print such text as it is, so it may hold nothing that steers a terminal.
fn check_text(field: &'static str, text: &str, max_bytes: usize) -> Result<String, AdmitError> {
    if text.len() > max_bytes {
        return Err(invalid(field, format!("{} bytes, and the limit is {max_bytes}", text.len())));
    }
    let text = text.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n").replace('\r', "\n");
    match text.chars().find(|c| c.is_control() && !matches!(c, '\n' | '\t')) {
        Some(control) => Err(invalid(field, format!("it holds the control character {control:?}"))),
        None => Ok(text),
    }
}

fn check_line(field: &'static str, text: &str, max_chars: usize) -> Result<String, AdmitError> {
    let line = text.trim();
    if line.is_empty() || line.contains(char::is_control) || line.chars().count() > max_chars {
        return Err(invalid(field, format!("it must be one line of 1 to {max_chars} characters")));
    }
    Ok(line.to_owned())
}

/// Refuses a pull request that could not be opened, before any work is done for it.
pub(super) fn check_has_forge(connection: &Connection) -> Result<(), AdmitError> {
    if connection.forge.is_some() {
        return Ok(());
    }
    let problem = format!("connection {:?} has no forge in the policy", connection.name);
    Err(invalid("pullRequest", problem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_an_editor_saved_is_the_same_message() {
        let saved = "\u{feff}Tidy\r\n\r\n\tWhy.\r\n \r\n".to_owned();
        assert_eq!(check_message(Some(saved)).unwrap().unwrap(), "Tidy\n\n\tWhy.");
        for refused in [" \n", "a\0", "\x1b[2J", "a\u{9b}b", &"a".repeat(MAX_MESSAGE_BYTES + 1)] {
            assert!(check_message(Some(refused.to_owned())).is_err(), "{refused:?}");
        }
    }
}
