//! `sandstep audit --verify --key`: checks the log's signatures, and what the user demands of them.

use std::path::PathBuf;

use jiff::Timestamp;
use sandstep_audit::{Coverage, Line, SIGNATURE_NAMESPACE, Seam, SignatureCheck};
use sandstep_provenance::TrustedKeys;

use super::source::SHOWN_FAULTS;
use crate::failure::Failure;
use crate::{terminal, values};

#[derive(clap::Args)]
#[group(id = "signatures", conflicts_with_all = ["filters", "since", "until", "sum_by"])]
#[command(next_help_heading = "Verifying")]
pub struct Args {
    /// Verify, and check the log's signatures against the public keys in this file [repeatable]
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    /// With --key, require a signature from this time on: 2026-03-01T12:00:00Z, or an age such as 5m
    #[arg(long, value_name = "TIME", value_parser = values::time, requires = "key")]
    signed_since: Option<Timestamp>,
    /// With --key, require that the log ends in the signature of a runner that was stopping
    #[arg(long, requires = "key")]
    closed: bool,
    /// With --key, accept the restart after the entry that has this hash in your own copy [repeatable]
    #[arg(long, value_name = "HASH", value_parser = values::hexadecimal(64..=64), requires = "key")]
    accept_seam: Vec<String>,
}

/// A check that is under way.
pub struct Checker {
    args: Args,
    keys: TrustedKeys,
    check: SignatureCheck,
    /// The numbers of the entries that `--accept-seam` names.
    vouched_for: Vec<u64>,
    faults: u64,
}

impl Args {
    pub fn is_wanted(&self) -> bool {
        !self.key.is_empty()
    }

    /// Reads the keys. There is no checker if the user gave none.
    pub fn into_checker(self) -> Result<Option<Checker>, Failure> {
        if !self.is_wanted() {
            return Ok(None);
        }
        let mut keys = TrustedKeys::default();
        for file in &self.key {
            keys.add_file(file)?;
        }
        Ok(Some(Checker {
            args: self,
            keys,
            check: SignatureCheck::default(),
            vouched_for: Vec::new(),
            faults: 0,
        }))
    }
}

impl Checker {
    pub fn add(&mut self, line: &Line) {
        if self.args.accept_seam.contains(&line.entry.hash) {
            self.vouched_for.push(line.entry.seq);
        }
        let verify = |text: &[u8], ssh: &str| self.keys.verify(SIGNATURE_NAMESPACE, text, ssh);
        if let Err(fault) = self.check.add(line, verify) {
            self.report(fault.to_string());
        }
    }

    /// Reports what is missing, and counts all faults.
    pub fn finish(mut self) -> (Coverage, u64) {
        let coverage = self.check.coverage().clone();
        let mut faults = Vec::new();
        for seam in self.check.seams() {
            // A later hash would prove nothing, since a runner chains its entries onto a forgery too.
            if self.vouched_for.iter().any(|seq| seq.checked_add(1) == Some(seam.restart)) {
                terminal::note(format_args!("the seam at entry {} is accepted", seam.restart));
            } else {
                faults.push(describe_seam(seam));
            }
        }
        faults.extend(self.unmet_demands(&coverage));
        for fault in faults {
            self.report(fault);
        }
        if self.faults > SHOWN_FAULTS {
            let more = self.faults - SHOWN_FAULTS;
            terminal::note(format_args!("and {more} more faults of the signatures"));
        }
        (coverage, self.faults)
    }

    fn unmet_demands(&self, coverage: &Coverage) -> Vec<String> {
        let Some(last) = &coverage.last else {
            return vec![
                "no entry has a sound signature by a given key, so the log was rewritten, or the \
                 runner had no --audit-key or another one"
                    .into(),
            ];
        };
        let mut unmet = Vec::new();
        if let Some(wanted) = self.args.signed_since.filter(|wanted| last.time < *wanted) {
            unmet.push(format!(
                "the last signature is from {:.0}, before {wanted:.0}, so the log was cut short or \
                 rewritten after entry {}, or the runner has not been running",
                last.time, last.seq
            ));
        }
        if self.args.closed && !coverage.is_closed() {
            unmet.push(
                "the log does not end in a closing signature, so it was cut short or added to, or \
                 the runner crashed or is still running"
                    .into(),
            );
        }
        unmet
    }

    fn report(&mut self, fault: String) {
        self.faults += 1;
        if self.faults <= SHOWN_FAULTS {
            terminal::note(fault);
        }
    }
}

fn describe_seam(Seam { unsigned_from, restart }: &Seam) -> String {
    let mut unsigned = String::new();
    if unsigned_from < restart {
        unsigned = format!(", with entries {unsigned_from} to {} unsigned", restart - 1);
    }
    format!(
        "a runner started at entry {restart} on a log that was not closed{unsigned}; either the \
         runner before it crashed or had no key, or the log was cut or rewritten there. To accept \
         it, give --accept-seam the hash that entry {} has in a copy that you kept elsewhere",
        restart.saturating_sub(1)
    )
}

/// The rows of the report that are about signatures.
pub fn rows(coverage: &Coverage) -> Vec<[String; 2]> {
    let mut rows = vec![["signatures".to_owned(), coverage.count.to_string()]];
    let Some(last) = &coverage.last else { return rows };
    let closing = if last.closing { ", as the runner stopped" } else { "" };
    let tail = match coverage.unsigned_tail {
        0 => "none".to_owned(),
        count => format!("{count}, from entry {} on; no signature covers them", last.seq + 1),
    };
    rows.extend([
        ["last signed".into(), format!("entry {}, {:.0}{closing}", last.seq, last.time)],
        ["signed by".into(), last.key.clone()],
        ["longest pause".into(), format!("{} s", coverage.longest_pause_seconds)],
        ["unsigned entries".into(), tail],
    ]);
    rows
}
