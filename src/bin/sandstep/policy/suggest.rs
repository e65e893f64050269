//! `sandstep policy suggest`.

use std::path::PathBuf;
use std::process::ExitCode;

use sandstep_audit::{ChainSummary, Filter, UsageReader};
use sandstep_policy::Policy;

use crate::audit::source::{self, Period, Source};
use crate::failure::Failure;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The present policy, to keep its private_ranges and name its entries that nothing used
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Only for this team
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
    /// Also cover the hosts, images and requests that were refused for not being listed
    #[arg(long)]
    include_refused: bool,
    /// Print JSON, in place of TOML
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    period: Period,
    #[command(flatten)]
    source: Source,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let present = args.policy.as_deref().map(Policy::load).transpose()?;
    let Period { since, until } = args.period;
    let filter = Filter { team: args.team, since, until, ..Filter::default() };
    let mut usage = UsageReader::new(args.include_refused);
    let mut extent = ChainSummary::default();
    let faults = source::read(&mut args.source.open()?, &mut extent, |line| {
        if filter.matches(&line.entry) {
            usage.add(&line.entry.event);
        }
        Ok(())
    })?;
    if faults > 0 {
        return Err(Failure::BrokenLog);
    }
    extent.gaps().for_each(terminal::note);
    let suggestion = usage.finish().suggest(present.as_ref());
    if suggestion.teams.is_empty() {
        terminal::note("no step that matches was recorded, so there is nothing to suggest");
    }
    if suggestion.left_out > 0 {
        terminal::note(format_args!(
            "{} records were left out: refused non-public addresses, invalid names, or too many",
            suggestion.left_out
        ));
    }
    if args.json {
        terminal::print_json(&suggestion)?;
    } else {
        terminal::print(&suggestion.to_string())?;
    }
    Ok(ExitCode::SUCCESS)
}
