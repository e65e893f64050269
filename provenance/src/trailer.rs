//! The names of the trailers that a commit with provenance has. `docs/delivery.md` describes them.

/// What all of the runner's trailers start with. No line of a caller's message does.
pub const PREFIX: &str = "Sandstep-";
/// The job that pushed the commit, and has its statement.
pub const JOB: &str = "Sandstep-Job";
/// The job that ran the command, if that is another job.
pub const STEP: &str = "Sandstep-Step";
/// The session in which the changes were made.
pub const SESSION: &str = "Sandstep-Session";
/// The id of the image that ran.
pub const IMAGE: &str = "Sandstep-Image";
/// The command's exit code if that is not 0, or `none` if it did not exit by itself.
pub const EXIT: &str = "Sandstep-Exit";
/// The digest of the policy that admitted the step.
pub const POLICY: &str = "Sandstep-Policy";
/// The number and the hash of the step's entry in the audit log.
pub const AUDIT: &str = "Sandstep-Audit";
/// The digest of the stored patch that was pushed.
pub const PATCH: &str = "Sandstep-Patch";
/// Who approved that patch. Without [`APPROVER_VERIFIED`], this is only the caller's word.
pub const APPROVER: &str = "Sandstep-Approver";
/// The fingerprints of the approvers' keys, if the runner verified their signatures.
pub const APPROVER_VERIFIED: &str = "Sandstep-Approver-Verified";
/// The tree and the parent that the other trailers are about. An amend or a rebase changes those.
pub const CHANGE: &str = "Sandstep-Change";
/// The digest of the statement.
pub const PROVENANCE: &str = "Sandstep-Provenance";

/// The value of [`CHANGE`].
pub(crate) fn change<'a>(tree: &str, parents: impl IntoIterator<Item = &'a str>) -> String {
    parents.into_iter().fold(format!("tree {tree}"), |text, parent| format!("{text} on {parent}"))
}

/// The runner's trailers in a commit's message, as names and values. As in git, they are in the
/// last paragraph, unless that is also the first.
pub fn all_in(message: &str) -> impl Iterator<Item = (&str, &str)> {
    let (_, last_paragraph) = message.trim().rsplit_once("\n\n").unwrap_or_default();
    let trailers = last_paragraph.lines().filter_map(|line| line.split_once(": "));
    trailers.filter(|(name, _)| name.starts_with(PREFIX))
}

/// The value of the trailer called `name`.
pub fn find<'a>(message: &'a str, name: &str) -> Option<&'a str> {
    all_in(message).find(|(found, _)| *found == name).map(|(_, value)| value)
}
