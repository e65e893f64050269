//! Describes how a command ended: the exit code to report, and a sentence about the cause.

use nix::errno::Errno;
use nix::sys::signal::Signal;
use sandstep_policy::{Wording, format_size};
use sandstep_sandbox::Exit;

use super::{egress, limits};
use crate::admit::Admitted;
use crate::edge::exit_code;
use crate::step::{Execution, Interruption, SidecarFailure};

/// How a command ended, as the API reports it.
pub struct Ending {
    pub exit_code: i32,
    /// The name of the signal that killed the command.
    pub signal: Option<String>,
    pub timed_out: bool,
    pub oom_killed: bool,
    /// The only known cause of the end is that the sandbox was lost.
    pub sandbox_was_lost: bool,
    /// The causes that the runner knows of, followed by a quote from the step's output.
    pub explanation: String,
}

/// The direct cause of a command's end.
struct Cause {
    exit_code: i32,
    signal: Option<u8>,
    description: Option<String>,
}

impl Ending {
    pub fn of(execution: &Execution, step: &Admitted) -> Self {
        let cause = direct_cause(execution, step);

        let mut parts = Vec::from_iter(cause.description);
        parts.extend(limits::findings(execution, step));
        parts.extend(egress::refused_hosts(&execution.egress, step));
        let output =
            if execution.stderr.is_empty() { &execution.stdout } else { &execution.stderr };
        let quote = output.text();
        if !quote.is_empty() {
            parts.push(quote);
        }

        let timed_out = matches!(execution.interruption, Some(Interruption::TimedOut));
        let workspace_is_full = matches!(execution.interruption, Some(Interruption::WorkspaceFull));
        Self {
            exit_code: cause.exit_code,
            signal: cause.signal.map(signal_name),
            timed_out,
            oom_killed: execution.was_oom_killed(),
            sandbox_was_lost: execution.exit.is_none() && !timed_out && !workspace_is_full,
            explanation: parts.join("; "),
        }
    }
}

impl Cause {
    fn described(exit_code: i32, description: String) -> Self {
        Self { exit_code, signal: None, description: Some(description) }
    }

    fn signal(signal: u8, description: Option<String>) -> Self {
        Self { exit_code: exit_code::killed_by(signal), signal: Some(signal), description }
    }
}

fn direct_cause(execution: &Execution, step: &Admitted) -> Cause {
    match (&execution.interruption, execution.exit) {
        (Some(Interruption::TimedOut), _) => {
            let description = format!("timed out after {} ms", step.timeout().as_millis());
            Cause::described(exit_code::TIMED_OUT, description)
        }
        (Some(Interruption::WorkspaceFull), _) => {
            Cause::signal(Signal::SIGKILL as u8, Some(workspace_is_full(step)))
        }
        (_, Some(Exit::Code(code))) => {
            Cause { exit_code: code.into(), signal: None, description: None }
        }
        (_, Some(Exit::Signal(signal))) if kill_is_explained_elsewhere(execution) => {
            Cause::signal(signal, None)
        }
        (_, Some(Exit::Signal(signal))) => {
            Cause::signal(signal, Some(format!("killed by {}", signal_name(signal))))
        }
        (_, Some(Exit::NotStarted(errno))) => not_started(Errno::from_raw(errno), step),
        (_, None) => {
            let description = "the container was lost: it was killed, or its backend stopped";
            Cause::described(exit_code::SANDBOX_FAILED, description.to_owned())
        }
    }
}

/// When the kernel or the runner sent the signal, the answer gives their reason instead.
fn kill_is_explained_elsewhere(execution: &Execution) -> bool {
    let runner_sent_it = match &execution.interruption {
        None => false,
        Some(Interruption::Sidecar(
            SidecarFailure::EndedBeforeReady | SidecarFailure::EndedBeforeAnswering,
        )) => false,
        Some(_) => true,
    };
    runner_sent_it || execution.was_oom_killed()
}

pub fn workspace_is_full(step: &Admitted) -> String {
    let limit = format_size(step.policy().limits().workspace_bytes);
    let remedy = match step.policy().wording() {
        Wording::PolicyFile => "limits.workspace_bytes".to_owned(),
        flags => flags.raise_limit("workspace_bytes", "SIZE"),
    };
    format!("the workspace outgrew its limit of {limit} ({remedy})")
}

/// Init has written the detailed reason to the step's stderr, which the explanation goes on to quote.
fn not_started(errno: Errno, step: &Admitted) -> Cause {
    let exit_code =
        if errno == Errno::ENOENT { exit_code::NOT_FOUND } else { exit_code::SANDBOX_FAILED };
    let description = match step.work().command() {
        Some(_) => "sh, which runs the command, could not be started",
        None => "the entrypoint could not be started",
    };
    Cause::described(exit_code, description.to_owned())
}

pub fn signal_name(number: u8) -> String {
    match Signal::try_from(i32::from(number)) {
        Ok(signal) => signal.as_str().to_owned(),
        Err(_) => format!("SIG{number}"),
    }
}
