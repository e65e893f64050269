//! A run with `--stub`. It ends as it starts, so it needs neither a runner nor a driver.

use std::process::ExitCode;

use sandstep_interpreter::{Observer, Run, RunId, Store};
use sandstep_workflow::Start;
use sandstep_workflow_cli::progress::Progress;

use super::session;
use crate::failure::Failure;
use crate::terminal;

pub fn start(
    store: Store,
    id: RunId,
    source: &[u8],
    start: Start,
    quiet: bool,
) -> Result<ExitCode, Failure> {
    // It has no setup. So a release that knows no stubs refuses to resume it, and does no real work.
    let run = Run::create(store, id, source, start, &())?;
    conclude(&run, 0, quiet)
}

/// Shows the steps after the first `shown`, and then how the run ended.
pub fn conclude(run: &Run, shown: usize, quiet: bool) -> Result<ExitCode, Failure> {
    if !quiet {
        terminal::note(format_args!("run {}, with stubs", run.id()));
        let progress = Progress::new(quiet, String::new());
        for entry in run.store().steps(run.id())?.iter().skip(shown) {
            progress.step(&entry.step);
        }
    }
    session::conclude(run)
}
