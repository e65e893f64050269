//! What a spec says about delivering a shell node's changes: globs, messages, pull requests, and the
//! settings of the `pushPatch` step. The limits are the runner's.

use sandstep_policy::PathGlob;
use schemars::{JsonSchema, json_schema};
use serde::Deserialize;
use serde_json::Value;

use super::read::Object;
use super::{List, Text, inline_schema};
use crate::{Finding, Place};

const MAX_GLOB_BYTES: usize = 256;
const MAX_MESSAGE_BYTES: usize = 16 << 10;
const MAX_TITLE_CHARS: usize = 240;

/// A glob of paths.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Glob(pub String);

impl TryFrom<String> for Glob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > MAX_GLOB_BYTES {
            return Err(format!("it is longer than the limit of {MAX_GLOB_BYTES} bytes"));
        }
        PathGlob::parse(&text).map_err(|error| error.to_string())?;
        Ok(Self(text))
    }
}

inline_schema!([] Glob, |_| {
    json_schema!({"type": "string", "minLength": 1, "maxLength": MAX_GLOB_BYTES})
});

/// The message of a commit.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct CommitMessage(pub String);

impl TryFrom<String> for CommitMessage {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err("it is empty".into());
        }
        if text.len() > MAX_MESSAGE_BYTES {
            return Err(format!("it is longer than the limit of {} KiB", MAX_MESSAGE_BYTES >> 10));
        }
        Ok(Self(text))
    }
}

inline_schema!([] CommitMessage, |_| {
    json_schema!({"type": "string", "minLength": 1, "maxLength": MAX_MESSAGE_BYTES})
});

/// The title of a pull request.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Title(pub String);

impl TryFrom<String> for Title {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_one_line = !text.trim().is_empty() && !text.contains(char::is_control);
        if !is_one_line || text.chars().count() > MAX_TITLE_CHARS {
            return Err(format!("it must be one line of 1 to {MAX_TITLE_CHARS} characters"));
        }
        Ok(Self(text))
    }
}

inline_schema!([] Title, |_| {
    json_schema!({"type": "string", "minLength": 1, "maxLength": MAX_TITLE_CHARS})
});

/// The pull request that a branch should have.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with a title")]
pub struct PullRequest {
    /// One line.
    pub title: Title,
    /// The description.
    pub body: Option<Text<0, 60_000>>,
    /// The branch to merge into. The connection's base branch by default.
    pub base: Option<Text<1, 256>>,
    /// Whether it is a draft.
    pub draft: Option<bool>,
    /// Labels to add to those that it has.
    #[serde(default)]
    pub labels: List<Text<1, 50>, 0, 20>,
}

/// The settings of the `pushPatch` step, each from its `config` or its `inputs`.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PushPatch {
    /// The job of the shell node that stored the patch.
    pub job_id: Option<String>,
    /// The patch's digest. A shell node that changed nothing has none.
    pub patch_sha256: Option<String>,
    /// The branch to push to, in place of the shell node's.
    pub branch: Option<String>,
    /// The commit message, in place of the shell node's.
    pub message: Option<CommitMessage>,
    /// The pull request, in place of the shell node's.
    pub pull_request: Option<PullRequest>,
    /// The commit at which the branch must be, in place of the shell node's.
    pub expected_sha: Option<String>,
}

impl PushPatch {
    /// The step's name.
    pub const NAME: &str = "pushPatch";
    /// The names of its settings.
    pub const SETTINGS: [&str; 6] =
        ["jobId", "patchSha256", "branch", "message", "pullRequest", "expectedSha"];

    /// Reads the settings. An error's place starts at `place`.
    pub fn read(settings: &Value, place: &Place) -> Result<Self, Finding> {
        Object(settings, place).read()
    }
}
