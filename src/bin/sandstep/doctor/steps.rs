//! Running a probe as a step, and reading what it printed.

use std::time::Duration;

use sandstep_protocol::{ApiError, Call, Client, ClientError, ContainerRequest, ErrorCode, Event};
use tokio::sync::watch;

use super::DoctorError;

/// Past the time limit of every probe, in case that is the promise that does not hold.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(150);
const TIMEOUT_MS: u64 = 60_000;
const MAX_OUTPUT_BYTES: usize = 1 << 20;

/// Stdout is the step's result, so facts go to stderr. The runner mounts init at `/.ID`, and
/// names the container and its directory after that id.
const PREAMBLE: &str = "exec >&2
    for path in /.????????????????????????????????; do echo \"sandbox ${path#/.}\"; done\n";

/// Lines of `KEY VALUE`.
#[derive(Clone, Default)]
pub struct Facts(pub String);

impl Facts {
    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        let lines = self.0.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        lines.filter_map(move |line| Some(line.strip_prefix(key)?.strip_prefix(' ')?.trim()))
    }

    pub fn last<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        self.all(key).last()
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        self.last(key)?.parse().ok()
    }

    pub fn sandbox(&self) -> Option<&str> {
        self.all("sandbox").find(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }
}

/// A probe that has ended.
pub struct Ended {
    pub facts: Facts,
    pub error: Option<ApiError>,
}

impl Ended {
    pub fn code(&self) -> Option<ErrorCode> {
        self.error.as_ref().map(|error| error.code)
    }

    /// The facts of a probe that must run to its end.
    pub fn finished(self) -> Result<Facts, DoctorError> {
        self.error.map_or(Ok(self.facts), |error| Err(ClientError::Api(error).into()))
    }
}

pub struct Steps<'a> {
    pub client: &'a Client,
    pub connection: &'a str,
    pub image: &'a str,
    /// The id of every sandbox that a probe has run in.
    pub sandboxes: Vec<String>,
}

impl Steps<'_> {
    pub fn request(&self, script: &str) -> ContainerRequest {
        ContainerRequest {
            connection: self.connection.into(),
            image: self.image.into(),
            command: Some(format!("{PREAMBLE}{script}")),
            timeout_ms: Some(TIMEOUT_MS),
            labels: [("sandstep".into(), "doctor".into())].into(),
            ..ContainerRequest::default()
        }
    }

    pub async fn run(&mut self, request: ContainerRequest) -> Result<Ended, DoctorError> {
        self.follow(request, &watch::Sender::default()).await
    }

    /// `live` has the facts so far, with the job's id as the fact `job`.
    pub async fn follow(
        &mut self,
        request: ContainerRequest,
        live: &watch::Sender<Facts>,
    ) -> Result<Ended, DoctorError> {
        let mut on_event = |event| {
            live.send_modify(|Facts(text)| match event {
                Event::Job { job_id } => text.insert_str(0, &format!("job {job_id}\n")),
                Event::Stderr { data } if text.len() < MAX_OUTPUT_BYTES => text.push_str(&data),
                _ => {}
            });
        };
        let call = Call { idempotency_key: None, on_event: Some(&mut on_event) };
        let answer =
            tokio::time::timeout(ANSWER_TIMEOUT, self.client.container_step(&request, call));
        let error =
            match answer.await.map_err(|_| DoctorError::NoAnswer(ANSWER_TIMEOUT.as_secs()))? {
                Ok(_) => None,
                Err(ClientError::Api(error)) => Some(error),
                Err(error) => return Err(error.into()),
            };
        let facts = live.borrow().clone();
        self.sandboxes.extend(facts.sandbox().map(String::from));
        Ok(Ended { facts, error })
    }
}
