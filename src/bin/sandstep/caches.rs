//! `sandstep caches`.

use std::process::ExitCode;

use sandstep_policy::CacheName;
use sandstep_protocol::{CacheCopy, CacheQuery, Client};

use crate::failure::Failure;
use crate::table::table;
use crate::target::RecordsTarget;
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
    let outcome = args.target.with(async |client| args.ask(client).await).await;
    outcome.or_else(|failure| if args.json { Err(failure) } else { Ok(failure.report_plain()) })
}

impl Args {
    async fn ask(&self, client: &Client) -> Result<(), Failure> {
        let name = self.name.as_ref().map(CacheName::to_string);
        let query = CacheQuery { connection: self.connection.clone(), name };
        let list = match self.clear {
            true => client.clear_caches(&query).await?,
            false => client.caches(&query).await?,
        };
        if self.clear {
            terminal::note(format_args!("copies removed: {}", list.caches.len()));
        }
        if self.json {
            return Ok(terminal::print_json(&list)?);
        }
        let head = ["CONNECTION", "NAME", "BRANCH", "SIZE", "USED", "WRITTEN BY"];
        let rows = list.caches.into_iter().map(row);
        Ok(terminal::print(&table([head.map(String::from)].into_iter().chain(rows)))?)
    }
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
