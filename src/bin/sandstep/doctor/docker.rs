//! The `docker` command, as a witness that shares no code with the runner.

use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use super::Trouble;

const PATIENCE: Duration = Duration::from_secs(120);
const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";

/// Runs it against the engine that a runner would use, whichever context is current.
pub async fn run(args: &[&str], stdin: Stdio) -> Result<String, Trouble> {
    let host = std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty());
    let mut command = Command::new("docker");
    command.args(["--host", host.as_deref().unwrap_or(DEFAULT_HOST)]).args(args);
    // In a group of its own, so that Ctrl-C does not cut the clean-up short.
    command.env_remove("DOCKER_CONTEXT").stdin(stdin).process_group(0).kill_on_drop(true);
    let failed = |cause: String| Trouble::Docker { verb: args[0].to_owned(), cause };
    match tokio::time::timeout(PATIENCE, command.output()).await {
        Ok(Ok(output)) if output.status.success() => {
            Ok(String::from_utf8_lossy(&output.stdout).into_owned())
        }
        Ok(Ok(output)) => Err(failed(String::from_utf8_lossy(&output.stderr).trim().to_owned())),
        Ok(Err(cause)) => Err(failed(format!("{cause}; install the docker command"))),
        Err(_) => Err(failed("it did not answer".into())),
    }
}
