//! What goes into the machine. Hosts store these, so their JSON is a stored format.

use serde::{Deserialize, Serialize};

use crate::{Answer, AnswerError, Data, NoRetry, Oversized, Rules, SignedAnswers, Status, Stubs};

/// What a run starts with. Its settings hold for its whole life.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    /// The run's id, which is `workflow.id`. Idempotency keys start with it.
    pub id: String,
    /// The `request` root.
    pub request: Data,
    /// `context.workspace`.
    pub workspace: Data,
    /// How many node visits the run may make, over all its branches.
    pub max_transitions: u32,
    /// How many branches run together in a fan-out that does not say.
    pub fanout_concurrency: u32,
    /// If this is set, the run takes only signed answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed_answers: Option<SignedAnswers>,
    /// If this is set, the run does no work, and its nodes end as these say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stubs: Option<Stubs>,
    /// The rules by which it is interpreted.
    #[serde(default)]
    pub rules: Rules,
}

impl Start {
    /// The usual `max_transitions`.
    pub const TRANSITIONS: u32 = 500;
    /// The usual `fanout_concurrency`.
    pub const CONCURRENCY: u32 = 4;

    /// A start with the usual settings, no connection, and nothing in the request but `payload`.
    pub fn new(id: &str, payload: Data) -> Self {
        Self {
            id: id.to_owned(),
            request: Data::object([("payload", payload)]),
            workspace: Data::object([("connectionId", Data::Null), ("provider", Data::Null)]),
            max_transitions: Self::TRANSITIONS,
            fanout_concurrency: Self::CONCURRENCY,
            signed_answers: None,
            stubs: None,
            rules: Rules::LATEST,
        }
    }
}

/// Something that happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Event {
    /// The work of a step is over, also when the machine had asked for it to stop.
    Finished(u64, Outcome),
    /// A step's deadline has passed.
    TimerFired(u64),
    /// A signal of this name came, with this payload.
    Signal(String, Data),
    /// A person answered a step's question.
    Answer(u64, Answer),
    /// The run is to end.
    Cancel,
    /// The run has failed, and is to go on from where it did.
    Retry,
}

/// How one attempt at a piece of work went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// It gave an output. One whose `passed` is false is a gate failure.
    Output(Data),
    /// It gave none.
    Thrown(Thrown),
}

/// Why a piece of work gave no output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Thrown {
    /// The cause, which becomes `nodes.ID.error`.
    pub message: String,
    /// Another attempt would end the same way, so none is made.
    pub permanent: bool,
    /// The runner's job, if it got as far as one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_id: Option<String>,
    /// The cause, for programs: a flow's `cause_code`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

impl Thrown {
    /// An error that is not retried.
    pub fn permanent(message: impl ToString) -> Self {
        Self { message: message.to_string(), permanent: true, job_id: None, code: None }
    }
}

/// Why an event was not taken. The machine is as it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The run is over.
    #[error("the run has ended, as {0}")]
    Ended(Status),
    /// The step is over, or does not wait for such an event.
    #[error("step {0} is not waiting for that")]
    NotWaiting(u64),
    /// No node of the spec could ever take the signal.
    #[error("the workflow waits for no signal {0:?}; its signals are: {1}")]
    UnknownSignal(String, String),
    /// A flow cannot take the signal.
    #[error("INVALID_SIGNAL: {0}")]
    InvalidSignal(Box<Refusal>),
    /// Too many signals wait for their turn.
    #[error("the run already holds its limit of {0} early signals, or {mib} MiB of them", mib = Data::MAX_BYTES >> 20)]
    QueueFull(usize),
    /// A payload is over the limits.
    #[error("the payload cannot be kept: {0}")]
    Payload(#[from] Oversized),
    /// An answer does not fit its question.
    #[error(transparent)]
    Answer(#[from] AnswerError),
    /// There is nothing to retry.
    #[error("the run cannot be retried: {0}")]
    Retry(#[from] NoRetry),
}
