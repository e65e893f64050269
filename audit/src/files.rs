//! Names, finds and opens the log's files.
//!
//! A file is named after the number of its first entry, as in `000000000001.jsonl`. The writer sees
//! only its own directory. `sandstep audit` is also given archives, in which an operator may have
//! compressed the files with gzip, renamed them, or put other files beside them.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;

use crate::error::ReadError;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The directory in which a runner with this state directory keeps its log.
pub fn directory(state_dir: &Path) -> PathBuf {
    state_dir.join("audit")
}

/// The path of the file whose first entry has the number `seq`.
pub(crate) fn path_of_file_starting_at(directory: &Path, seq: u64) -> PathBuf {
    directory.join(format!("{seq:012}.jsonl"))
}

/// Lists the log's uncompressed files in `directory`, oldest first.
pub fn files(directory: &Path) -> Result<Vec<PathBuf>, ReadError> {
    let mut paths = list_sorted(directory)?;
    paths.retain(|path| has_extension(path, "jsonl"));
    Ok(paths)
}

/// What [`find_files`] found.
#[derive(Debug, Default)]
pub struct FoundFiles {
    /// The log's files, in the order in which to read them.
    pub files: Vec<PathBuf>,
    /// Files that will not be read, although the user may expect them to be: those with `.jsonl` in
    /// their name, and everything in a directory that has no file of the log.
    pub skipped: Vec<PathBuf>,
}

/// Finds the files of one log that is spread over `locations`, each a file or a directory. If all
/// the files are still named by number, they are sorted by it. Otherwise they keep the order given.
pub fn find_files(locations: &[PathBuf]) -> Result<FoundFiles, ReadError> {
    let mut found = FoundFiles::default();
    for location in locations {
        let metadata =
            location.metadata().map_err(|cause| ReadError::Io { path: location.clone(), cause })?;
        if metadata.is_dir() {
            found.add_directory(location)?;
        } else {
            found.files.push(location.clone());
        }
    }
    if found.files.iter().all(|path| number_in_name(path).is_some()) {
        found.files.sort_by_cached_key(|path| number_in_name(path));
    }
    found.files.dedup();
    Ok(found)
}

impl FoundFiles {
    fn add_directory(&mut self, directory: &Path) -> Result<(), ReadError> {
        let mut log_files = Vec::new();
        let mut other_files = Vec::new();
        for path in list_sorted(directory)? {
            if is_log_file(&path) {
                log_files.push(path);
            } else {
                other_files.push(path);
            }
        }
        // While gzip is running, and after `gzip --keep`, a file is there in both forms.
        log_files.dedup_by(|later, earlier| without_gz(later) == *earlier);
        if !log_files.is_empty() {
            other_files.retain(|path| file_name(path).to_ascii_lowercase().contains(".jsonl"));
        }
        self.files.extend(log_files);
        self.skipped.extend(other_files);
        Ok(())
    }
}

/// Opens a file or a pipe, and decompresses it if its first bytes are those of gzip.
pub(crate) fn open(path: &Path) -> io::Result<Box<dyn BufRead + Send>> {
    let mut file = BufReader::new(File::open(path)?);
    if file.fill_buf()?.starts_with(&GZIP_MAGIC) {
        return Ok(Box::new(BufReader::new(MultiGzDecoder::new(file))));
    }
    Ok(Box::new(file))
}

fn list_sorted(directory: &Path) -> Result<Vec<PathBuf>, ReadError> {
    let io_error = |cause| ReadError::Io { path: directory.into(), cause };
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory).map_err(io_error)? {
        paths.push(entry.map_err(io_error)?.path());
    }
    paths.sort();
    Ok(paths)
}

/// Whether the name is `*.jsonl`, `*.jsonl.gz` or `NUMBER.gz`.
fn is_log_file(path: &Path) -> bool {
    has_extension(&without_gz(path), "jsonl")
        || (has_extension(path, "gz") && number_in_name(path).is_some())
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

fn without_gz(path: &Path) -> PathBuf {
    if has_extension(path, "gz") { path.with_extension("") } else { path.to_owned() }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The number of a file's first entry, if the file is still named after it.
fn number_in_name(path: &Path) -> Option<u64> {
    let name = file_name(&without_gz(path));
    name.strip_suffix(".jsonl").unwrap_or(&name).parse().ok()
}
