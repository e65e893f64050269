//! Reads a runner's patch as it arrives, and makes a [`PatchPreview`] of it in bounded memory.
//!
//! The runner wrote the patch's headers, but a step chose the names and the content. Every line of
//! a text hunk starts with a marker, and a line of binary data has no space. So no content can pass
//! for a header.
//!
//! A step might pad its patch to push a change out of sight. Every file is therefore listed, and the
//! room for diffs is shared out evenly, so that a large file cannot crowd out a small one.

mod printable;
#[cfg(test)]
mod tests;

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use sandstep_workflow::{FileChange, PatchPreview};
use sha2::{Digest, Sha256};
use tokio::io::AsyncWrite;

use self::printable::printable;

/// The room for the diffs of all files together.
const MAX_DIFF_BYTES: usize = 64 << 10;
/// The room for the list of files. With the diffs and the shell step's own list of paths, it must
/// fit in one Temporal payload.
const MAX_LIST_BYTES: usize = 1 << 20;
/// What a file takes of that room besides its path.
const BYTES_PER_FILE: usize = 100;
/// The rest of a longer line is dropped. No header is so long, and no diff has room for such a line.
const MAX_LINE_BYTES: usize = MAX_DIFF_BYTES + 1;

/// Why a patch has no preview.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PreviewError {
    #[error("the bytes that the runner sent do not have the digest that it reported")]
    WrongDigest,
    #[error("it changes {0} files, which is too many to list; limit the node with `paths`")]
    TooManyFiles(usize),
    #[error("it is not in the format that the runner writes")]
    Malformed,
}

/// Which part of a file's patch the next line belongs to.
#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Header,
    Text,
    Binary,
}

/// Takes a patch's bytes, in pieces of any size.
#[derive(Default)]
pub struct PatchReader {
    digest: Sha256,
    bytes: u64,
    /// The start of a line whose end has not come yet.
    line: Vec<u8>,
    part: Part,
    files: Vec<FileChange>,
    /// Also counts the files that came after the list was full.
    file_count: usize,
    list_bytes: usize,
    diff_bytes: usize,
    is_malformed: bool,
}

impl PatchReader {
    fn take(&mut self, bytes: &[u8]) {
        self.digest.update(bytes);
        self.bytes += bytes.len() as u64;
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let text = piece.strip_suffix(b"\n");
            let content = text.unwrap_or(piece);
            let room = MAX_LINE_BYTES - self.line.len();
            self.line.extend_from_slice(&content[..content.len().min(room)]);
            if text.is_some() {
                let mut line = std::mem::take(&mut self.line);
                self.take_line(&line);
                line.clear();
                self.line = line;
            }
        }
    }

    /// The preview, if the bytes that were taken have the digest `sha256`.
    pub fn finish(mut self, job_id: &str, sha256: &str) -> Result<PatchPreview, PreviewError> {
        if hex::encode(self.digest.finalize_reset()) != sha256 {
            return Err(PreviewError::WrongDigest);
        }
        if self.is_malformed || !self.line.is_empty() {
            return Err(PreviewError::Malformed);
        }
        if self.list_bytes > MAX_LIST_BYTES {
            return Err(PreviewError::TooManyFiles(self.file_count));
        }
        self.share_out_room();
        Ok(PatchPreview {
            target: None,
            job_id: job_id.to_owned(),
            sha256: sha256.to_owned(),
            bytes: self.bytes,
            machine: None,
            files: self.files,
        })
    }

    fn take_line(&mut self, line: &[u8]) {
        if let Some(names) = line.strip_prefix(b"diff --git ") {
            return self.begin_file(names);
        }
        if self.list_bytes > MAX_LIST_BYTES {
            return;
        }
        let Some(file) = self.files.last_mut() else {
            self.is_malformed = true;
            return;
        };
        if self.part == Part::Header && line.starts_with(b"@@ ") {
            self.part = Part::Text;
        }
        match self.part {
            Part::Header if line == b"GIT binary patch" => {
                file.binary = true;
                self.part = Part::Binary;
            }
            Part::Header => self.is_malformed |= !read_header(file, &printable(line)),
            Part::Text => self.diff_bytes += add_hunk_line(file, line),
            Part::Binary => {}
        }
    }

    fn begin_file(&mut self, names: &[u8]) {
        // Not after every file, since sharing out takes a pass over all of them.
        if self.diff_bytes > 16 * MAX_DIFF_BYTES {
            self.share_out_room();
        }
        let path = path_in(&printable(names));
        self.is_malformed |= path.is_none();
        let path = path.unwrap_or_default();
        self.part = Part::Header;
        self.file_count += 1;
        self.list_bytes += path.len() + BYTES_PER_FILE;
        if self.list_bytes <= MAX_LIST_BYTES {
            self.files.push(FileChange { path, ..FileChange::default() });
        }
    }

    /// Cuts the diffs to fit. From the shortest up, each may have an equal share of what is left.
    fn share_out_room(&mut self) {
        let mut files = Vec::from_iter(self.files.iter_mut().filter(|file| !file.diff.is_empty()));
        // One that is cut already was longer than all the room, or than an earlier share of it.
        files.sort_by_key(|file| (file.cut, file.diff.len()));
        let count = files.len();
        let mut room = MAX_DIFF_BYTES;
        for (position, file) in files.into_iter().enumerate() {
            let share = room / (count - position);
            if file.diff.len() > share {
                let fitting = &file.diff.as_bytes()[..share];
                let last_line_end = fitting.iter().rposition(|byte| *byte == b'\n');
                file.diff.truncate(last_line_end.map_or(0, |end| end + 1));
                file.diff.shrink_to_fit();
                file.cut = true;
            }
            room -= file.diff.len();
        }
        self.diff_bytes = MAX_DIFF_BYTES - room;
    }
}

/// The path in `a/PATH b/PATH`. The runner writes no renames, so the two must be the same.
fn path_in(names: &str) -> Option<String> {
    let (old, new) = names.split_at_checked(names.len() / 2)?;
    let path = old.replacen("a/", "", 1);
    (new.strip_prefix(' ')?.replacen("b/", "", 1) == path).then_some(path)
}

/// Is false for a line that the runner does not write, which could hide a change.
fn read_header(file: &mut FileChange, line: &str) -> bool {
    let after = |start: &str| line.strip_prefix(start).map(String::from);
    if let Some(mode) = after("old mode ").or_else(|| after("deleted file mode ")) {
        file.old_mode = Some(mode);
    } else if let Some(mode) = after("new mode ").or_else(|| after("new file mode ")) {
        file.new_mode = Some(mode);
    } else if let Some(index) = line.strip_prefix("index ") {
        if let Some((_, mode)) = index.split_once(' ') {
            file.old_mode = Some(mode.to_owned());
            file.new_mode = Some(mode.to_owned());
        }
    } else {
        return line.starts_with("--- ") || line.starts_with("+++ ");
    }
    true
}

/// Counts the line, and keeps it if there may be room. Gives how many bytes it kept.
fn add_hunk_line(file: &mut FileChange, line: &[u8]) -> usize {
    file.added += u64::from(line.starts_with(b"+"));
    file.removed += u64::from(line.starts_with(b"-"));
    if file.cut {
        return 0;
    }
    let line = printable(line) + "\n";
    if file.diff.len() + line.len() > MAX_DIFF_BYTES {
        file.cut = true;
        return 0;
    }
    file.diff.push_str(&line);
    line.len()
}

impl AsyncWrite for PatchReader {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().take(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
