//! The tool that runs a command.

use sandstep_protocol::{ExecRequest, SessionCommand};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::text::abridged;
use crate::tool::{Context, Tool, ToolError};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// A script for `sh -c`.
    command: String,
    /// Where it starts. The repository's root by default.
    cwd: Option<String>,
    /// After this many seconds, the command and its children are killed. 600 unless the operator chose.
    timeout_seconds: Option<u64>,
}

impl Tool for Run {
    const NAME: &str = "run";
    const DESCRIPTION: &str = "Run a shell command in the sandbox, and get its exit code and output. Each \
        call has a new shell, so `cd` and `export` do not last. To leave a server running, start it as \
        `server >/tmp/server.log 2>&1 &`.";
    const IS_READ_ONLY: bool = false;

    async fn call(&self, context: Context<'_>) -> Result<String, ToolError> {
        let request = ExecRequest {
            command: Some(self.command.clone()),
            cwd: self.cwd.clone(),
            timeout_ms: self.timeout_seconds.map(|seconds| seconds.saturating_mul(1000)),
            ..ExecRequest::default()
        };
        let command = context.session.exec(&request, None).await?;
        let report = describe(&command);
        if command.exit_code == Some(0) { Ok(report) } else { Err(ToolError::Failed(report)) }
    }
}

fn describe(command: &SessionCommand) -> String {
    let mut lines = vec![format!("exit code {}", command.exit_code.unwrap_or_default())];
    if command.timed_out {
        lines.push("It was killed at its time limit.".to_owned());
    }
    if command.oom_killed {
        lines.push("A process was killed at the sandbox's memory limit.".to_owned());
    }
    let refused = command.refused.iter().map(|it| format!("{} ({})", it.host, it.reason));
    let refused = refused.collect::<Vec<_>>().join(", ");
    if !refused.is_empty() {
        lines.push(format!("The network policy refused: {}", abridged(&refused)));
    }
    for (name, output) in [("stdout", &command.stdout), ("stderr", &command.stderr)] {
        if !output.is_empty() {
            lines.push(format!("{name}:\n{}", abridged(output)));
        }
    }
    lines.join("\n")
}
