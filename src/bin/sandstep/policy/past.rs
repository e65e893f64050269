//! Finds the policy that was in force at some time, through the `policy` entries of the audit log.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use sandstep_audit::{ChainSummary, Entry, Kind, find_policy};
use sandstep_policy::{Policy, quote};

use crate::audit::source::{self, Source};
use crate::failure::{Failure, PastPolicyError};
use crate::{terminal, values};

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("history").multiple(true).requires("at").conflicts_with_all(["file", "policy"]))]
pub struct Args {
    /// In place of a file, the policy that was in force at 2026-03-01T12:00:00Z, or 24h ago
    #[arg(long, value_name = "TIME", value_parser = values::time, group = "policy_file", requires = "history")]
    at: Option<Timestamp>,
    /// With --at, a runner's state directory. The runner may be running
    #[arg(long, value_name = "DIR", group = "history")]
    state_dir: Option<PathBuf>,
    /// With --at, a file of the audit log, or a directory of them [repeatable]
    #[arg(long, value_name = "FILE_OR_DIR", group = "history")]
    log: Vec<PathBuf>,
}

/// The `policy` entries around a time.
#[derive(Default)]
struct Term {
    /// The last one at or before that time.
    start: Option<Entry>,
    /// The time of the first later one that has another policy.
    end: Option<Timestamp>,
}

impl Args {
    /// The policy that `--at` asks for, if that was given. A note says when it was in force.
    pub fn load(&self) -> Result<Option<Policy>, Failure> {
        let Some(at) = self.at else { return Ok(None) };
        let log = Source::new(self.state_dir.clone(), self.log.clone());
        let mut term = Term::default();
        let mut extent = ChainSummary::default();
        let faults = source::read(&mut log.open()?, &mut extent, |line| {
            term.add(&line.entry, at);
            Ok(())
        })?;
        if faults > 0 {
            return Err(PastPolicyError::BrokenLog.into());
        }
        let (Some(first), Some(last)) = (extent.first, extent.head) else {
            return Err(PastPolicyError::EmptyLog.into());
        };
        let start = term.start.ok_or(PastPolicyError::NoEntry { at, log_start: first.time })?;

        let hash = start.event.policy.unwrap_or_default();
        let text = find_policy(&log.locations(), &hash).map_err(PastPolicyError::Text)?;
        let file = start.event.path.unwrap_or_default();
        let policy = Policy::parse(&text, Path::new(&file).parent().unwrap_or(Path::new(".")))?;

        let end = match term.end {
            Some(end) => format!("until {end:.0}"),
            None => format!("to the end of this log, at {:.0}", last.time),
        };
        terminal::note(format_args!(
            "policy {} was in force from {:.0} (entry {}) {end}",
            quote(&hash),
            start.time,
            start.seq
        ));
        Ok(Some(policy))
    }
}

impl Term {
    fn add(&mut self, entry: &Entry, at: Timestamp) {
        if entry.event.event != Kind::Policy {
            return;
        }
        let hash_at_start = self.start.as_ref().map(|start| &start.event.policy);
        let is_same_policy = hash_at_start == Some(&entry.event.policy);
        if entry.time <= at {
            *self = Self { start: Some(entry.clone()), end: None };
        } else if !is_same_policy {
            self.end.get_or_insert(entry.time);
        }
    }
}
