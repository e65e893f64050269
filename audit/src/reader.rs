//! Reading the log, which always checks the chain.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::{Entry, LineError};

/// Several times the longest entry.
const LINE_BYTES: u64 = 4 << 20;

/// An entry that follows from the one before it.
#[derive(Clone, Debug)]
pub struct Line {
    /// What it says.
    pub entry: Entry,
    /// How it is written, with no line end.
    pub text: Vec<u8>,
}

/// A fault in the log. Reading can go on after it.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// A file cannot be read.
    #[error("cannot read {}: {cause}", path.display())]
    Io {
        /// The file or directory.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A line is no entry, or not the one that was written.
    #[error("{}, line {line}: {cause}", path.display())]
    Line {
        /// The file.
        path: PathBuf,
        /// The line in it.
        line: u64,
        /// What is wrong with it.
        cause: LineError,
    },
    /// An entry is whole, but does not follow the one before it.
    #[error(
        "{}, line {line}: entry {} does not follow from entry {after}, so entries were removed, \
         replaced or moved", path.display(), found.entry.seq
    )]
    Broken {
        /// The file.
        path: PathBuf,
        /// The line in it.
        line: u64,
        /// The entry before.
        after: u64,
        /// The entry.
        found: Box<Line>,
    },
}

/// The log's files in a directory, oldest first.
pub fn files(directory: &Path) -> Result<Vec<PathBuf>, ReadError> {
    let listed = fs::read_dir(directory).and_then(|all| all.map(|e| Ok(e?.path())).collect());
    let mut paths: Vec<PathBuf> =
        listed.map_err(|cause| ReadError::Io { path: directory.into(), cause })?;
    paths.retain(|path| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("jsonl")));
    paths.sort();
    Ok(paths)
}

/// The files of one log that is spread over `places`, each a file or a directory. Files that have
/// kept their numbers are put in order; any others stay in the order given.
pub fn gather(places: &[PathBuf]) -> Result<Vec<PathBuf>, ReadError> {
    let mut paths = Vec::new();
    for place in places {
        match place.metadata().map_err(|cause| ReadError::Io { path: place.clone(), cause })? {
            found if found.is_dir() => paths.extend(files(place)?),
            _ => paths.push(place.clone()),
        }
    }
    let number = |path: &PathBuf| {
        let name = path.file_name()?.to_str()?;
        name.strip_suffix(".jsonl")?.parse::<u64>().ok()
    };
    if paths.iter().all(|path| number(path).is_some()) {
        paths.sort_by_cached_key(number);
    }
    paths.dedup();
    Ok(paths)
}

/// The entries of some files, in order. The first need not be entry 1: old files may be archived.
/// Half a line at the very end is one that is still being written, and is passed over.
pub struct Reader {
    waiting: std::vec::IntoIter<PathBuf>,
    file: Option<BufReader<File>>,
    path: PathBuf,
    line: u64,
    /// The number and hash of the last entry, unless a fault came after it.
    last: Option<(u64, String)>,
    torn_bytes: u64,
}

impl Reader {
    /// Reads `paths` one after the other.
    pub fn new(paths: Vec<PathBuf>) -> Self {
        let waiting = paths.into_iter();
        Self { waiting, file: None, path: PathBuf::new(), line: 0, last: None, torn_bytes: 0 }
    }

    /// The length of the half line that was passed over at the end, once all has been read.
    pub fn torn_bytes(&self) -> u64 {
        self.torn_bytes
    }

    fn next_text(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            // Taken out, so that a file that fails is not tried again.
            let Some(mut file) = self.file.take() else {
                let Some(path) = self.waiting.next() else { return Ok(None) };
                (self.path, self.line) = (path, 0);
                self.file = Some(BufReader::new(File::open(&self.path)?));
                continue;
            };
            let mut text = Vec::new();
            if (&mut file).take(LINE_BYTES).read_until(b'\n', &mut text)? > 0 {
                (self.file, self.line) = (Some(file), self.line + 1);
                return Ok(Some(text));
            }
        }
    }

    fn check(&mut self, found: Line) -> Result<Line, ReadError> {
        let Entry { seq, prev, hash, .. } = &found.entry;
        match self.last.replace((*seq, hash.clone())) {
            Some((after, hash)) if after.checked_add(1) != Some(*seq) || hash != *prev => {
                let (path, line) = (self.path.clone(), self.line);
                Err(ReadError::Broken { path, line, after, found: found.into() })
            }
            _ => Ok(found),
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Line, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let raw = match self.next_text() {
                Ok(raw) => raw?,
                Err(cause) => return Some(Err(ReadError::Io { path: self.path.clone(), cause })),
            };
            let text = raw.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&raw).trim_ascii();
            let unfinished = !raw.ends_with(b"\n") && (raw.len() as u64) < LINE_BYTES;
            match Entry::open(text) {
                _ if text.is_empty() => {}
                Ok(entry) => return Some(self.check(Line { entry, text: text.to_vec() })),
                Err(LineError::Syntax(cause))
                    if unfinished && cause.is_eof() && self.waiting.len() == 0 =>
                {
                    self.torn_bytes = raw.len() as u64;
                    return None;
                }
                Err(cause) => {
                    self.last = None;
                    let (path, line) = (self.path.clone(), self.line);
                    return Some(Err(ReadError::Line { path, line, cause }));
                }
            }
        }
    }
}
