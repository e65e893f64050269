//! Appends entries to the log. An entry is on disk before `append` returns.
//!
//! Only the process that has locked the state directory writes. An operator or a log rotation tool
//! can still remove or truncate the file, so each append checks the file first. If it has changed,
//! the append fails, and the runner then starts no command.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::entry::{ChainHead, Line};
use crate::error::ReadError;
use crate::event::{Event, Kind};
use crate::files::{files, path_of_file_starting_at};
use crate::forward::Forwarder;
use crate::kept_policies::keep_policy;
use crate::reader::{MAX_LINE_BYTES, Reader};
use crate::signature::HeadSignature;

/// A file that has reached this size is never written again, and may be archived.
const FULL_FILE_BYTES: u64 = 16 << 20;

/// The only writer of a log.
pub struct Writer {
    directory: PathBuf,
    /// The file that is being written.
    path: PathBuf,
    /// The length of the complete entries in that file. If it is 0, the file may not exist yet.
    length: u64,
    /// If so, some of its text may be in the file, after `length`.
    last_append_failed: bool,
    head: ChainHead,
    /// The number of the first entry that this writer has written, or will write.
    first_seq: u64,
    forwarders: Vec<Forwarder>,
}

impl Writer {
    /// Opens the log in `directory`, or starts one. It fails if the newest file does not verify.
    /// If a crash left a torn tail, this removes it and records that it did.
    pub fn open(directory: &Path) -> Result<Self, ReadError> {
        Self::open_with(directory, Vec::new())
    }

    /// Does what [`Self::open`] does. Each new entry also goes to `forwarders`, once it is on disk.
    pub fn open_with(directory: &Path, forwarders: Vec<Forwarder>) -> Result<Self, ReadError> {
        let io_error = |cause| ReadError::Io { path: directory.into(), cause };
        fs::create_dir_all(directory).map_err(io_error)?;
        let mut writer = Self {
            directory: directory.into(),
            path: path_of_file_starting_at(directory, 1),
            length: 0,
            last_append_failed: false,
            head: ChainHead::default(),
            first_seq: 1,
            forwarders,
        };
        let mut torn_bytes = 0;
        for path in files(directory)?.into_iter().rev() {
            let end = verify_file(&path)?;
            torn_bytes += end.torn_bytes;
            let Some(head) = end.head else {
                // A crash came right after this file was created. Go on from the file before it.
                fs::remove_file(path).map_err(io_error)?;
                continue;
            };
            writer.length = repair_tail(&path, end.torn_bytes).map_err(io_error)?;
            writer.path = path;
            writer.first_seq = head.seq + 1;
            writer.head = head;
            break;
        }
        if torn_bytes > 0 {
            let reason = Some(format!("dropped {torn_bytes} bytes of an unfinished entry"));
            let event = Event { event: Kind::Recovered, reason, ..Event::default() };
            writer.append(event).map_err(io_error)?;
        }
        Ok(writer)
    }

    /// The number and hash of the last entry.
    pub fn head(&self) -> &ChainHead {
        &self.head
    }

    /// Fails if the file to be written is gone, or no longer has the length that this writer left.
    pub fn check(&self) -> io::Result<()> {
        if self.length == 0 {
            fs::metadata(&self.directory).map_err(|cause| self.with_path(cause))?;
        } else {
            self.open_file().map_err(|cause| self.with_path(cause))?;
        }
        Ok(())
    }

    /// Does what [`Self::append_all`] does, for one entry.
    pub fn append(&mut self, event: Event) -> io::Result<()> {
        self.append_all(vec![event]).map(drop)
    }

    /// Adds entries, and syncs them together. If that fails, none of them is part of the chain, and
    /// the next append removes whatever was written of them. The error names the file.
    ///
    /// Returns the number and hash of each new entry.
    pub fn append_all(&mut self, events: Vec<Event>) -> io::Result<Vec<ChainHead>> {
        self.write_entries(events, Timestamp::now()).map_err(|cause| self.with_path(cause))
    }

    /// Keeps a policy's text, and then adds `event`, which names that policy by its hash.
    pub fn append_policy(&mut self, event: Event, text: &str) -> io::Result<()> {
        self.check()?;
        keep_policy(&self.directory, text)?;
        self.append(event)
    }

