//! Where a run stands: what `run`, `signal`, `answer` and `cancel` print.

use std::process::ExitCode;

use sandstep_workflow::{Data, Failure, FailureCode, Machine, Status};
use serde::{Deserialize, Serialize};

use crate::{ConsoleError, status, terminal};

/// A run's status, and its result once it has one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Printed", try_from = "Printed")]
pub struct Standing {
    /// The run.
    pub id: String,
    /// Where it stands.
    pub status: Status,
    /// Null until the run has ended.
    pub result: Data,
    /// The failure that ended it.
    pub error: Option<Cause>,
    /// Why a flow terminated.
    pub reason: Option<String>,
    /// A flow's status is spelt in lower case.
    pub is_flow: bool,
}

/// The failure that ended a run.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[serde(untagged)]
pub enum Cause {
    /// That of a JSON spec.
    #[error("{0}")]
    Text(String),
    /// That of a flow, as its handlers would see it.
    #[error("{0}")]
    Coded(Failure),
}

#[derive(Serialize, Deserialize)]
struct Printed {
    id: String,
    status: String,
    result: Data,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

impl From<Standing> for Printed {
    fn from(Standing { id, status, result, error, reason, is_flow }: Standing) -> Self {
        let status = if is_flow { status.to_string().to_lowercase() } else { status.to_string() };
        Self { id, status, result, error, reason }
    }
}

impl TryFrom<Printed> for Standing {
    type Error = serde_json::Error;

    fn try_from(
        Printed { id, status, result, error, reason }: Printed,
    ) -> Result<Self, Self::Error> {
        let is_flow = status != status.to_uppercase();
        let status = serde_json::from_value(status.to_uppercase().into())?;
        Ok(Self { id, status, result, error, reason, is_flow })
    }
}

impl Standing {
    /// One with no result.
    pub fn new(id: &str, status: Status, is_flow: bool) -> Self {
        Self { id: id.to_owned(), status, result: Data::Null, error: None, reason: None, is_flow }
    }

    /// That of the run with this machine.
    pub fn of(id: &str, machine: &Machine) -> Self {
        let standing = Self::new(id, machine.status(), machine.spec().is_flow());
        let Some(ending) = machine.ending().cloned() else { return standing };
        let is_blank = standing.is_flow && ending.status == Status::Cancelled;
        Self {
            result: if is_blank { Data::Null } else { ending.result },
            error: ending
                .failure
                .map(|failure| Cause::Coded(*failure))
                .or(ending.error.map(Cause::Text)),
            reason: ending.reason,
            ..standing
        }
    }

    /// The same run, failed by a limit of its host.
    pub fn over_limit(self, message: String) -> Self {
        let (result, error) = match self.is_flow {
            true => (Data::Null, Cause::Coded(Failure::new(FailureCode::LimitExceeded, message))),
            false => (Data::empty(), Cause::Text(message)),
        };
        Self { status: Status::Failed, result, error: Some(error), reason: None, ..self }
    }

    /// Prints it, and says whether that is a pass.
    pub fn conclude(&self) -> Result<ExitCode, ConsoleError> {
        terminal::print_json(self)?;
        Ok(status(self.status.is_success() || self.status == Status::Waiting))
    }
}
