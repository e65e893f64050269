//! The `graph` command, but for finding a run.

use std::path::PathBuf;

use sandstep_workflow::{Trace, mermaid, mermaid_with_path};

use crate::spec_file::SpecFile;
use crate::{CliError, terminal};

// A doc comment here would become the command's description.
#[expect(missing_docs)]
#[derive(clap::Args)]
pub struct GraphArgs {
    /// The workflow: JSON, or a flow in a .yaml file [default: the one that --run began with]
    #[arg(required_unless_present = "run")]
    spec: Option<PathBuf>,
    /// The folder of a flow's services.yaml [default: the flow's, or the one above]
    #[arg(long, value_name = "DIR", requires = "spec")]
    services: Option<PathBuf>,
    /// Mark the path that this run took
    #[arg(long, value_name = "ID")]
    pub run: Option<String>,
}

impl GraphArgs {
    /// Prints the chart. `trace` is that of the run that `--run` names.
    pub fn print(&self, trace: Option<&Trace>) -> Result<(), CliError> {
        let of_run = trace.and_then(|trace| trace.spec.clone());
        let spec = match (&self.spec, of_run) {
            (Some(path), of_run) => {
                let services = self.services.clone();
                let file = SpecFile { spec: path.clone(), catalog: None, services };
                let report = file.read()?.report;
                let Some(spec) = report.spec() else {
                    terminal::echo(&file.findings(&report));
                    return Err(file.invalid());
                };
                if of_run.is_some_and(|of_run| mermaid(&of_run) != mermaid(spec)) {
                    return Err(CliError::Usage(
                        "the run began with another graph than this file has; leave the file out",
                    ));
                }
                spec.clone()
            }
            (None, of_run) => of_run.ok_or(CliError::Usage("name a workflow, or give --run"))?,
        };
        terminal::print(&trace.map_or_else(|| mermaid(&spec), |it| mermaid_with_path(&spec, it)))
    }
}
