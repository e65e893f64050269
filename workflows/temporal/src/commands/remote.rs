//! A client's handle on a run in Temporal: its queries, updates, history and result.

use std::time::Duration;

use futures_util::TryStreamExt;
use sandstep_policy::quote;
use sandstep_workflow::{Data, Refusal, Status};
use sandstep_workflow_cli::{Hint, RunFailure, RunReport};
use serde::Serialize;
use serde::de::DeserializeOwned;
use temporalio_client::NamespacedClient;
use temporalio_client::errors::{
    WorkflowGetResultError, WorkflowInteractionError, WorkflowQueryError, WorkflowUpdateError,
};
use temporalio_client::{
    Client, UntypedQuery, UntypedUpdate, UntypedWorkflowHandle, WorkflowExecutionDescription,
    WorkflowExecutionInfo, WorkflowExecutionStatus,
};
use temporalio_common::error::IncomingError;
use temporalio_common::protos::temporal::api::common::v1::Payload;
use temporalio_common::protos::temporal::api::history::v1::History;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;
use tokio::time::timeout;

use crate::failure::Failure;
use crate::payload;
use crate::workflow::{self, News, Overview, RetryOffer, WorkflowInput};

/// Queries and updates are answered by a worker, and a server would wait long for one.
const WORKER_ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// What the SDK puts before a handler's own words.
const REFUSED: &str = "Workflow execution error: ";
/// The variables that choose the server. A hint repeats none that holds a credential.
const SERVER_VARIABLES: [&str; 4] =
    ["TEMPORAL_ADDRESS", "TEMPORAL_NAMESPACE", "TEMPORAL_PROFILE", "TEMPORAL_CONFIG_FILE"];

pub struct RemoteRun {
    id: String,
    handle: UntypedWorkflowHandle<Client>,
}

fn read<T: DeserializeOwned>(payloads: &[Payload]) -> Result<T, Failure> {
    payload::read(payloads).map_err(Failure::Foreign)
}

impl RemoteRun {
    /// Whichever history of the run is the latest.
    pub fn new(client: &Client, id: &str) -> Self {
        let info = WorkflowExecutionInfo::builder().namespace(client.namespace()).workflow_id(id);
        Self { id: id.to_owned(), handle: info.build().bind_untyped(client.clone()) }
    }

    /// The history of the run that has this run id in Temporal.
    pub fn of_execution(client: &Client, id: &str, execution: &str) -> Self {
        let latest = Self::new(client, id);
        let mut info = latest.handle.info().clone();
        info.run_id = Some(execution.to_owned());
        Self { handle: info.bind_untyped(client.clone()), ..latest }
    }

    /// The latest history, if it is a run of ours that has not ended.
    pub async fn open(client: &Client, id: &str) -> Result<Self, Failure> {
        let run = Self::new(client, id);
        match run.describe().await?.status() {
            WorkflowExecutionStatus::Running | WorkflowExecutionStatus::ContinuedAsNew => Ok(run),
            _ => Err(run.ended().await),
        }
    }

    /// Fails unless it is a run of ours.
    pub async fn describe(&self) -> Result<WorkflowExecutionDescription, Failure> {
        let described = self.handle.describe(Default::default()).await;
        let described = described.map_err(|error| self.unreachable("look up", error))?;
        if described.workflow_type() != workflow::NAME {
            return Err(Failure::NoSuchRun(self.id.clone()));
        }
        Ok(described)
    }

    /// Temporal's run id for the history whose state this one began with.
    pub async fn predecessor(&self) -> Result<Option<String>, Failure> {
        let first = self.handle.fetch_history(Default::default()).try_next().await;
        let first = first.map_err(|error| self.unreachable("read", error))?;
        let Some(Attributes::WorkflowExecutionStartedEventAttributes(started)) =
            first.and_then(|event| event.attributes)
        else {
            return Ok(None);
        };
        let argument = read::<WorkflowInput>(&started.input.unwrap_or_default().payloads);
        let carrying = argument.ok().filter(WorkflowInput::is_carrying);
        let continued = Some(started.continued_execution_run_id).filter(|id| !id.is_empty());
        Ok(carrying.and_then(|argument| argument.retry_of.or(continued)))
    }

    pub async fn retry_offer(&self) -> Result<RetryOffer, Failure> {
        self.query("retry", &()).await
    }

    pub async fn overview(&self) -> Result<Overview, Failure> {
        self.query("status", &()).await
    }

