//! Runs the `docker` command. It shares no code with the runner, so its view is an independent check.

use std::process::Stdio;
use std::time::Duration;

use sandstep_policy::quote;
use tokio::process::Command;

use super::DoctorError;

const PATIENCE: Duration = Duration::from_secs(120);

/// Runs it. It chooses the engine by the same variables and context as a runner does.
pub async fn run(args: &[&str], stdin: Stdio) -> Result<String, DoctorError> {
    let mut command = Command::new("docker");
    // In a group of its own, so that Ctrl-C does not cut the clean-up short.
    command.args(args).stdin(stdin).process_group(0).kill_on_drop(true);
    let failed = |cause: String| DoctorError::Docker { verb: args[0].to_owned(), cause };
    match tokio::time::timeout(PATIENCE, command.output()).await {
        Ok(Ok(output)) if output.status.success() => {
            Ok(String::from_utf8_lossy(&output.stdout).into_owned())
        }
        Ok(Ok(output)) => {
            Err(failed(quote(String::from_utf8_lossy(&output.stderr).trim()).to_string()))
        }
        Ok(Err(cause)) => Err(failed(format!("{cause}; install the docker command"))),
        Err(_) => Err(failed("it did not answer".into())),
    }
}
