//! What the `retry` command checks and says before it takes a run up again.

use sandstep_policy::quote_list;
use sandstep_workflow::Rerun;

use crate::{CliError, terminal};

// A doc comment here would become the command's description.
#[expect(missing_docs)]
#[derive(clap::Args)]
pub struct RetryArgs {
    /// Call an MCP tool again, although the call that failed may have written something
    #[arg(long)]
    repeat_writes: bool,
}

impl RetryArgs {
    /// Refuses a retry that could write something twice, unless the user has allowed that.
    pub fn admit(&self, reruns: &[Rerun]) -> Result<(), CliError> {
        let writers = reruns.iter().filter(|rerun| rerun.may_have_written);
        let writers = Vec::from_iter(writers.map(|rerun| rerun.name.clone()));
        if writers.is_empty() || self.repeat_writes {
            return Ok(());
        }
        Err(CliError::MayHaveWritten(writers))
    }
}

/// Says which steps are done again.
pub fn announce(reruns: &[Rerun]) {
    let names = Vec::from_iter(reruns.iter().map(|rerun| rerun.name.clone()));
    terminal::note(format_args!("going on from {}", quote_list(&names)));
}
