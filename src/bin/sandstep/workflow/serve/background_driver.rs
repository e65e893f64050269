//! Takes a parked run on until it ends or waits again, with a `sandstep resume --detach` of its own.
//!
//! Each run has its own process, so one that crashes or runs out of memory takes no other with it.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sandstep_interpreter::RunId;
use sandstep_workflow_cli::notify_flags::URL_VARIABLE;
use tokio::process::Command;

use crate::failure::Failure;
use crate::interrupt::Interrupts;
use crate::terminal;

#[derive(Clone)]
pub struct BackgroundDriver {
    program: PathBuf,
    directory: PathBuf,
    interrupts: Interrupts,
}

impl BackgroundDriver {
    pub fn new(directory: &Path, interrupts: Interrupts) -> Result<Self, Failure> {
        // Now, since a program that an upgrade has replaced has no path any more.
        let program = std::env::current_exe().map_err(Failure::system("find this program"))?;
        Ok(Self { program, directory: directory.to_owned(), interrupts })
    }

    /// Says whether `resume` exited with status 0.
    pub async fn drive(self, id: RunId) -> bool {
        terminal::note(format_args!("run {id}: resuming"));
        let ended = self.resume(&id).await;
        match &ended {
            Ok(status) => terminal::note(format_args!("run {id}: resume ended with {status}")),
            Err(cause) => terminal::note(format_args!("run {id}: cannot run resume: {cause}")),
        }
        ended.is_ok_and(|status| status.success())
    }

    async fn resume(&self, id: &RunId) -> io::Result<ExitStatus> {
        let mut child = Command::new(&self.program)
            .args(["resume", "--detach", "--quiet", "--in-background", "--run-dir"])
            .arg(&self.directory)
            .args(["--", id.as_str()])
            // A flow's services can send any variable to any host.
            .env_remove(URL_VARIABLE)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            // Ctrl-C would cancel the run, where SIGTERM only parks it.
            .process_group(0)
            .spawn()?;
        tokio::select! {
            status = child.wait() => return status,
            () = self.interrupts.reached(1) => {}
        }
        if let Some(pid) = child.id() {
            kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM)?;
        }
        child.wait().await
    }
}
