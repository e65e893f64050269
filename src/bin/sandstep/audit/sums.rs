//! `sandstep audit --sum-by`: the totals as a table.

use sandstep_audit::{Grouping, Total};

use crate::table::{table, wire_name};
use crate::terminal::shortened;

const NAME_WIDTH: usize = 120;

pub fn table_of(grouping: Grouping, totals: &[Total]) -> String {
    let name = wire_name(grouping).to_ascii_uppercase();
    let head = [
        &name,
        "JOBS",
        "PASSED",
        "FAILED",
        "CANCELLED",
        "NOT-ADMITTED",
        "COMMITS",
        "CONNECTIONS",
        "REFUSALS",
        "BYTES-SENT",
        "BYTES-RECEIVED",
    ];
    table([head.map(String::from)].into_iter().chain(totals.iter().map(row)))
}

fn row(total: &Total) -> [String; 11] {
    [
        shortened(&total.name, NAME_WIDTH),
        total.jobs.to_string(),
        total.passed.to_string(),
        total.failed.to_string(),
        total.cancelled.to_string(),
        total.not_admitted.to_string(),
        total.commits.to_string(),
        total.traffic.connections.to_string(),
        total.traffic.refusals.to_string(),
        total.traffic.bytes_sent.to_string(),
        total.traffic.bytes_received.to_string(),
    ]
}
