//! Keeps a search for hosts from listing a job's host twice.
//!
//! A job's `ended` entry repeats its `host` entries, and has the final counts. So a `host` entry is
//! held back until its job ends, and is listed only if no listed `ended` entry has the same hosts.

use std::collections::HashMap;

use sandstep_protocol::Egress;

use crate::entry::Line;
use crate::event::Kind;
use crate::filter::Filter;

/// Takes in a log's lines in order, and says which to list.
pub struct WithoutRepeats {
    /// A search by `event`, or one that is not about hosts, lists every entry that matches.
    is_on: bool,
    /// The matching `host` entries of each job that has not ended.
    held: HashMap<String, Vec<Line>>,
}

impl WithoutRepeats {
    /// Starts the list of a search with this filter.
    pub fn new(filter: &Filter) -> Self {
        let is_about_hosts = filter.host.is_some() || filter.reached || filter.refused;
        Self { is_on: is_about_hosts && filter.event.is_none(), held: HashMap::new() }
    }

    /// Takes the next line and whether it matches, and returns the lines to list now.
    pub fn add(&mut self, line: &Line, is_wanted: bool) -> Vec<Line> {
        let event = &line.entry.event;
        let wanted = is_wanted.then(|| line.clone());
        let mut listed = Vec::new();
        match (&event.job_id, event.event) {
            (Some(job), Kind::Host) if self.is_on => {
                self.held.entry(job.clone()).or_default().extend(wanted);
                return listed;
            }
            (Some(job), Kind::Ended) => {
                listed = self.held.remove(job).unwrap_or_default();
                if let Some(totals) = event.egress.as_ref().filter(|_| is_wanted) {
                    listed.retain(|held| !is_repeated_in(held, totals));
                }
            }
            _ => {}
        }
        listed.extend(wanted);
        listed
    }

    /// The lines that are still held back, because their jobs have no end in the log.
    pub fn finish(self) -> Vec<Line> {
        let mut lines: Vec<Line> = self.held.into_values().flatten().collect();
        lines.sort_by_key(|line| line.entry.seq);
        lines
    }
}

fn is_repeated_in(line: &Line, totals: &Egress) -> bool {
    let Some(Egress { reached, refused }) = &line.entry.event.egress else { return false };
    let has_reached = reached.iter().all(|row| {
        totals.reached.iter().any(|total| total.host == row.host && total.port == row.port)
    });
    let has_refused = refused.iter().all(|row| {
        totals.refused.iter().any(|total| total.host == row.host && total.port == row.port)
    });
    has_reached && has_refused
}
