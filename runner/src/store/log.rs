//! Writes one of a running step's output streams to a file of bounded size.
//!
//! The step decides how much it prints, so the file keeps only the start and the end. Its first
//! half is written once. Its second half is a ring buffer, so a flood of output takes no memory
//! and no more disk. Callers who follow the job read from the same file while it is written.
//!
//! An *offset* counts bytes in all of the output. A *position* counts bytes in the file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use sandstep_state::blocking::{DropInBackground, run_blocking_io};
use sandstep_state::with_path;
use tempfile::NamedTempFile;

use super::stored_log::gap_note_text;

/// A handle on one stream's log. Clones share the log: one of them writes, and any number read.
#[derive(Clone)]
pub struct LogWriter {
    log: Arc<LogFile>,
}

/// What a reader finds at the offset that it has reached.
pub enum LogRead {
    /// The next bytes of output.
    Bytes(Vec<u8>),
    /// This many bytes from that offset on have been overwritten, so the reader must skip them.
    Overwritten(u64),
}

impl LogWriter {
    /// Prepares a log at `path` that keeps up to `max_bytes` of output. It touches no file yet.
    pub fn new(path: PathBuf, drafts_directory: PathBuf, max_bytes: u64) -> Self {
        let log = LogFile {
            path,
            drafts_directory,
            half_bytes: (max_bytes / 2).max(1),
            file: OnceLock::new(),
            reading_or_writing: Mutex::default(),
            total_bytes: AtomicU64::new(0),
        };
        Self { log: Arc::new(log) }
    }

    /// Prepares a log whose file has no name, and is gone with the last clone. Do not close it.
    pub fn temporary(drafts_directory: PathBuf, max_bytes: u64) -> Self {
        Self::new(drafts_directory.clone(), drafts_directory, max_bytes)
    }

    /// How many bytes have been overwritten.
    pub fn overwritten_bytes(&self) -> u64 {
        self.total_bytes().saturating_sub(self.log.max_bytes())
    }

    /// How many bytes have been written, including those that have since been overwritten.
    pub fn total_bytes(&self) -> u64 {
        self.log.total_bytes()
    }

    /// How many more bytes can be written before a reader who has reached `offset` misses any.
    pub fn bytes_until_overwriting(&self, offset: u64) -> u64 {
        let half_bytes = self.log.half_bytes;
        let next_offset_in_ring = offset.max(half_bytes);
        (next_offset_in_ring + half_bytes).saturating_sub(self.total_bytes())
    }

    /// Appends output. Once the file is full, this overwrites the oldest bytes of its second half.
    pub async fn write(&self, bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let log = self.log.clone();
        let bytes = bytes.to_vec();
        run_blocking_io(move || log.write(&bytes).map_err(with_path(&log.path))).await
    }

    /// Reads output from the start of `offsets`, which must all have been written. It may return
    /// fewer bytes than were asked for. Each call takes a thread, so readers should queue for it.
    pub async fn read(&self, offsets: Range<u64>) -> io::Result<LogRead> {
        let log = self.log.clone();
        run_blocking_io(move || log.read(offsets).map_err(with_path(&log.path))).await
    }

    /// Finishes the log, after its last write. If output was overwritten, the file is replaced by
    /// one that has the start of the output, a gap note, and the end of the output in order.
    /// [`Self::read`] still works meanwhile and afterwards, from the old file.
    pub async fn close(&self) -> io::Result<()> {
        if self.total_bytes() <= self.log.max_bytes() {
            return Ok(());
        }
        let log = self.log.clone();
        run_blocking_io(move || log.rewrite_in_order().map_err(with_path(&log.path))).await
    }
}

/// The file behind a [`LogWriter`]. `write`, `read` and `rewrite_in_order` block.
struct LogFile {
    /// For a temporary log, this is `drafts_directory` itself.
    path: PathBuf,
    drafts_directory: PathBuf,
    /// The size of each half of the file.
    half_bytes: u64,
    /// The first write creates the file, since most steps leave one stream empty.
    file: OnceLock<DropInBackground<File>>,
    /// Keeps bytes from being overwritten while they are read. Only blocking threads take it.
    reading_or_writing: Mutex<()>,
    /// This changes only under that lock, but can be read without waiting for the disk.
    total_bytes: AtomicU64,
}

impl LogFile {
    fn max_bytes(&self) -> u64 {
        2 * self.half_bytes
    }

    fn total_bytes(&self) -> u64 {
        self.total_bytes.load(Ordering::SeqCst)
    }

    fn lock(&self) -> MutexGuard<'_, ()> {
        self.reading_or_writing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The position in the file of the byte at `offset` in the output.
    fn position(&self, offset: u64) -> u64 {
        if offset < self.half_bytes { offset } else { self.half_bytes + offset % self.half_bytes }
    }

    fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        let _writing = self.lock();
        let file = match self.file.get() {
            Some(file) => file,
            None => {
                let created = if self.path == self.drafts_directory {
                    tempfile::tempfile_in(&self.path)?
                } else {
                    File::create_new(&self.path)?
                };
                self.file.get_or_init(|| DropInBackground::new(created))
            }
        };
        while !bytes.is_empty() {
            let position = self.position(self.total_bytes());
            let bytes_until_end = self.max_bytes() - position;
            let count = bytes_until_end.min(bytes.len() as u64);
            let (fitting, rest) = bytes.split_at(count as usize);
            file.write_all_at(fitting, position)?;
            self.total_bytes.fetch_add(count, Ordering::SeqCst);
            bytes = rest;
        }
        Ok(())
    }

    fn read(&self, offsets: Range<u64>) -> io::Result<LogRead> {
        let _reading = self.lock();
        let is_in_ring = offsets.start >= self.half_bytes;
        let oldest_offset_in_ring = self.total_bytes().saturating_sub(self.half_bytes);
        if is_in_ring && offsets.start < oldest_offset_in_ring {
            return Ok(LogRead::Overwritten(oldest_offset_in_ring - offsets.start));
        }
        // Stop at the end of this half, since what follows it in the file may not be what came
        // next.
        let position = self.position(offsets.start);
        let bytes_left_in_half = self.half_bytes - position % self.half_bytes;
        let count = bytes_left_in_half.min(offsets.end - offsets.start);
        let mut bytes = vec![0; count as usize];
        if let Some(file) = self.file.get() {
            file.read_exact_at(&mut bytes, position)?;
        }
        Ok(LogRead::Bytes(bytes))
    }

    /// This can take long, so it takes no lock that would hold up readers. It needs none: the last
    /// write is over, and readers do not use the file's cursor.
    fn rewrite_in_order(&self) -> io::Result<()> {
        let Some(file) = self.file.get() else { return Ok(()) };
        let missing_bytes = self.total_bytes() - self.max_bytes();
        // The next write would have overwritten the ring's oldest byte.
        let oldest_position = self.position(self.total_bytes());

        let mut ordered = NamedTempFile::new_in(&self.drafts_directory)?;
        copy_range(file, 0..self.half_bytes, ordered.as_file_mut())?;
        ordered.write_all(gap_note_text(missing_bytes).as_bytes())?;
        copy_range(file, oldest_position..self.max_bytes(), ordered.as_file_mut())?;
        copy_range(file, self.half_bytes..oldest_position, ordered.as_file_mut())?;
        ordered.persist(&self.path)?;
        Ok(())
    }
}

fn copy_range(mut source: &File, positions: Range<u64>, target: &mut File) -> io::Result<()> {
    source.seek(SeekFrom::Start(positions.start))?;
    io::copy(&mut source.take(positions.end - positions.start), target)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;
    use std::time::Duration;

    use sandstep_state::Payload;

    use super::super::stored_log::find_gap_note;
    use super::*;

    #[test]
    fn closing_a_log_does_not_take_the_lock_that_readers_need() {
        /// This only turns a deadlock into a failure.
        const DEADLOCK_TIMEOUT: Duration = Duration::from_secs(30);
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log");
        let log = LogWriter::new(path.clone(), directory.path().into(), 4).log;
        log.write(b"abcdefg").unwrap();

        let _reading = log.lock();
        let (send_outcome, outcome) = mpsc::sync_channel(1);
        let closing_log = log.clone();
        thread::spawn(move || send_outcome.send(closing_log.rewrite_in_order()));
        outcome.recv_timeout(DEADLOCK_TIMEOUT).unwrap().unwrap();
        let stored = std::fs::read_to_string(path).unwrap();
        assert_eq!(stored, "ab\n[sandstep: 3 bytes left out]\nfg");
    }

    #[tokio::test]
    async fn head_and_tail_are_kept_however_the_output_is_cut() {
        let directory = tempfile::tempdir().unwrap();
        let mut rng = fastrand::Rng::with_seed(7);
        for case in 0..300 {
            let output: Vec<u8> = (0..rng.usize(1..200)).map(|_| rng.u8(..)).collect();
            let path = directory.path().join(case.to_string());
            let log = LogWriter::new(path.clone(), directory.path().into(), 40);
            for piece in output.chunks(rng.usize(1..90)) {
                log.write(piece).await.unwrap();
            }
            log.close().await.unwrap();
            let mut offset = 0;
            while offset < log.total_bytes() {
                match log.read(offset..log.total_bytes()).await.unwrap() {
                    LogRead::Overwritten(count) => offset += count,
                    LogRead::Bytes(piece) => {
                        assert!(!piece.is_empty() && output[offset as usize..].starts_with(&piece));
                        offset += piece.len() as u64;
                    }
                }
            }
            let note = find_gap_note(&Payload::open_blocking(&path).unwrap()).unwrap();
            let missing = (output.len() as u64).checked_sub(41).map(|more| (20, more + 1));
            assert_eq!(note.map(|note| (note.position.start, note.missing_bytes)), missing);
            let expected = match output.len().saturating_sub(40) {
                0 => output,
                cut => {
                    let gap = format!("\n[sandstep: {cut} bytes left out]\n");
                    [&output[..20], gap.as_bytes(), &output[20 + cut..]].concat()
                }
            };
            assert_eq!(std::fs::read(path).unwrap(), expected);
        }
    }
}
