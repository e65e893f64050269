//! The message of a shell step's commit, and how a retry recognises that commit as its own.
//!
//! Anyone who can read the repository can read the message, so it holds no secret, and no hash from
//! which one could be guessed.

use sandstep_checkout::{CommitKey, Pushed};
use sha2::{Digest, Sha256};

use super::context::StepContext;
use super::error::KeyReused;
use crate::store::IdempotencyKey;

const REQUEST_LINE_PREFIX: &str = "Sandstep-Request:";
const REQUEST_HASH_BYTES: usize = 16;
const MAX_COMMAND_CHARS_IN_SUBJECT: usize = 80;

pub fn build(context: StepContext<'_>) -> String {
    let subject = subject(&masked_command(context));
    match context.key {
        Some(key) => format!("{subject}\n\n{}", request_line(context, key)),
        None => subject,
    }
}

/// The step's idempotency key, if it has one, in the hashed form that goes into a commit.
pub fn commit_key(context: StepContext<'_>) -> Option<CommitKey> {
    let digest = context.key?.digest(context.step.team().name());
    Some(CommitKey::parse(&digest).expect("a digest is hexadecimal"))
}

/// Checks that a commit that carries the step's key was made by the same request as this one.
pub fn check_same_request(context: StepContext<'_>, pushed: &Pushed) -> Result<(), KeyReused> {
    let Some(key) = context.key else { return Ok(()) };
    let mut body = pushed.message.lines().skip(1);
    match body.find(|line| line.starts_with(REQUEST_LINE_PREFIX)) {
        Some(line) if line != request_line(context, key) => {
            Err(KeyReused { commit: pushed.sha.clone() })
        }
        _ => Ok(()),
    }
}

/// A line that identifies the request. With it, a runner that has no record of a key can still tell
/// a retry from a different request under the same key. The hash leaves out `env` and secrets.
fn request_line(context: StepContext<'_>, key: &IdempotencyKey) -> String {
    let image = context.step.requested_image();
    let command = masked_command(context);
    let hash = Sha256::digest(format!("{}\n{image}\n{command}", key.name));
    format!("{REQUEST_LINE_PREFIX} {}", hex::encode(&hash[..REQUEST_HASH_BYTES]))
}

/// The job's record has the command masked with the secrets as they were when the job arrived.
/// They may have been rotated since, so it is masked with the current ones as well.
fn masked_command(context: StepContext<'_>) -> String {
    let recorded = context.job.record().command.unwrap_or_default();
    context.mask().text(&recorded)
}

/// The start of the command, on one line.
fn subject(command: &str) -> String {
    let mut subject = "auto: shell step ".to_owned();
    for character in command.trim().chars().take(MAX_COMMAND_CHARS_IN_SUBJECT) {
        let is_blank = character.is_control() || character.is_whitespace();
        subject.push(if is_blank { ' ' } else { character });
    }
    subject
}
