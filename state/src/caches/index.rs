//! An index in memory of the copies on disk, through which they are found, added and removed.
//!
//! The runner keeps one behind a lock, and the `sandstep` command builds one to list or clear
//! caches. Nothing is stored but the copies themselves: the index is rebuilt from their headers,
//! and a file's modification time is when it was last used. All methods but `list` block.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sandstep_protocol::CacheCopy;
use tempfile::NamedTempFile;

use super::eviction::{Candidate, over_the_limits};
use super::filter::CacheFilter;
use super::header::Header;
use super::key::{BranchRole, CacheKey};
use super::limits::CacheLimits;
use crate::error::with_path;

/// The subdirectory of the caches' directory that holds the copies.
const COPIES_DIRECTORY: &str = "copies";

/// A copy that is open for reading. It stays whole even if it is replaced or removed meanwhile.
pub struct OpenCopy {
    /// The file's first line.
    pub header: Header,
    /// The file, positioned at its start.
    pub file: File,
}

/// What the index knows about one copy.
struct IndexEntry {
    header: Header,
    file_bytes: u64,
    last_used: SystemTime,
}

impl IndexEntry {
    fn read(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let header = Header::read(&mut BufReader::new(file))?;
        if !path.ends_with(header.key.file_name()) {
            return Err(io::Error::other("it is not under its own name"));
        }
        Ok(Self { header, file_bytes: metadata.len(), last_used: metadata.modified()? })
    }

    fn candidate<'a>(&'a self, file_name: &'a str) -> Candidate<'a> {
        let team = &self.header.key.team;
        Candidate { file_name, team, bytes: self.file_bytes, last_used: self.last_used }
    }

    /// Describes the copy as the API shows it.
    fn describe(&self) -> CacheCopy {
        let Header { key, job_id, saved_at, .. } = self.header.clone();
        CacheCopy {
            team: key.team,
            connection: key.connection,
            name: key.name,
            branch: key.branch,
            base: key.role == BranchRole::Base,
            job_id,
            bytes: self.file_bytes,
            saved_at,
            used_at: self.last_used.try_into().unwrap_or(saved_at),
        }
    }
}

/// All the copies on disk.
pub struct CacheIndex {
    directory: PathBuf,
    /// The copies, by the name of their file.
    entries: HashMap<String, IndexEntry>,
}

impl CacheIndex {
    /// Indexes the copies under `caches_directory`. Anything there that is not a readable copy is
    /// deleted, since no limit would ever remove it.
    pub fn open(caches_directory: &Path) -> io::Result<Self> {
        let mut index = Self::empty(caches_directory);
        fs::create_dir_all(&index.directory)?;
        for file in fs::read_dir(&index.directory)? {
            let path = file?.path();
            match IndexEntry::read(&path) {
                Ok(entry) => index.insert(entry),
                Err(error) => {
                    tracing::warn!(?path, %error, "removing a cache that cannot be read");
                    remove_file_or_directory(&path)?;
                }
            }
        }
        Ok(index)
    }

