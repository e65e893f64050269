//! `sandstep signal`.

use std::process::ExitCode;

use sandstep_protocol::Json;
use sandstep_workflow::Event;

use super::run_dir::RunDir;
use super::session;
use crate::failure::Failure;
use crate::values;

#[derive(clap::Args)]
pub struct Args {
    /// The run's id, or its first digits
    id: String,
    /// The name that a signal node waits for
    name: String,
    /// The payload: JSON, @FILE, or @- for stdin [default: null]
    #[arg(long, value_name = "JSON", value_parser = values::json)]
    input: Option<Json>,
    #[command(flatten)]
    runs: RunDir,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let payload = values::data(args.input.as_ref())?.unwrap_or_default();
    let mut run = args.runs.load(&args.id)?;
    run.advance(vec![Event::Signal(args.name, payload)])?;
    session::acknowledge(&run, &args.runs)
}
