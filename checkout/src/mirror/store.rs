//! A mirror's files.
//!
//! A store only grows. To repair, compact or evict one, it is retired and another is fetched; its
//! files go when the last checkout that needs its objects does.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io};

use git2::{Repository, RepositoryOpenFlags};

use super::Key;
use crate::scratch::{discard, random_name};

/// Every fetch adds a pack, and every lookup of a missing object reads all their indexes.
const MAX_PACKS: usize = 128;

/// A file whose presence lets a later run keep the store.
const KEEP: &str = "sandstep-keep";
/// A file whose presence says that some small file in the packs is a delta of a large one.
const LARGE_BASES: &str = "sandstep-large-bases";

const CONFIG: &str = "\
[core]\n\trepositoryformatversion = 0\n\tbare = true\n\
[http]\n\tfollowRedirects = false\n";

pub(crate) struct Store {
    key: Key,
    dir: PathBuf,
    retired: AtomicBool,
}

/// A pack and its index. The name comes from the content.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Pack {
    pub(crate) stem: String,
    pub(crate) bytes: u64,
    pub(crate) index_bytes: u64,
}

impl Store {
    pub(super) fn create(parent: &Path, key: Key) -> io::Result<Self> {
        let dir = parent.join(format!("{:032x}-{}", key.0, random_name()));
        // Retired until it is whole, so that a failure removes it.
        let store = Self { key, dir, retired: AtomicBool::new(true) };
        init_bare(&store.dir)?;
        fs::write(store.dir.join(KEEP), "")?;
        store.retired.store(false, Ordering::Relaxed);
        Ok(store)
    }

    #[cfg(test)]
    pub(crate) fn for_test(parent: &Path) -> Self {
        Self::create(parent, Key(0)).expect("make a store")
    }

    /// The store that an earlier run left in `dir`, with its size.
    pub(super) fn adopt(dir: &Path) -> Option<(Self, u64)> {
        let (key, _) = dir.file_name()?.to_str()?.split_once('-')?;
        let key = Key(u128::from_str_radix(key, 16).ok()?);
        let store = Self { key, dir: dir.to_owned(), retired: AtomicBool::new(false) };
        // Anything else among the packs is a download that a crash cut off.
        for entry in fs::read_dir(store.pack_dir()).ok()?.flatten() {
            if !entry.file_name().as_encoded_bytes().starts_with(b"pack-") {
                fs::remove_file(entry.path()).ok()?;
            }
        }
        let bytes = store.packs().ok()?.iter().map(|pack| pack.bytes).sum();
        dir.join(KEEP).exists().then_some((store, bytes))
    }

    pub(crate) fn key(&self) -> Key {
        self.key
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(crate) fn pack_dir(&self) -> PathBuf {
        self.dir.join("objects/pack")
    }

    pub(crate) fn open(&self) -> Result<Repository, git2::Error> {
        open(&self.dir)
    }

    pub(crate) fn packs(&self) -> io::Result<Vec<Pack>> {
        let mut packs = Vec::new();
        for entry in fs::read_dir(self.pack_dir())? {
            let entry = entry?;
            if let Some(stem) = entry.file_name().to_str().and_then(|n| n.strip_suffix(".pack")) {
                let index = fs::metadata(entry.path().with_extension("idx"));
                packs.push(Pack {
                    stem: stem.to_owned(),
                    bytes: entry.metadata()?.len(),
                    index_bytes: index.map_or(0, |index| index.len()),
                });
            }
        }
        Ok(packs)
    }

    /// Whether libgit2 might load a large file in order to read a small one.
    pub(crate) fn has_large_bases(&self) -> bool {
        self.dir.join(LARGE_BASES).exists()
    }

    pub(crate) fn note_large_bases(&self) -> io::Result<()> {
        fs::write(self.dir.join(LARGE_BASES), "")
    }

    /// Whether more should be fetched into this store, where mirrors may take `max_bytes`.
    pub(super) fn is_fit(&self, max_bytes: u64) -> bool {
        let Ok(packs) = self.packs() else { return false };
        let sizes = || packs.iter().map(|pack| pack.bytes);
        // A repository that is over the limit by itself would otherwise be fetched anew each time.
        let bloated = sizes().sum::<u64>() > max_bytes.max(2 * sizes().max().unwrap_or(0));
        !self.retired.load(Ordering::Relaxed) && packs.len() < MAX_PACKS && !bloated
    }

    pub(crate) fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
        let _ = fs::remove_file(self.dir.join(KEEP));
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if *self.retired.get_mut() {
            discard(std::mem::take(&mut self.dir));
        }
    }
}

/// Makes the empty directory `dir` a bare repository, with no template and no probing.
fn init_bare(dir: &Path) -> io::Result<()> {
    for child in ["objects/info", "objects/pack", "refs"] {
        fs::create_dir_all(dir.join(child))?;
    }
    fs::write(dir.join("config"), CONFIG)?;
    fs::write(dir.join("HEAD"), "ref: refs/heads/unused\n")
}

/// Opens a repository of ours. `Repository::open_bare` would ignore the shallow boundary.
fn open(dir: &Path) -> Result<Repository, git2::Error> {
    let flags =
        RepositoryOpenFlags::NO_SEARCH | RepositoryOpenFlags::BARE | RepositoryOpenFlags::NO_DOTGIT;
    Repository::open_ext(dir, flags, std::iter::empty::<&OsStr>())
}
