//! One output stream on disk, of bounded size.
//!
//! The first half of the limit is written once. The second half is a ring, so a flood costs no
//! memory and no more disk, and `close` puts the ring in order.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

pub struct LogWriter {
    path: PathBuf,
    drafts: PathBuf,
    /// Made on the first write: most steps leave one stream empty.
    file: Option<File>,
    half: u64,
    total: u64,
}

impl LogWriter {
    pub fn new(path: PathBuf, drafts: PathBuf, limit: u64) -> Self {
        Self { path, drafts, file: None, half: (limit / 2).max(1), total: 0 }
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let file = match self.file.take() {
            Some(file) => file,
            None => File::options().read(true).write(true).create_new(true).open(&self.path)?,
        };
        let file = self.file.insert(file);
        while !bytes.is_empty() {
            let at = position(self.total, self.half);
            let room = usize::try_from(2 * self.half - at).unwrap_or(usize::MAX);
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            file.write_all_at(now, at)?;
            self.total += now.len() as u64;
            bytes = later;
        }
        Ok(())
    }

    pub async fn close(self) -> io::Result<()> {
        if self.total <= 2 * self.half {
            return Ok(());
        }
        tokio::task::spawn_blocking(move || self.put_in_order()).await?
    }

    fn put_in_order(self) -> io::Result<()> {
        let Self { path, drafts, file: Some(mut ring), half, total } = self else { return Ok(()) };
        let mut ordered = tempfile::NamedTempFile::new_in(drafts)?;
        let mut copy = |from: u64, to: u64, into: &mut File| {
            ring.seek(SeekFrom::Start(from))?;
            io::copy(&mut (&ring).take(to - from), into)
        };
        let oldest = position(total, half);
        copy(0, half, ordered.as_file_mut())?;
        write!(ordered, "\n[sandstep: {} bytes left out]\n", total - 2 * half)?;
        copy(oldest, 2 * half, ordered.as_file_mut())?;
        copy(half, oldest, ordered.as_file_mut())?;
        Ok(ordered.persist(path).map(drop)?)
    }
}

/// Where the byte that follows `total` others goes.
fn position(total: u64, half: u64) -> u64 {
    if total < half { total } else { half + (total - half) % half }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn head_and_tail_are_kept_however_the_output_is_cut() {
        let directory = tempfile::tempdir().unwrap();
        let mut rng = fastrand::Rng::with_seed(7);
        for case in 0..300 {
            let output: Vec<u8> = (0..rng.usize(1..200)).map(|_| rng.u8(..)).collect();
            let path = directory.path().join(case.to_string());
            let mut log = LogWriter::new(path.clone(), directory.path().into(), 40);
            for piece in output.chunks(rng.usize(1..90)) {
                log.write(piece).unwrap();
            }
            log.close().await.unwrap();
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