    pub async fn news(&self, after: u64) -> Result<Vec<News>, Failure> {
        self.query("news", &after).await
    }

    /// Sends a signal or an answer, and hears whether the run took it.
    pub async fn update(&self, name: &str, message: &impl Serialize) -> Result<RunReport, Failure> {
        let update = UntypedUpdate::new(name);
        let message = payload::write(message)?;
        let answer = self.handle.execute_update(update, message, Default::default());
        match timeout(WORKER_ANSWER_TIMEOUT, answer)
            .await
            .map_err(|_| Failure::NoWorker(self.id.clone()))?
        {
            Ok(run_report) => read(&run_report.payloads),
            Err(WorkflowUpdateError::Failed(failure)) => {
                Err(Failure::Refused(failure.message.trim_start_matches(REFUSED).to_owned()))
            }
            Err(WorkflowUpdateError::NotFound(_)) => Err(self.ended().await),
            Err(error) => Err(Failure::temporal(format!("send the {name}"))(error)),
        }
    }

    pub async fn cancel(&self) -> Result<(), Failure> {
        let asked = self.handle.cancel(Default::default()).await;
        asked.map_err(|error| self.unreachable("cancel", error))
    }

    pub async fn history(&self) -> Result<History, Failure> {
        match self.handle.fetch_history(Default::default()).into_events().await {
            Ok(events) => Ok(History { events }),
            Err(error) => Err(self.unreachable("read", error)),
        }
    }

    /// Waits for the run's end, however it comes.
    pub async fn result(&self) -> Result<RunReport, Failure> {
        let without_result = |status, error: &str| {
            let error = Some(RunFailure::Text(error.to_owned()));
            Ok(RunReport {
                result: Data::empty(),
                error,
                ..RunReport::new(&self.id, status, false)
            })
        };
        match self.handle.get_result(Default::default()).await {
            Ok(run_report) => read(&run_report.payloads),
            Err(WorkflowGetResultError::Cancelled { details }) => read(details.raw()),
            Err(WorkflowGetResultError::Failed(error)) => match &*error {
                IncomingError::Application(failure)
                    if let Some(details) = failure.raw_details() =>
                {
                    read(details)
                }
                other => without_result(Status::Failed, &other.failure().message),
            },
            Err(WorkflowGetResultError::Terminated { .. }) => {
                without_result(Status::Cancelled, "Temporal terminated it")
            }
            Err(WorkflowGetResultError::TimedOut) => {
                without_result(Status::TimedOut, "its timeout in Temporal has passed")
            }
            Err(WorkflowGetResultError::NotFound(_)) => Err(Failure::NoSuchRun(self.id.clone())),
            Err(error) => {
                Err(Failure::temporal(format!("follow run {:?}", quote(&self.id)))(error))
            }
        }
    }

    async fn query<T: DeserializeOwned>(
        &self,
        name: &str,
        argument: &impl Serialize,
    ) -> Result<T, Failure> {
        let query = UntypedQuery::new(name);
        let argument = payload::write(argument)?;
        let answer = self.handle.query(query, argument, Default::default());
        match timeout(WORKER_ANSWER_TIMEOUT, answer)
            .await
            .map_err(|_| Failure::NoWorker(self.id.clone()))?
        {
            Ok(answer) => read(&answer.payloads),
            Err(WorkflowQueryError::NotFound(_)) => Err(Failure::NoSuchRun(self.id.clone())),
            Err(error) => Err(Failure::temporal(format!("query run {:?}", quote(&self.id)))(error)),
        }
    }

    async fn ended(&self) -> Failure {
        self.result()
            .await
            .map_or_else(|failure| failure, |end| Failure::Ended(Refusal::Ended(end.status)))
    }

    fn unreachable(&self, verb: &str, error: WorkflowInteractionError) -> Failure {
        match error {
            WorkflowInteractionError::NotFound(_) => Failure::NoSuchRun(self.id.clone()),
            error => Failure::temporal(format!("{verb} run {:?}", quote(&self.id)))(error),
        }
    }
}

/// A command line that works on this run, also in a shell that names no server.
pub fn command(verb: &'static str, id: &str) -> Hint {
    let mut command = Hint::new("sandstep-temporal", verb).argument(id);
    for name in SERVER_VARIABLES {
        // An address can hold a password before an `@`.
        let value =
            std::env::var_os(name).filter(|value| !value.as_encoded_bytes().contains(&b'@'));
        if let Some(value) = value {
            command = command.variable(name, value);
        }
    }
    command
}
