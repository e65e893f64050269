//! The session that the tools work in.
//!
//! A chat can pause for longer than a session may be idle, and a runner can be restarted. The next call
//! then opens a new session from the old one's patch. A session that someone closed or cancelled, or that
//! reached its lifetime, stays ended: an operator must be able to stop an agent.

use std::io::{self, Write};

use sandstep_protocol::{
    Client, ClientError, ErrorCode, Job, Session, SessionEnd, SessionRequest, ShellOutput,
};
use tokio::sync::Mutex;

use crate::tool::{Context, Tool, ToolError};

const REOPENED_NOTE: &str = "Note: the sandbox had ended, and this is a new one. Your changes to the \
                             repository were restored. Ignored files, files outside it and background processes are gone.";

pub struct CurrentSession {
    client: Client,
    request: SessionRequest,
    id: Mutex<String>,
    changing_files: Mutex<()>,
}

impl CurrentSession {
    pub fn new(client: Client, request: SessionRequest, session: Session) -> Self {
        Self { client, request, id: Mutex::new(session.session_id), changing_files: Mutex::new(()) }
    }

    /// Calls `tool`. Whatever else the model should know is added to `notes`.
    pub async fn call(
        &self,
        tool: &impl Tool,
        notes: &mut Vec<String>,
    ) -> Result<String, ToolError> {
        let id = self.id.lock().await.clone();
        match self.call_in(&id, tool).await {
            // The runner gives this error only for a request that it has not carried out.
            Err(ToolError::Runner(ClientError::Api(error)))
                if error.code == ErrorCode::SessionClosed =>
            {
                let new_id = self.reopen(&id, notes).await?;
                self.call_in(&new_id, tool).await
            }
            outcome => outcome,
        }
    }

    pub async fn close(&self) -> Result<Job, ClientError> {
        self.client.session(&self.id.lock().await).close().await
    }

    async fn call_in(&self, id: &str, tool: &impl Tool) -> Result<String, ToolError> {
        let session = &self.client.session(id);
        tool.call(Context { session, request: &self.request, changing_files: &self.changing_files })
            .await
    }

    /// Returns the id of the session that takes the place of `ended_id`.
    async fn reopen(&self, ended_id: &str, notes: &mut Vec<String>) -> Result<String, ToolError> {
        let mut id = self.id.lock().await;
        if *id != ended_id {
            // Another call was here first.
            return Ok(id.clone());
        }
        // This waits until the old session's patch is stored.
        let ended = self.client.session(ended_id).close().await?;
        if let Some(reason) = reason_to_stay_ended(&ended) {
            return Err(ToolError::Failed(format!("the sandbox has ended for good: {reason}")));
        }
        let request =
            SessionRequest { from_job: Some(ended.id), with_patch: None, ..self.request.clone() };
        // With the key, a call that is cancelled here leaves no second session behind.
        let key = format!("mcp-after-{ended_id}");
        let session = self.client.open_session(&request, Some(&key)).await?;
        notes.push(REOPENED_NOTE.to_owned());
        notes.extend(ended.error.map(|error| error.message));
        notes.extend(session.notes);
        *id = session.session_id;
        // An operator needs the new id to stop the agent. A closed stderr must not fail the call.
        let _ = writeln!(io::stderr(), "sandstep: serving session {id}");
        Ok(id.clone())
    }
}

fn reason_to_stay_ended(job: &Job) -> Option<String> {
    if let Some(error) = &job.error {
        return (error.code != ErrorCode::Interrupted).then(|| error.message.clone());
    }
    match job.result.as_ref().and_then(|result| result.read::<ShellOutput>().ok()) {
        Some(output) if output.passed && output.session_end == Some(SessionEnd::Idle) => None,
        Some(output) => Some(output.summary),
        None => Some("the runner is still trying to store its work".to_owned()),
    }
}
