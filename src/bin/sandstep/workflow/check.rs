//! Reading a spec: `sandstep validate` and `sandstep graph`.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;

use sandstep_interpreter::{load_catalog, refusals};
use sandstep_policy::Policy;
use sandstep_workflow::{Report, Severity, Spec, mermaid};
use serde_json::json;

use crate::failure::{Failure, status};
use crate::target::choose_connection;
use crate::terminal;

#[derive(clap::Args)]
pub struct SpecFile {
    /// The workflow, in JSON
    spec: PathBuf,
    /// The steps that it may name, besides the built-in ones
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
}

impl SpecFile {
    /// Its text, and what is wrong with it.
    pub fn read(&self) -> Result<(Vec<u8>, Report), Failure> {
        let catalog = self.catalog.as_deref().map(load_catalog).transpose()?.unwrap_or_default();
        let mut text = Vec::new();
        File::open(&self.spec)
            .and_then(|file| file.take(Spec::MAX_BYTES as u64 + 1).read_to_end(&mut text))
            .map_err(|cause| Failure::UnreadableSpec { path: self.spec.clone(), cause })?;
        let report = Report::new(&text, &catalog);
        Ok((text, report))
    }

    /// A line for each finding.
    pub fn findings(&self, report: &Report) -> String {
        let lines =
            report.findings().iter().map(|finding| format!("{}:{finding}", self.spec.display()));
        lines.map(|line| terminal::spelt_out(&line) + "\n").collect()
    }

    pub fn invalid(&self) -> Failure {
        Failure::InvalidSpec(self.spec.clone())
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 it may run, 1 an error (or a warning, with --strict), 2 unreadable."
)]
pub struct ValidateArgs {
    #[command(flatten)]
    file: SpecFile,
    /// Also report the images, egress, secrets and memory that this policy would refuse
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The connection that it would run on [default: the only one in --policy]
    #[arg(long, value_name = "NAME", requires = "policy")]
    connection: Option<String>,
    /// Fail on a warning too
    #[arg(long)]
    strict: bool,
    /// Print JSON, in place of lines
    #[arg(long)]
    json: bool,
}

pub fn validate(args: ValidateArgs) -> Result<ExitCode, Failure> {
    let (_, mut report) = args.file.read()?;
    if let Some(file) = &args.policy {
        let policy = Policy::load(file)?;
        let (_, team) =
            policy.connection(&choose_connection(&policy, args.connection.as_deref())?)?;
        report.add(report.spec().map(|spec| refusals(spec, team)).unwrap_or_default());
    }
    let findings = report.findings();
    let passed = findings.iter().all(|found| found.severity == Severity::Warning && !args.strict);
    match findings {
        _ if args.json => terminal::print_json(&json!({"passed": passed, "findings": findings})),
        [] => terminal::print("No errors and no warnings.\n"),
        _ => terminal::print(&args.file.findings(&report)),
    }?;
    if findings.len() == Report::MAX_FINDINGS {
        terminal::note(format_args!("no more than {} findings are listed", Report::MAX_FINDINGS));
    }
    Ok(status(passed))
}

#[derive(clap::Args)]
pub struct GraphArgs {
    /// The workflow, in JSON
    spec: PathBuf,
}

pub fn graph(args: GraphArgs) -> Result<ExitCode, Failure> {
    let file = SpecFile { spec: args.spec, catalog: None };
    let (_, report) = file.read()?;
    let Some(spec) = report.spec() else {
        terminal::echo(&file.findings(&report));
        return Err(file.invalid());
    };
    terminal::print(&mermaid(spec)).map(|()| ExitCode::SUCCESS)
}
