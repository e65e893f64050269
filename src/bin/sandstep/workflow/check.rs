//! Reading a spec: `sandstep validate` and `sandstep graph`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sandstep_interpreter::{Catalog, Host, Survey, load_catalog};
use sandstep_policy::Policy;
use sandstep_workflow::{Code, Report, Severity, Spec, mermaid};
use serde_json::json;

use crate::failure::{Failure, status};
use crate::target::choose_connection;
use crate::terminal;

#[derive(clap::Args)]
pub struct SpecFile {
    /// The workflow, in JSON
    spec: PathBuf,
    /// The steps, agents, MCP servers, risk classes and rubrics that it may name
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
}

/// A spec file, read and checked.
pub struct Checked {
    pub text: Vec<u8>,
    pub report: Report,
    pub catalog: Catalog,
    pub survey: Survey,
}

pub fn catalog_at(path: Option<&Path>) -> Result<Catalog, Failure> {
    Ok(path.map(load_catalog).transpose()?.unwrap_or_default())
}

/// A path that still leads to the file from another working directory.
pub fn in_full(path: Option<&Path>) -> Result<Option<PathBuf>, Failure> {
    path.map(std::path::absolute).transpose().map_err(Failure::system("resolve a path"))
}

impl SpecFile {
    pub fn catalog_path(&self) -> Option<&Path> {
        self.catalog.as_deref()
    }

    pub fn read(&self) -> Result<Checked, Failure> {
        let catalog = catalog_at(self.catalog_path())?;
        let mut text = Vec::new();
        File::open(&self.spec)
            .and_then(|file| file.take(Spec::MAX_BYTES as u64 + 1).read_to_end(&mut text))
            .map_err(|cause| Failure::UnreadableSpec { path: self.spec.clone(), cause })?;
        let report = Report::new(&text, &catalog);
        let survey = report.spec().map(|spec| Survey::of(spec, &catalog)).unwrap_or_default();
        Ok(Checked { text, report, catalog, survey })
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
    let Checked { mut report, survey, .. } = args.file.read()?;
    // With no catalog, nobody has said which agents and servers there are.
    let mut more = survey.findings.clone();
    more.retain(|found| found.code != Code::UnknownName || args.file.catalog.is_some());
    report.add(more);
    if let Some(file) = &args.policy {
        let policy = Policy::load(file)?;
        let (_, team) =
            policy.connection(&choose_connection(&policy, args.connection.as_deref())?)?;
        report.add(survey.refusals(team));
    }
    let findings = report.findings();
    let passed = findings.iter().all(|found| found.severity == Severity::Warning && !args.strict);
    if args.json {
        let hosts = &survey.hosts;
        terminal::print_json(&json!({"passed": passed, "findings": findings, "hosts": hosts}))?;
    } else {
        let verdict = match findings {
            [] => "No errors and no warnings.\n".into(),
            _ => args.file.findings(&report),
        };
        terminal::print(&(verdict + &host_lines(&survey.hosts)))?;
    }
    if findings.len() == Report::MAX_FINDINGS {
        terminal::note(format_args!("no more than {} findings are listed", Report::MAX_FINDINGS));
    }
    Ok(status(passed))
}

fn host_lines(hosts: &[Host]) -> String {
    let heading = "Called from this machine, outside the sandbox's allowlist and audit log:";
    let lines = hosts.iter().map(|Host { host, kind, name }| format!("  {host}  {kind} {name:?}"));
    let lines = hosts.first().map(|_| heading.to_owned()).into_iter().chain(lines);
    lines.map(|line| terminal::spelt_out(&line) + "\n").collect()
}

#[derive(clap::Args)]
pub struct GraphArgs {
    /// The workflow, in JSON
    spec: PathBuf,
}

pub fn graph(args: GraphArgs) -> Result<ExitCode, Failure> {
    let file = SpecFile { spec: args.spec, catalog: None };
    let report = file.read()?.report;
    let Some(spec) = report.spec() else {
        terminal::echo(&file.findings(&report));
        return Err(file.invalid());
    };
    terminal::print(&mermaid(spec)).map(|()| ExitCode::SUCCESS)
}
