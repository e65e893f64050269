//! How a step ended. Exit codes can be faked, so the cause comes from the runner's own clock and
//! from the cgroup.

use nix::errno::Errno;
use nix::sys::signal::Signal;
use sandstep_policy::{Wording, format_size};
use sandstep_protocol::{Egress, ErrorCode};
use sandstep_sandbox::{End, Exit};

use super::execute::{Ran, Stop};
use super::{egress_remedies, remedies};
use crate::admit::Admitted;

const TIMED_OUT: i32 = 124;
/// The exit code of a step whose container could not be had, or was lost.
pub const NO_SANDBOX: i32 = 125;
const NOT_FOUND: i32 = 127;
/// How many refused hosts a summary names.
const NAMED_HOSTS: usize = 5;

pub struct Verdict {
    pub exit_code: i32,
    pub signal: Option<String>,
    pub timed_out: bool,
    pub oom_killed: bool,
    /// What a container step throws if it has failed.
    pub code: ErrorCode,
    /// The causes that the runner knows of, then the step's own words.
    pub explanation: String,
}

impl Verdict {
    pub fn of(ran: &Ran, step: &Admitted) -> Self {
        let counters = &ran.finished.counters;
        let timed_out = matches!(ran.stop, Some(Stop::Timeout));
        let oom_killed = counters.oom_kills.is_some_and(|kills| kills > 0);
        let mut signal = None;
        let (exit_code, mut code, cause) = match ran.finished.end {
            _ if timed_out => {
                let cause = format!("timed out after {} ms", step.timeout().as_millis());
                (TIMED_OUT, ErrorCode::StepTimedOut, Some(cause))
            }
            _ if matches!(ran.stop, Some(Stop::WorkspaceFull)) => {
                let limit = format_size(step.policy().limits().workspace_bytes);
                let remedy = match step.policy().wording() {
                    Wording::PolicyFile => "limits.workspace_bytes".to_owned(),
                    flags => flags.raise_limit("workspace_bytes", "SIZE"),
                };
                let cause = format!("the workspace outgrew its limit of {limit} ({remedy})");
                signal = Some(Signal::SIGKILL.as_str().to_owned());
                (128 + Signal::SIGKILL as i32, ErrorCode::WorkspaceFull, Some(cause))
            }
            End::Exited(Exit::Code(code)) => (code.into(), ErrorCode::StepFailed, None),
            End::Exited(Exit::Signal(number)) => {
                signal = Some(signal_name(number));
                // When the runner did the killing, it has a better reason to give.
                let told = oom_killed || matches!(ran.stop, Some(Stop::Status(_) | Stop::Error(_)));
                let cause = (!told).then(|| format!("killed by {}", signal_name(number)));
                (128 + i32::from(number), ErrorCode::StepFailed, cause)
            }
            End::Exited(Exit::NotStarted(errno)) => not_started(Errno::from_raw(errno), step),
            End::Lost => {
                let cause = "the container was lost: it was killed, or Docker stopped".to_owned();
                (NO_SANDBOX, ErrorCode::SandboxFailed, Some(cause))
            }
        };
        if oom_killed && !timed_out {
            code = ErrorCode::OutOfMemory;
        }
        let causes = (cause.into_iter())
            .chain(remedies::of(ran, step))
            .chain(refused_hosts(&ran.egress, step))
            .chain(Some(ran.quote.clone()).filter(|quote| !quote.is_empty()));
        let explanation = causes.collect::<Vec<_>>().join("; ");
        Self { exit_code, signal, timed_out, oom_killed, code, explanation }
    }
}

/// Init has written the reason to the step's stderr, which the explanation goes on to quote.
fn not_started(errno: Errno, step: &Admitted) -> (i32, ErrorCode, Option<String>) {
    let exit_code = if errno == Errno::ENOENT { NOT_FOUND } else { NO_SANDBOX };
    let cause = match step.work().command() {
        Some(_) => "sh, which runs the command, could not be started",
        None => "the entrypoint could not be started",
    };
    (exit_code, ErrorCode::StepFailed, Some(cause.to_owned()))
}

fn signal_name(number: u8) -> String {
    let known = Signal::try_from(i32::from(number));
    known.map_or_else(|_| format!("SIG{number}"), |signal| signal.as_str().to_owned())
}

/// The first few refusals, and then what to do about them.
fn refused_hosts(egress: &Egress, step: &Admitted) -> Option<String> {
    let (named, others) = egress.refused.split_at(egress.refused.len().min(NAMED_HOSTS));
    let rules = step.egress().filter(|_| !named.is_empty())?;
    let hosts = named.iter().map(|refused| match refused.port {
        Some(port) => format!("{} port {port} ({})", refused.host, refused.reason),
        None => format!("{} ({})", refused.host, refused.reason),
    });
    let mut hosts = hosts.collect::<Vec<_>>().join(", ");
    if !others.is_empty() {
        hosts += &format!(" and {} more", others.len());
    }
    let remedies = egress_remedies::of(named, others, rules, step.policy().wording());
    Some(format!("egress was refused to {hosts}; {}", remedies.join("; ")))
}
