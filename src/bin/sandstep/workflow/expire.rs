//! `sandstep expire`.

use std::path::PathBuf;
use std::process::ExitCode;

use sandstep_policy::quote;
use sandstep_workflow_cli::spec_file::catalog_at;

use crate::failure::{Failure, status};
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that has resources.yaml
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let (catalog, mut passed) = (catalog_at(None, Some(&args.folder))?, true);
    for (name, deleted) in catalog.folder.expire() {
        passed &= deleted.is_ok();
        match deleted {
            Ok(count) => terminal::print(&format!("{}: {count} deleted\n", quote(name)))?,
            Err(error) => terminal::note(format_args!("resource {:?}: {error}", quote(name))),
        }
    }
    Ok(status(passed))
}
