//! The texts that people sign. Stored signatures are checked against them, so they never change.

use sha2::{Digest, Sha256};

/// A text to sign, and the purpose for which it is signed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// What `ssh-keygen -n` takes. A signature for one purpose is worthless for another.
    pub namespace: &'static str,
    /// The signed bytes.
    pub text: String,
}

/// All that an approval of a push is bound to.
#[derive(Clone, Copy, Debug)]
pub struct PatchToPush<'a> {
    /// The job that stored the patch.
    pub job_id: &'a str,
    /// The patch's SHA-256, in lower-case hex.
    pub patch_sha256: &'a str,
    /// The connection, which names the repository.
    pub connection: &'a str,
    /// The branch that it may be pushed to.
    pub branch: &'a str,
}

impl Claim {
    /// "This patch may be pushed to this branch."
    pub fn push(patch: PatchToPush<'_>) -> Self {
        let PatchToPush { job_id, patch_sha256, connection, branch } = patch;
        let text = format!(
            "sandstep push approval 1\n\
             job: {job_id}\n\
             patch: {patch_sha256}\n\
             connection: {connection}\n\
             branch: {branch}\n"
        );
        Self { namespace: "sandstep-push", text }
    }

    /// "This is my answer to the question that has this challenge." The reply and the comment are
    /// each one line of JSON.
    pub fn answer(challenge: &str, reply: &str, comment: &str) -> Self {
        let text = format!(
            "sandstep answer 1\n\
             challenge: {challenge}\n\
             reply: {reply}\n\
             comment: {comment}\n"
        );
        Self { namespace: "sandstep-answer", text }
    }

    /// The challenge of a question, from a description that fits no other question of any run.
    pub fn challenge(description: &str) -> String {
        hex::encode(Sha256::digest(description))
    }
}
