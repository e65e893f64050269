//! Sends the steps, and retries as a worker would when the runner has been killed.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use sandstep_protocol::{Call, Client, ClientError, CommitRequest, ErrorCode, JobState};
use sandstep_testkit::Approver;
use serde_json::{Value, from_value, json};
use tokio::runtime::Runtime;

use crate::steps::{Step, branch, edit, step};

const TRIES: usize = 600;
const RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct Caller {
    client: Client,
    image: String,
    api_url: String,
    approver: Approver,
    runtime: Runtime,
    pub retries: AtomicUsize,
    /// How often a session's work had to be taken up from the patch of one that a kill had ended.
    pub rescued_sessions: AtomicUsize,
}

impl Caller {
    pub fn new(socket: PathBuf, image: String, api_url: String, approver: Approver) -> Self {
        Self {
            client: Client::new(socket),
            image,
            api_url,
            approver,
            runtime: Runtime::new().expect("start a runtime"),
            retries: AtomicUsize::new(0),
            rescued_sessions: AtomicUsize::new(0),
        }
    }

    pub fn step(&self, n: usize) {
        let (outcome, pointer, expected) = match step(n, &self.api_url) {
            Step::Single(request, pointer, expected) => (self.run(n, request), pointer, expected),
            Step::Approved(request) => (self.run_and_push(n, request), "/passed", json!(true)),
            Step::Session(request) => (self.edit_in_session(n, request), "/passed", json!(true)),
        };
        assert_eq!(outcome.pointer(pointer), Some(&expected), "step {n}: {outcome}");
    }

    fn run(&self, n: usize, mut request: Value) -> Value {
        request["image"] = json!(self.image);
        let key = n.to_string();
        self.until_final(n, async || {
            let call = Call { idempotency_key: Some(&key), on_event: None };
            let request = request.clone();
            Ok(match request.get("branch") {
                Some(_) => json!(self.client.shell(&from_value(request)?, call).await?),
                None => json!(self.client.container_step(&from_value(request)?, call).await?),
            })
        })
    }

    fn run_and_push(&self, n: usize, request: Value) -> Value {
        let stored = self.run(n, request);
        let field =
            |name: &str| stored[name].as_str().unwrap_or_else(|| panic!("step {n}: {stored}"));
        let job = field("jobId");
        let digest = field("patchSha256");
        let approval = self.approver.approve_push(job, digest, "release", &branch(n));
        let push = json!({"patchSha256": digest, "approvals": [approval]});
        self.until_final(n, async || {
            Ok(json!(self.client.push(job, &from_value(push.clone())?, Call::default()).await?))
        })
    }

    /// Once a session has confirmed the edit, it is never made again. So a lost edit fails the run.
    fn edit_in_session(&self, n: usize, mut request: Value) -> Value {
        request["image"] = json!(self.image);
        let mut has_the_edit: Option<String> = None;
        self.until_final(n, async || {
            let mut request = request.clone();
            let mut command = edit(n);
            if let Some(earlier) = &has_the_edit {
                let job = self.client.session(earlier).close().await?;
                if job.state == JobState::Running {
                    return Ok(json!({"retryable": true}));
                }
                request["fromJob"] = json!(earlier);
                command = "true".to_owned();
            }

            let id = self.client.open_session(&from_value(request)?, None).await?.session_id;
            let session = self.client.session(&id);
            let ran = session.exec(&from_value(json!({"command": command}))?, None).await?;
            assert_eq!(ran.exit_code, Some(0), "step {n}");
            if has_the_edit.replace(id).is_some() {
                self.rescued_sessions.fetch_add(1, Relaxed);
            }
            let committed = session.commit(&CommitRequest::default(), Call::default()).await?;
            session.close().await?;
            Ok(json!(committed))
        })
    }

    /// Returns the first answer or error that says not to try again.
    fn until_final(
        &self,
        n: usize,
        mut attempt: impl AsyncFnMut() -> Result<Value, ClientError>,
    ) -> Value {
        for _ in 0..TRIES {
            match self.runtime.block_on(attempt()) {
                Ok(output) if output["retryable"] != true => return output,
                Err(ClientError::Api(error)) if error.code == ErrorCode::SessionClosed => {}
                Err(ClientError::Api(error)) if !error.retryable => return json!(error),
                Ok(_) | Err(_) => {}
            }
            self.retries.fetch_add(1, Relaxed);
            std::thread::sleep(RETRY_DELAY);
        }
        panic!("step {n} never got an outcome");
    }
}
