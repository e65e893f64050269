//! What travels on the socket. A connection carries one JSON request, up to the end of its stream,
//! and then one JSON reply: a `Result` whose error is a [`Refused`].

use std::path::PathBuf;

use sandstep_workflow::{Answer, Step};
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;
pub const MAX_REQUEST_BYTES: u64 = 1 << 20;
/// Room for one question with the largest content.
pub const MAX_REPLY_BYTES: u64 = 72 << 20;

#[derive(Serialize, Deserialize)]
pub struct Versioned<T> {
    pub version: u32,
    pub request: T,
}

/// A run is named by its id, or the first digits of that.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Request {
    /// The reply is a list of [`SharedQuestion`].
    Inbox { run: Option<String> },
    /// The reply is the run's report, with its status only. The server replaces the answer's name.
    Answer { run: String, step: u64, answer: Answer },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SharedQuestion {
    pub run: String,
    pub workflow: String,
    pub step: Step,
    /// The socket of the standing runner that has the question's patch.
    pub runner_socket: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refused {
    pub message: String,
    pub is_bad_usage: bool,
}
