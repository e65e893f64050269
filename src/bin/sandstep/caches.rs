//! `sandstep caches`.

use std::collections::BTreeSet;
use std::process::ExitCode;

use sandstep_policy::CacheName;
use sandstep_protocol::{CacheCopy, CacheQuery};

use crate::failure::Failure;
use crate::records::{Records, RecordsTarget};
use crate::table::{names, table};
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// Only the caches of this name
    #[arg(value_parser = CacheName::parse)]
    name: Option<CacheName>,
    /// Only the caches of this connection
    #[arg(long, value_name = "NAME")]
    connection: Option<String>,
    /// Remove them, and list what was removed
    #[arg(long)]
    clear: bool,
    /// Print JSON, in place of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: RecordsTarget,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    let outcome = args.target.with(async |records| args.ask(records).await).await;
    outcome.or_else(|failure| if args.json { Err(failure) } else { Ok(failure.report_plain()) })
}

impl Args {
    async fn ask(&self, records: &Records) -> Result<(), Failure> {
        let name = self.name.as_ref().map(CacheName::to_string);
        let query = CacheQuery { connection: self.connection.clone(), name };
        let list = if self.clear {
            records.clear_caches(&query).await?
        } else {
            records.caches(&query).await?
        };
        if self.clear {
            terminal::note(format_args!("copies removed: {}", list.caches.len()));
        }
        if list.caches.is_empty() {
            terminal::note(why_none(records, query).await?);
        }
        if self.json {
            return Ok(terminal::print_json(&list)?);
        }
        let head = ["CONNECTION", "NAME", "BRANCH", "SIZE", "USED", "WRITTEN BY"];
        let rows = list.caches.into_iter().map(row);
        Ok(terminal::print(&table([head.map(String::from)].into_iter().chain(rows)))?)
    }
}

/// A misspelt name must not pass for a cache that is gone.
async fn why_none(records: &Records, mut query: CacheQuery) -> Result<String, Failure> {
    let Some(name) = query.name.take() else { return Ok("no cache is stored".to_owned()) };
    let others = records.caches(&query).await?.caches;
    let others: BTreeSet<String> = others.into_iter().map(|copy| copy.name).collect();
    Ok(format!("there is no cache {name:?}; there are: {}", names(&others)))
}

fn row(copy: CacheCopy) -> [String; 6] {
    [
        copy.connection,
        copy.name,
        copy.branch + if copy.base { " (base)" } else { "" },
        format!("{:.1} MiB", copy.bytes as f64 / f64::from(1 << 20)),
        format!("{:.0}", copy.used_at),
        copy.job_id,
    ]
}
