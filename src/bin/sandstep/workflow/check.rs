//! `sandstep validate`.

use std::path::PathBuf;
use std::process::ExitCode;

use sandstep_interpreter::{Host, PushDestination};
use sandstep_policy::{Branch, Policy, quote, quote_both_ends};
use sandstep_workflow::{Report, Severity};
use sandstep_workflow_cli::run_options::RunOptions;
use sandstep_workflow_cli::spec_file::{Checked, SpecFile};
use serde_json::json;

use crate::failure::{Failure, status};
use crate::target::choose_connection;
use crate::terminal;

/// Room for the longest name that DNS allows, with a port.
const HOST_CHARS: usize = 260;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 it may run, 1 an error (or a warning, with --strict), 2 unreadable."
)]
pub struct ValidateArgs {
    #[command(flatten)]
    file: SpecFile,
    /// Also report the images, egress, secrets, credentials, limits and pushes that this policy would refuse
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The connection that it would run on [default: the only one in --policy]
    #[arg(long, value_name = "NAME", requires = "policy")]
    connection: Option<String>,
    /// The git branch that the run would have [default: auto/ and a run's id]
    #[arg(long, value_parser = Branch::parse, requires = "policy")]
    branch: Option<Branch>,
    /// Fail on a warning too
    #[arg(long)]
    strict: bool,
    /// Print JSON, in place of lines
    #[arg(long)]
    json: bool,
}

pub fn validate(args: ValidateArgs) -> Result<ExitCode, Failure> {
    let Checked { mut report, catalog, survey, .. } = args.file.read()?;
    report.add(args.file.warnings(&survey));
    if let Some(file) = &args.policy {
        let policy = Policy::load(file)?;
        let (connection, team) =
            policy.connection(&choose_connection(&policy, args.connection.as_deref())?)?;
        report.add(survey.refusals(team));
        let usual_branch = RunOptions::default_branch(None, "RUN_ID");
        let run_branch = args.branch.as_ref().map_or(&*usual_branch, Branch::as_str);
        let destination = PushDestination { connection, team, run_branch };
        let pushes = report.spec().map(|spec| destination.refusals(spec, &catalog));
        report.add(pushes.unwrap_or_default());
    }
    let findings = report.findings();
    let passed = findings.iter().all(|found| found.severity == Severity::Warning && !args.strict);
    if args.json {
        let hosts = &survey.hosts;
        let notes = report.notes();
        terminal::print_json(
            &json!({"passed": passed, "findings": findings, "notes": notes, "hosts": hosts}),
        )?;
    } else {
        let verdict = match findings {
            [] => "No errors and no warnings.\n".into(),
            _ => args.file.findings(&report),
        };
        terminal::print(
            &(verdict + &args.file.lines(report.notes().iter()) + &host_lines(&survey.hosts)),
        )?;
    }
    if findings.len() == Report::MAX_FINDINGS {
        terminal::note(format_args!("no more than {} findings are listed", Report::MAX_FINDINGS));
    }
    Ok(status(passed))
}

fn host_lines(hosts: &[Host]) -> String {
    let (forwarded, direct): (Vec<_>, Vec<_>) =
        hosts.iter().partition(|host| host.credential.is_some());
    let mut lines = Vec::new();
    for (heading, hosts) in [
        ("Called from this machine, outside the sandbox's allowlist and audit log:", direct),
        ("Called through the runner, under the team's rules:", forwarded),
    ] {
        if !hosts.is_empty() {
            lines.push(heading.to_owned());
        }
        for Host { host, kind, name, credential } in hosts {
            let key = credential.as_ref().map(|name| format!(", with credential {}", quote(name)));
            let host = quote_both_ends(host, HOST_CHARS);
            lines.push(format!("  {host}  {kind} {:?}{}", quote(name), key.unwrap_or_default()));
        }
    }
    lines.iter().map(|line| terminal::escape_all(line) + "\n").collect()
}
