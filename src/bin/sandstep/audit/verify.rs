//! `sandstep audit --verify`.

use std::process::ExitCode;

use sandstep_audit::{ChainPosition, ChainSummary, Coverage, Gap, Reader};
use serde::Serialize;

use super::signatures::{self, Checker};
use super::source;
use crate::failure::{Failure, status};
use crate::table::table;
use crate::{terminal, values};

#[derive(clap::Args)]
#[group(id = "verification", conflicts_with_all = ["filters", "since", "until", "sum_by"])]
#[command(next_help_heading = "Verifying")]
pub struct Args {
    /// The same as --verify
    #[arg(value_parser = ["verify"], hide_possible_values = true, value_name = "verify")]
    word: Option<String>,
    /// Check the whole log, and print its range and head hash in place of its entries
    #[arg(long)]
    verify: bool,
    /// Verify, and accept a log that starts after entry 1 because older files were archived
    #[arg(long)]
    archived: bool,
    /// Verify, and require an entry with this hash, which you kept elsewhere [repeatable]
    #[arg(long, value_name = "HASH", value_parser = values::hexadecimal(64..=64))]
    expect: Vec<String>,
}

#[derive(Serialize)]
struct Report {
    intact: bool,
    faults: u64,
    #[serde(flatten)]
    extent: ChainSummary,
    #[serde(skip_serializing_if = "Option::is_none")]
    signatures: Option<Coverage>,
}

impl Args {
    pub fn is_wanted(&self) -> bool {
        self.verify || self.word.is_some() || self.archived || !self.expect.is_empty()
    }

    pub fn run(
        self,
        mut reader: Reader,
        mut checker: Option<Checker>,
        json: bool,
    ) -> Result<ExitCode, Failure> {
        let mut extent = ChainSummary::expecting(self.expect);
        let mut faults = source::read(&mut reader, &mut extent, |line| {
            if let Some(checker) = &mut checker {
                checker.add(line);
            }
            Ok(())
        })?;
        // After a fault, a gap may be nothing but the line that could not be read.
        let readable = faults == 0;
        for gap in extent.gaps().filter(|_| readable) {
            match gap {
                Gap::Start(_) if self.archived => continue,
                Gap::Start(_) => {
                    terminal::note(format_args!("{gap}; add them with --log, or give --archived"));
                }
                _ => terminal::note(gap),
            }
            faults += 1;
        }
        if reader.torn_bytes() > 0 {
            terminal::note("the last line is unfinished, and was passed over");
        }
        let mut signatures = None;
        if let Some(checker) = checker {
            let (coverage, signature_faults) = checker.finish();
            signatures = Some(coverage);
            faults += signature_faults;
        }
        let report = Report { intact: faults == 0, faults, extent, signatures };
        if json { terminal::print_json(&report) } else { terminal::print(&report.table()) }?;
        Ok(status(report.intact))
    }
}

impl Report {
    fn table(&self) -> String {
        let ChainSummary { entries, first, head, .. } = &self.extent;
        let place = |mark: &ChainPosition| format!("entry {}, {:.0}", mark.seq, mark.time);
        let rows = [
            ("chain", Some(if self.intact { "intact" } else { "NOT INTACT" }.to_owned())),
            ("entries", Some(entries.to_string())),
            ("first", first.as_ref().map(place)),
            ("last", head.as_ref().map(place)),
            ("head", head.as_ref().map(|mark| mark.hash.clone())),
        ];
        let rows = rows.into_iter().filter_map(|(name, value)| Some([name.into(), value?]));
        table(rows.chain(self.signatures.iter().flat_map(signatures::rows)))
    }
}
