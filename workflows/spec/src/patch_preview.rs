//! What a question shows of a shell node's stored patch.
//!
//! The handler of the shell node makes it from the patch's bytes, on the machine that has them. It
//! is kept in the run's record, so showing it needs no runner. All its text is safe to print.

use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::Data;

/// Every file of a patch, and as much of their diffs as there is room for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PatchPreview {
    /// The job that stored the patch.
    pub job_id: String,
    /// The SHA-256 of the bytes that this was made from, in hex.
    pub sha256: String,
    /// The size of the whole patch.
    pub bytes: u64,
    /// On Temporal, the machine whose runner has the patch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
    /// Where it is to be pushed, which a signed approval of it names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<PushTarget>,
    /// In the patch's order. A file that became a link, or the like, is deleted and then added.
    pub files: Vec<FileChange>,
}

/// A branch of a repository. These names are not escaped for printing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PushTarget {
    /// The connection in the runner's policy.
    pub connection: String,
    /// The branch.
    pub branch: String,
}

/// One file of a patch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FileChange {
    /// Quoted as git does it, unless it is all plain ASCII.
    pub path: String,
    /// Git's mode, such as `100644`. A file that is added has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old_mode: Option<String>,
    /// A file that is deleted has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_mode: Option<String>,
    /// How many lines are added, whether or not `diff` has them.
    pub added: u64,
    /// How many are removed.
    pub removed: u64,
    /// The patch has its content as binary data, which is not shown.
    #[serde(skip_serializing_if = "Not::not")]
    pub binary: bool,
    /// Its hunks, in whole lines. A character that is hidden or unsafe is spelt out, as `<U+202E>`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub diff: String,
    /// `diff` is only the start of its hunks.
    #[serde(skip_serializing_if = "Not::not")]
    pub cut: bool,
}

impl PatchPreview {
    /// The field of a shell node's outcome in which a handler passes this to the state machine.
    pub const FIELD: &str = "patchPreview";

    /// Takes it out of a shell node's output, so that it does not enter the run's context.
    pub(crate) fn take_from(output: &mut Data) -> Option<Self> {
        let preview = serde_json::to_value(output.get(Self::FIELD)?).ok()?;
        let mut rest = output.fields()?.clone();
        rest.shift_remove(Self::FIELD);
        *output = Data::object(rest);
        let machine = output.get("machine").and_then(Data::as_str).map(String::from);
        Some(Self { machine, ..serde_json::from_value(preview).ok()? })
    }
}
