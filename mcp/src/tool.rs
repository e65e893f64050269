//! What each tool provides. A tool is the type of its arguments, and their comments are what the model reads.

use sandstep_protocol::{ClientError, SessionClient, SessionRequest};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

pub trait Tool: DeserializeOwned + JsonSchema + Sync + 'static {
    const NAME: &str;
    const DESCRIPTION: &str;
    const IS_READ_ONLY: bool;

    /// Returns the text for the model.
    fn call(&self, context: Context<'_>) -> impl Future<Output = Result<String, ToolError>> + Send;
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub session: &'a SessionClient,
    /// What the operator asked for.
    pub request: &'a SessionRequest,
    /// Held while a file is changed. A model may send several edits of one file at once.
    pub changing_files: &'a Mutex<()>,
}

/// Why a tool failed, in words from which a model can tell what to try next.
#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error(transparent)]
    Runner(#[from] ClientError),
    #[error("{0}")]
    Failed(String),
}
