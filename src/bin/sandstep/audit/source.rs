//! Reading the log's files, for every command that does.

use std::path::PathBuf;

use jiff::Timestamp;
use sandstep_audit::{ChainSummary, FoundFiles, Line, ReadError, Reader};

use crate::failure::Failure;
use crate::table::names;
use crate::{terminal, values};

/// A file that is no log at all has a fault on every line.
pub const SHOWN_FAULTS: u64 = 20;

#[derive(clap::Args)]
#[group(id = "source", required = true)]
#[command(next_help_heading = "Log")]
pub struct Source {
    /// A runner's state directory. The runner may be running
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// A file of the log, or a directory of them, such as an archive; gzip is read too [repeatable]
    #[arg(long, value_name = "FILE_OR_DIR")]
    log: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub struct Period {
    /// Only entries from this time on: 2026-03-01, 2026-03-01T12:00:00Z, or an age such as 24h
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    pub since: Option<Timestamp>,
    /// Only entries before this time
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    pub until: Option<Timestamp>,
}

impl Source {
    pub fn new(state_dir: Option<PathBuf>, log: Vec<PathBuf>) -> Self {
        Self { state_dir, log }
    }

    /// The files and directories that hold the log.
    pub fn locations(&self) -> Vec<PathBuf> {
        let live = self.state_dir.as_deref().map(sandstep_audit::directory);
        self.log.iter().cloned().chain(live).collect()
    }

    pub fn open(&self) -> Result<Reader, Failure> {
        let FoundFiles { files, skipped } = sandstep_audit::find_files(&self.locations())?;
        if !skipped.is_empty() {
            let paths: Vec<_> = skipped.iter().map(|path| path.display().to_string()).collect();
            terminal::note(format_args!(
                "in a directory, only .jsonl and .jsonl.gz files are read; passed over: {}",
                names(&paths)
            ));
        }
        Ok(Reader::new(files))
    }
}

/// Hands over each entry that matches its own hash, reports the chain's faults, and counts them.
pub fn read(
    reader: &mut Reader,
    extent: &mut ChainSummary,
    mut take: impl FnMut(&Line) -> Result<(), Failure>,
) -> Result<u64, Failure> {
    let mut faults = 0;
    for item in reader {
        if let Err(fault @ (ReadError::Line { .. } | ReadError::Broken { .. })) = &item {
            faults += 1;
            if faults <= SHOWN_FAULTS {
                terminal::note(fault);
            }
        }
        let line = match item {
            Ok(line) => line,
            Err(ReadError::Broken { found, .. }) => *found,
            Err(ReadError::Line { .. }) => continue,
            Err(unreadable) => return Err(unreadable.into()),
        };
        extent.add(&line.entry);
        take(&line)?;
    }
    if faults > SHOWN_FAULTS {
        terminal::note(format_args!("and {} more faults", faults - SHOWN_FAULTS));
    }
    Ok(faults)
}
