//! `sandstep policy check`.

use std::process::ExitCode;

use sandstep_policy::review::{self, Risk, RiskCode};
use sandstep_policy::{Policy, Problem};
use serde::Serialize;
use serde::de::value::Error;
use serde::de::{Deserialize, IntoDeserializer};

use super::File;
use crate::failure::{Failure, status};
use crate::table::{table, wire_name};
use crate::terminal;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 usable, 1 an error (or a risk, with --strict), 2 unreadable."
)]
pub struct Args {
    #[command(flatten)]
    file: File,
    /// Fail on a risk too
    #[arg(long)]
    strict: bool,
    /// Do not report risks with this code [repeatable]
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = code)]
    accept: Vec<RiskCode>,
    /// Do not look at secret, token and key files, as on a machine that does not have them
    #[arg(long)]
    no_files: bool,
    /// Print JSON, in place of a table
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report {
    passed: bool,
    /// Reading stops at the first.
    errors: Vec<Fault>,
    risks: Vec<Risk>,
}

#[derive(Serialize)]
struct Fault {
    line: Option<usize>,
    message: String,
}

fn code(text: &str) -> Result<RiskCode, Error> {
    RiskCode::deserialize(text.trim().to_ascii_uppercase().replace('-', "_").into_deserializer())
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let mut report = Report::default();
    match Policy::load(args.file.path()?) {
        Err(error) if matches!(error.problem(), Problem::Read(_)) => {
            return Err(error.into());
        }
        Err(error) => {
            report.errors.push(Fault { line: error.line(), message: error.problem().to_string() });
        }
        Ok(policy) => {
            report.risks = review::risks(&policy);
            if !args.no_files {
                report.risks.extend(review::file_risks(&policy));
                report.risks.extend(sandstep_proxy_and_ca::content_risks(&policy));
                report.risks.extend(sandstep_cosign::key_risks(&policy));
                report.risks.extend(super::approvers::risks(&policy));
            }
            report.risks.retain(|risk| !args.accept.contains(&risk.code));
            report.passed = !args.strict || report.risks.is_empty();
        }
    }
    if args.json { terminal::print_json(&report) } else { terminal::print(&report.table()) }?;
    Ok(status(report.passed))
}

impl Report {
    fn table(&self) -> String {
        if self.errors.is_empty() && self.risks.is_empty() {
            return "No errors and no risks.\n".into();
        }
        let errors = self.errors.iter().map(|Fault { line, message }| {
            let place = line.map_or("file".into(), |line| format!("line {line}"));
            ["ERROR".into(), place, message.clone()]
        });
        let risks = self.risks.iter();
        let risks = risks.map(|r| [wire_name(r.code), r.scope.to_string(), r.message.clone()]);
        let head = ["CODE", "WHERE", "WHAT"].map(String::from);
        table([head].into_iter().chain(errors).chain(risks))
    }
}
