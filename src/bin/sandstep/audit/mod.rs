//! `sandstep audit`.

mod misses;
mod rows;
mod signatures;
pub mod source;
mod sums;
mod verify;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use sandstep_audit::{
    ChainSummary, Filter, Grouping, ImageQuery, Kind, Line, Reader, Search, Totals, WithoutRepeats,
};
use sandstep_policy::EgressEntry;

use crate::failure::{Failure, status};
use crate::{terminal, values};
use misses::EmptySearchExplainer;
use source::{Period, Source};

const EVENTS: &[&str] = &[
    "policy",
    "policyRefused",
    "refused",
    "started",
    "host",
    "request",
    "revoked",
    "ended",
    "recovered",
    "signature",
    "cacheCleared",
    "push",
    "patchRemoved",
    "command",
    "input",
    "write",
    "commit",
];

#[derive(clap::Args)]
pub struct Args {
    /// Print the matching lines as they are written, in place of a table
    #[arg(long)]
    json: bool,
    /// Print totals of the matching jobs, in place of entries
    #[arg(long, value_name = "WHAT", value_parser = values::choice::<Grouping>(&["team", "image", "host"]))]
    sum_by: Option<Grouping>,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    period: Period,
    #[command(flatten)]
    verify: verify::Args,
    #[command(flatten)]
    signatures: signatures::Args,
}

#[derive(clap::Args)]
#[group(id = "filters")]
#[command(next_help_heading = "Filters, all of which must match")]
struct Filters {
    /// Jobs that reached or were refused HOST, *.HOST or a range, each with an optional :PORT
    #[arg(long)]
    host: Option<EgressEntry>,
    /// An image's name, id or digest
    #[arg(long)]
    image: Option<ImageQuery>,
    /// A team
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
    /// A connection
    #[arg(long, value_name = "NAME")]
    connection: Option<String>,
    /// The caller's uid
    #[arg(long, value_name = "N")]
    uid: Option<u32>,
    /// A job; the first digits of its id are enough
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// The job that pushed this commit; its first digits are enough
    #[arg(long, value_name = "SHA", value_parser = values::hexadecimal(4..=64))]
    commit: Option<String>,
    /// A kind of event
    #[arg(long, value_parser = values::choice::<Kind>(EVENTS))]
    event: Option<Kind>,
    /// Only refusals: of a step, an image, a host, a request, a push or a policy; and revocations
    #[arg(long, alias = "refusals")]
    refused: bool,
    /// Only jobs that reached a host
    #[arg(long)]
    reached: bool,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let reader = args.source.open()?;
    if args.verify.is_wanted() || args.signatures.is_wanted() {
        return args.verify.run(reader, args.signatures.into_checker()?, args.json);
    }
    let Filters { host, image, team, connection, uid, job, commit, event, refused, reached } =
        args.filters;
    let Period { since, until } = args.period;
    let filter = Filter {
        host,
        image,
        team,
        connection,
        uid,
        job,
        commit,
        event,
        refused,
        reached,
        since,
        until,
    };
    match args.sum_by {
        Some(grouping) => sum_up(reader, &filter, grouping, args.json),
        None => list(reader, &filter, args.json),
    }
}

fn list(reader: Reader, filter: &Filter, json: bool) -> Result<ExitCode, Failure> {
    let on_terminal = io::stdout().is_terminal();
    let written = |line: &Line| {
        let text = String::from_utf8_lossy(&line.text);
        (if on_terminal { terminal::escape_all(&text) } else { text.into_owned() }) + "\n"
    };
    if !json {
        terminal::print(&rows::head())?;
    }
    let print = |lines: Vec<Line>| -> Result<(), Failure> {
        for line in &lines {
            terminal::print(&if json { written(line) } else { rows::row(&line.entry, filter) })?;
        }
        Ok(())
    };
    // A signature for each minute would bury the other rows. JSON keeps them, so that it verifies.
    let hides_signatures = !json && filter.event.is_none();
    let mut listing = WithoutRepeats::new(filter);
    let status = search(reader, filter, |line, is_wanted| {
        let is_hidden = hides_signatures && line.entry.event.event == Kind::Signature;
        print(listing.add(line, is_wanted && !is_hidden))
    })?;
    print(listing.finish())?;
    Ok(status)
}

fn sum_up(
    reader: Reader,
    filter: &Filter,
    grouping: Grouping,
    json: bool,
) -> Result<ExitCode, Failure> {
    let mut totals = Totals::new(grouping, filter.clone());
    let status = search(reader, filter, |line, is_wanted| {
        totals.add(&line.entry, is_wanted);
        Ok(())
    })?;
    let totals = totals.finish();
    if json {
        terminal::print_json(&totals)?;
    } else {
        terminal::print(&sums::table_of(grouping, &totals))?;
    }
    Ok(status)
}

/// Hands over each entry with whether it matches, and then explains an empty or partial result.
fn search(
    mut reader: Reader,
    filter: &Filter,
    mut take: impl FnMut(&Line, bool) -> Result<(), Failure>,
) -> Result<ExitCode, Failure> {
    let mut search = Search::new(filter.clone());
    let mut extent = ChainSummary::default();
    let mut misses = EmptySearchExplainer::new(filter);
    let faults = source::read(&mut reader, &mut extent, |line| {
        let is_wanted = search.matches(&line.entry);
        misses.add(&line.entry, is_wanted);
        take(line, is_wanted)
    })?;
    for reason in misses.reasons(&extent) {
        terminal::note(reason);
    }
    // No match in a part of the log must not pass for no match in all of it.
    if faults == 0 {
        for gap in extent.gaps() {
            terminal::note(gap);
        }
    }
    Ok(status(faults == 0))
}