    /// Indexes the copies without changing anything, so that they can be listed beside a runner.
    pub(crate) fn open_read_only(caches_directory: &Path) -> io::Result<Self> {
        let mut index = Self::empty(caches_directory);
        if !index.directory.try_exists()? {
            return Ok(index);
        }
        for file in fs::read_dir(&index.directory)? {
            match IndexEntry::read(&file?.path()) {
                Ok(entry) => index.insert(entry),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error),
                // The runner has just removed the file, or will remove it at its next start.
                Err(_) => {}
            }
        }
        Ok(index)
    }

    fn empty(caches_directory: &Path) -> Self {
        Self { directory: caches_directory.join(COPIES_DIRECTORY), entries: HashMap::new() }
    }

    fn insert(&mut self, entry: IndexEntry) {
        self.entries.insert(entry.header.key.file_name(), entry);
    }

    /// The directory that holds the copies.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Opens the best copy that a step with `key` may read, and marks it as used. Of two copies
    /// that the step prefers equally, the one that was saved later is the better.
    pub fn open_best_copy(
        &mut self,
        key: &CacheKey,
        limits: &CacheLimits,
    ) -> io::Result<Option<OpenCopy>> {
        let mut candidates = Vec::new();
        for entry in self.entries.values_mut() {
            let fits = entry.header.unpacked_bytes <= limits.max_copy_bytes;
            if fits && let Some(preference) = key.preference_for(&entry.header.key) {
                candidates.push((preference, entry));
            }
        }
        let best = candidates
            .into_iter()
            .max_by_key(|(preference, entry)| (*preference, entry.header.saved_at));
        let Some((_, entry)) = best else { return Ok(None) };

        let path = self.directory.join(entry.header.key.file_name());
        let file = File::open(&path).map_err(with_path(&path))?;
        entry.last_used = SystemTime::now();
        file.set_modified(entry.last_used)?;
        Ok(Some(OpenCopy { header: entry.header.clone(), file }))
    }

    /// Makes `file` its branch's copy, in place of any earlier one, and returns the file's size.
    /// Other copies are removed if the limits require it.
    ///
    /// Returns `None`, and changes nothing, if the only room for it is another team's share.
    pub fn replace_copy(
        &mut self,
        header: Header,
        file: NamedTempFile,
        limits: &CacheLimits,
    ) -> io::Result<Option<u64>> {
        let file_name = header.key.file_name();
        let file_bytes = file.as_file().metadata()?.len();
        let entry = IndexEntry { header, file_bytes, last_used: SystemTime::now() };

        let mut copies = vec![entry.candidate(&file_name)];
        copies.extend(self.candidates().filter(|copy| copy.file_name != file_name));
        let excess = over_the_limits(copies, limits);
        if excess.contains(&file_name) {
            return Ok(None);
        }
        file.as_file().set_modified(entry.last_used)?;
        file.persist(self.directory.join(&file_name))?;
        self.insert(entry);
        self.remove(excess)?;
        Ok(Some(file_bytes))
    }

    /// Removes a copy that turned out to be damaged, unless another job has replaced it meanwhile.
    pub fn remove_damaged(&mut self, damaged: &Header) -> io::Result<()> {
        let file_name = damaged.key.file_name();
        match self.entries.get(&file_name) {
            Some(entry) if entry.header.job_id == damaged.job_id => self.remove(vec![file_name]),
            _ => Ok(()),
        }
    }

    /// Lists the copies that match, the most recently used first.
    pub fn list(&self, filter: &CacheFilter) -> Vec<CacheCopy> {
        let mut copies: Vec<_> = self.matching(filter).map(IndexEntry::describe).collect();
        copies.sort_by_key(|copy| Reverse(copy.used_at));
        copies
    }

    /// Removes the copies that match, and returns the list of them.
    pub fn clear(&mut self, filter: &CacheFilter) -> io::Result<Vec<CacheCopy>> {
        let cleared = self.list(filter);
        let file_names = self.matching(filter).map(|entry| entry.header.key.file_name()).collect();
        self.remove(file_names)?;
        // A copy may be cleared because it is poisoned, so a power cut must not bring it back.
        File::open(&self.directory)?.sync_all()?;
        Ok(cleared)
    }

    /// Removes copies until the rest are within the limits.
    pub fn trim(&mut self, limits: &CacheLimits) -> io::Result<()> {
        self.remove(over_the_limits(self.candidates().collect(), limits))
    }

    fn matching(&self, filter: &CacheFilter) -> impl Iterator<Item = &IndexEntry> {
        self.entries.values().filter(|entry| filter.matches(&entry.header.key))
    }

    fn candidates(&self) -> impl Iterator<Item = Candidate<'_>> {
        self.entries.iter().map(|(file_name, entry)| entry.candidate(file_name))
    }

    fn remove(&mut self, file_names: Vec<String>) -> io::Result<()> {
        for file_name in file_names {
            remove_file_or_directory(&self.directory.join(&file_name))?;
            self.entries.remove(&file_name);
        }
        Ok(())
    }
}

/// Removes a copy, or a directory that an operator has put among the copies.
fn remove_file_or_directory(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        _ => fs::remove_file(path),
    }
}
