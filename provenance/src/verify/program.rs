//! Runs `git` or `ssh-keygen`, and reads a bounded amount of what it prints.

use std::io::{self, Read, Seek, Write};
use std::process::{Command, Stdio};

use super::error::VerifyError;

/// This bounds the size of a commit.
const MAX_OUTPUT_BYTES: u64 = 16 << 20;
const MAX_COMPLAINT_BYTES: u64 = 4 << 10;

/// Its output if the program succeeded, and otherwise what it printed on stderr.
pub(super) type Outcome = Result<Vec<u8>, String>;

pub(super) fn run(
    program: &'static str,
    input: &[u8],
    configure: impl FnOnce(&mut Command) -> &mut Command,
) -> Result<Outcome, VerifyError> {
    let mut command = Command::new(program);
    run_command(configure(&mut command), input)
        .map_err(|cause| VerifyError::Program { program, cause })
}

/// Stdin and stderr are files, so that the one pipe cannot wait for another.
fn run_command(command: &mut Command, input: &[u8]) -> io::Result<Outcome> {
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(input)?;
    stdin.rewind()?;
    let mut stderr = tempfile::tempfile()?;
    let mut child =
        command.stdin(stdin).stderr(stderr.try_clone()?).stdout(Stdio::piped()).spawn()?;

    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        stdout.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut output)?;
    }
    let status = child.wait()?;
    if output.len() as u64 > MAX_OUTPUT_BYTES {
        return Ok(Err(format!("it is over {} MiB", MAX_OUTPUT_BYTES >> 20)));
    }
    if status.success() {
        return Ok(Ok(output));
    }
    let mut complaint = Vec::new();
    stderr.rewind()?;
    stderr.take(MAX_COMPLAINT_BYTES).read_to_end(&mut complaint)?;
    Ok(Err(String::from_utf8_lossy(&complaint).trim().to_owned()))
}
