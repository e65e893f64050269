//! Where a run stands: what `run`, `signal`, `answer` and `cancel` print.

use std::process::ExitCode;

use sandstep_workflow::{Data, Machine, Status};
use serde::{Deserialize, Serialize};

use crate::{ConsoleError, status, terminal};

/// A run's status, and its result once it has one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    /// The run.
    pub id: String,
    /// Where it stands.
    pub status: Status,
    /// Null until the run has ended.
    pub result: Data,
    /// The failure that ended it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Standing {
    /// That of the run with this machine.
    pub fn of(id: &str, machine: &Machine) -> Self {
        let ending = machine.ending();
        Self {
            id: id.to_owned(),
            status: machine.status(),
            result: ending.map(|ending| ending.result.clone()).unwrap_or_default(),
            error: ending.and_then(|ending| ending.error.clone()),
        }
    }

    /// Prints it, and says whether that is a pass.
    pub fn conclude(&self) -> Result<ExitCode, ConsoleError> {
        terminal::print_json(self)?;
        Ok(status(matches!(self.status, Status::Success | Status::Waiting)))
    }
}
