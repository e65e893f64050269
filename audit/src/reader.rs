//! Reads the log, and checks the chain as it goes. There is no way to read without checking.
//!
//! `sandstep audit` reads whole logs and archives with this, and the writer reads the newest file
//! when the runner starts. The files may be damaged or tampered with, so a line's length is
//! limited.
//!
//! The last file may have a *torn tail*, which is skipped and is not a fault. That is an unfinished
//! line, which the runner is still writing or a crash cut off, or NUL bytes, which a power cut
//! leaves where a write had not reached the disk.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};
use std::path::PathBuf;

use crate::entry::{ChainHead, Line, LineError};
use crate::error::ReadError;
use crate::files;

/// This is several times the length of the longest entry that the runner writes.
pub(crate) const MAX_LINE_BYTES: u64 = 4 << 20;
/// An editor on Windows may put this at the start of a copy.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Iterates over the entries of some files, in order. The first entry need not be number 1, since
/// older files may have been archived.
pub struct Reader {
    unopened_paths: VecDeque<PathBuf>,
    file: Option<Box<dyn BufRead + Send>>,
    /// The path of `file`.
    path: PathBuf,
    /// The number of the line that was last read from `file`.
    line_number: u64,
    /// The entry that the next one must follow. It is `None` at the start, and after an invalid
    /// line.
    previous: Option<ChainHead>,
    torn_bytes: u64,
}

impl Reader {
    /// Reads the files at `paths`, one after the other.
    pub fn new(paths: Vec<PathBuf>) -> Self {
        Self {
            unopened_paths: paths.into(),
            file: None,
            path: PathBuf::new(),
            line_number: 0,
            previous: None,
            torn_bytes: 0,
        }
    }

    /// The length of the torn tail that was skipped. It is known once all entries have been read.
    pub fn torn_bytes(&self) -> u64 {
        self.torn_bytes
    }

    fn is_in_last_file(&self) -> bool {
        self.unopened_paths.is_empty()
    }

    /// Reads the next line with its newline, and opens the next file when one ends.
    fn read_raw_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            // The file is put back only after a successful read, so one that fails is given up.
            let Some(mut file) = self.file.take() else {
                let Some(path) = self.unopened_paths.pop_front() else { return Ok(None) };
                self.path = path;
                self.line_number = 0;
                self.file = Some(files::open(&self.path)?);
                continue;
            };
            let mut raw_line = Vec::new();
            file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut raw_line)?;
            if raw_line.is_empty() {
                continue;
            }
            if raw_line.ends_with(&[0]) && self.is_in_last_file() {
                self.strip_trailing_nuls(&mut raw_line, &mut file)?;
            }
            self.file = Some(file);
            self.line_number += 1;
            return Ok(Some(raw_line));
        }
    }

    /// Removes the NULs from the end of `raw_line`, if nothing but NULs follows in the file.
    fn strip_trailing_nuls(
        &mut self,
        raw_line: &mut Vec<u8>,
        file: &mut impl BufRead,
    ) -> io::Result<()> {
        let mut nul_count = 0;
        loop {
            let ahead = file.fill_buf()?;
            if ahead.is_empty() {
                break;
            }
            if ahead.iter().any(|byte| *byte != 0) {
                return Ok(());
            }
            let count = ahead.len();
            file.consume(count);
            nul_count += count as u64;
        }
        while raw_line.last() == Some(&0) {
            raw_line.pop();
            nul_count += 1;
        }
        self.torn_bytes = nul_count;
        Ok(())
    }

    /// Whether a line failed to parse only because the log ends in the middle of it.
    fn is_torn_line(&self, raw_line: &[u8], error: &LineError) -> bool {
        let reaches_end_of_file =
            !raw_line.ends_with(b"\n") && (raw_line.len() as u64) < MAX_LINE_BYTES;
        let is_incomplete_json = matches!(error, LineError::Syntax(cause) if cause.is_eof());
        self.is_in_last_file() && reaches_end_of_file && is_incomplete_json
    }

    /// Checks that `line` follows the entry before it. Either way, the chain goes on from `line`.
    fn check_chain(&mut self, line: Line) -> Result<Line, ReadError> {
        match self.previous.replace(line.entry.as_head()) {
            Some(previous) if !line.entry.follows(&previous) => Err(ReadError::Broken {
                path: self.path.clone(),
                line: self.line_number,
                after: previous.seq,
                found: Box::new(line),
            }),
            _ => Ok(line),
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Line, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let raw_line = match self.read_raw_line() {
                Ok(Some(raw_line)) => raw_line,
                Ok(None) => return None,
                Err(cause) => return Some(Err(ReadError::Io { path: self.path.clone(), cause })),
            };
            let text = raw_line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&raw_line).trim_ascii();
            if text.is_empty() {
                continue;
            }
            return match Line::parse(text) {
                Ok(line) => Some(self.check_chain(line)),
                Err(cause) if self.is_torn_line(&raw_line, &cause) => {
                    self.torn_bytes += raw_line.len() as u64;
                    None
                }
                Err(cause) => {
                    // The next entry cannot be checked against this line, and is not blamed for it.
                    self.previous = None;
                    let path = self.path.clone();
                    Some(Err(ReadError::Line { path, line: self.line_number, cause }))
                }
            };
        }
    }
}
