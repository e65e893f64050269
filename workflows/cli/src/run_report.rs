//! A run's status and result, as `run`, `signal`, `answer` and `cancel` print them.

use std::process::ExitCode;

use sandstep_workflow::{Data, Failure, FailureCode, Machine, Status, TestResult};
use serde::{Deserialize, Serialize};

use crate::{CliError, status, terminal};

/// A run's status, and its result once it has one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Printed", try_from = "Printed")]
pub struct RunReport {
    /// The run.
    pub id: String,
    /// Its status.
    pub status: Status,
    /// Null until the run has ended.
    pub result: Data,
    /// The failure that ended it.
    pub error: Option<RunFailure>,
    /// Why a flow terminated.
    pub reason: Option<String>,
    /// A flow's status is spelt in lower case.
    pub is_flow: bool,
    /// For a stubbed run, whether it went as expected.
    pub test: Option<TestResult>,
}

/// The failure that ended a run.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[serde(untagged)]
pub enum RunFailure {
    /// The error message of a JSON spec.
    #[error("{0}")]
    Text(String),
    /// The failure of a flow, as its handlers would see it.
    #[error("{0}")]
    Coded(Failure),
}

#[derive(Serialize, Deserialize)]
struct Printed {
    id: String,
    status: String,
    result: Data,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<RunFailure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    test: Option<TestResult>,
}

impl From<RunReport> for Printed {
    fn from(report: RunReport) -> Self {
        let RunReport { id, status, result, error, reason, is_flow, test } = report;
        let status = if is_flow { status.to_string().to_lowercase() } else { status.to_string() };
        Self { id, status, result, error, reason, test }
    }
}

impl TryFrom<Printed> for RunReport {
    type Error = serde_json::Error;

    fn try_from(printed: Printed) -> Result<Self, Self::Error> {
        let Printed { id, status, result, error, reason, test } = printed;
        let is_flow = status != status.to_uppercase();
        let status = serde_json::from_value(status.to_uppercase().into())?;
        Ok(Self { id, status, result, error, reason, is_flow, test })
    }
}

impl RunReport {
    /// The report of a run that has no result.
    pub fn new(id: &str, status: Status, is_flow: bool) -> Self {
        Self {
            id: id.to_owned(),
            status,
            result: Data::Null,
            error: None,
            reason: None,
            is_flow,
            test: None,
        }
    }

    /// The report of the run with this state machine.
    pub fn of(id: &str, machine: &Machine) -> Self {
        let run_report = Self::new(id, machine.status(), machine.spec().is_flow());
        let Some(ending) = machine.ending().cloned() else { return run_report };
        let is_blank = run_report.is_flow && ending.status == Status::Cancelled;
        Self {
            result: if is_blank { Data::Null } else { ending.result },
            error: ending
                .failure
                .map(|failure| RunFailure::Coded(*failure))
                .or(ending.error.map(RunFailure::Text)),
            reason: ending.reason,
            test: machine.test_result(),
            ..run_report
        }
    }

    /// The same run, failed by a limit of its host.
    pub fn over_limit(self, message: String) -> Self {
        let test = self.test.as_ref().map(|_| TestResult::of(vec![message.clone()]));
        let (result, error) = if self.is_flow {
            (Data::Null, RunFailure::Coded(Failure::new(FailureCode::LimitExceeded, message)))
        } else {
            (Data::empty(), RunFailure::Text(message))
        };
        Self { status: Status::Failed, result, error: Some(error), reason: None, test, ..self }
    }

    /// Prints the report, and gives the command's exit status.
    pub fn conclude(&self) -> Result<ExitCode, CliError> {
        terminal::print_json(self)?;
        if let Some(test) = &self.test {
            for failure in &test.failures {
                terminal::note(terminal::abridged(format_args!("the test failed: {failure}")));
            }
            return Ok(status(test.passed));
        }
        Ok(status(self.status.is_success() || self.status == Status::Waiting))
    }
}