    /// Adds a `signature` entry. `sign` makes an SSH signature on the text that it is given.
    pub fn append_signature(
        &mut self,
        closing: bool,
        sign: impl FnOnce(&[u8]) -> io::Result<String>,
    ) -> io::Result<()> {
        let time = Timestamp::now();
        let mut signature = HeadSignature { since: self.first_seq, closing, ssh: String::new() };
        // The head in memory is signed, and never what the file holds now.
        let text = signature.signed_text(self.head.seq + 1, time, &self.head.hash);
        signature.ssh = sign(text.as_bytes())?;
        let written = self.write_entries(vec![Event::of_signature(signature)], time);
        written.map(drop).map_err(|cause| self.with_path(cause))
    }

    fn write_entries(&mut self, events: Vec<Event>, time: Timestamp) -> io::Result<Vec<ChainHead>> {
        let mut lines = Vec::new();
        let mut head = self.head.clone();
        let mut text = Vec::new();
        for event in events {
            let line = Line::new(event, time, &head)?;
            // Nobody could read the log past such a line.
            if line.text.len() as u64 >= MAX_LINE_BYTES {
                return Err(io::Error::other(format!(
                    "an entry is over {} MiB",
                    MAX_LINE_BYTES >> 20
                )));
            }
            head = line.entry.as_head();
            text.extend(&line.text);
            text.push(b'\n');
            lines.push(line);
        }
        if self.length >= FULL_FILE_BYTES {
            self.path = path_of_file_starting_at(&self.directory, self.head.seq + 1);
            self.length = 0;
        }
        let mut file = self.open_file()?;
        if self.last_append_failed {
            file.set_len(self.length)?;
        }

        self.last_append_failed = true;
        file.write_all(&text)?;
        file.sync_data()?;
        let is_new_file = self.length == 0;
        if is_new_file {
            File::open(&self.directory)?.sync_all()?;
        }
        self.last_append_failed = false;

        self.length += text.len() as u64;
        self.head = head;
        for forwarder in &self.forwarders {
            lines.iter().for_each(|line| forwarder.push(line));
        }
        Ok(lines.iter().map(|line| line.entry.as_head()).collect())
    }

    /// Opens the file anew for each append, because writes to a file that was kept open would still
    /// succeed after someone had deleted it. A file that had entries is never created again.
    fn open_file(&self) -> io::Result<File> {
        let is_new_file = self.length == 0;
        let file = File::options().append(true).create(is_new_file).mode(0o600).open(&self.path)?;
        let actual_length = file.metadata()?.len();
        let has_shrunk = actual_length < self.length;
        let has_grown = actual_length > self.length && !self.last_append_failed;
        if has_shrunk || has_grown {
            let problem = "it was changed by another program";
            return Err(io::Error::new(ErrorKind::InvalidData, problem));
        }
        Ok(file)
    }

    fn with_path(&self, cause: io::Error) -> io::Error {
        io::Error::new(cause.kind(), format!("{}: {cause}", self.path.display()))
    }
}

/// How a file of the log ends.
struct FileEnd {
    /// The file's last entry, if it has any.
    head: Option<ChainHead>,
    /// The length of the torn tail after that entry.
    torn_bytes: u64,
}

fn verify_file(path: &Path) -> Result<FileEnd, ReadError> {
    let mut reader = Reader::new(vec![path.to_owned()]);
    let mut head = None;
    for line in &mut reader {
        head = Some(line?.entry.as_head());
    }
    Ok(FileEnd { head, torn_bytes: reader.torn_bytes() })
}

/// Cuts off the last `torn_bytes`, makes sure that the file ends in a newline, and returns its
/// length.
fn repair_tail(path: &Path, torn_bytes: u64) -> io::Result<u64> {
    let mut file = File::options().read(true).append(true).open(path)?;
    let length = file.metadata()?.len() - torn_bytes;
    if torn_bytes > 0 {
        file.set_len(length)?;
    }
    let mut last_byte = [0];
    file.read_exact_at(&mut last_byte, length - 1)?;
    if last_byte != *b"\n" {
        file.write_all(b"\n")?;
    }
    Ok(file.metadata()?.len())
}
