//! `sandstep expire`.

use std::path::PathBuf;
use std::process::ExitCode;

use sandstep_policy::quote;
use sandstep_workflow_cli::spec_file::load_catalog_and_services;

use crate::failure::{Failure, status};
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that has resources.yaml
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let catalog = load_catalog_and_services(None, Some(&args.folder))?;
    let mut passed = true;
    for (name, deleted) in catalog.folder.expire() {
        passed &= deleted.is_ok();
        match deleted {
            Ok(count) => terminal::print(&format!("{}: {count} deleted\n", quote(name)))?,
            Err(error) => terminal::note(format_args!("resource {:?}: {error}", quote(name))),
        }
    }
    Ok(status(passed))
}
