//! The directory that holds a mirror: a bare repository whose objects are all in packs.
//!
//! No step can reach a store, and a store only grows. To repair, compact or evict a mirror, its
//! store is *retired* and a new one is fetched. A retired store stays on disk until the last
//! checkout that needs its objects has been dropped.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io, mem};

use git2::{Repository, RepositoryOpenFlags};
use sandstep_policy::Connection;

use crate::host_paths::random_name;
use crate::limits::HISTORY_DEPTH;
use crate::scratch::remove_in_background;

/// Every fetch adds a pack, and every lookup of a missing object reads the indexes of all packs.
const MAX_PACKS: usize = 128;

/// This empty file marks a store that is complete and not retired. A restart keeps only those.
const KEEP_MARKER: &str = "sandstep-keep";
/// This empty file marks a store in which some small blob is a delta of a large one.
const LARGE_BASES_MARKER: &str = "sandstep-large-bases";

/// libgit2 is given no HTTP URL. Should it ever get one, it must not follow a redirect.
const CONFIG: &str = "\
[core]\n\trepositoryformatversion = 0\n\tbare = true\n\
[http]\n\tfollowRedirects = false\n";

/// Identifies a connection's mirror. Two connections never share one, even for the same URL.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct MirrorId(u128);

impl MirrorId {
    /// `depth` is the one to which the mirror is fetched.
    pub(crate) fn for_connection(connection: &Connection, depth: i32) -> Self {
        let mut identity =
            format!("{:?}", (&connection.team, &connection.name, connection.url.as_str()));
        // The usual mirror has no suffix, so that one which an earlier release fetched is still found.
        if depth != HISTORY_DEPTH {
            identity += &format!(" {depth}");
        }
        // Layers and spare checkouts go by this id, and those from before a reload have the packs.
        if connection.isolate_history {
            identity += " isolated";
        }
        let digest = openssl::sha::sha256(identity.as_bytes());
        let mut first_half = [0; 16];
        first_half.copy_from_slice(&digest[..16]);
        Self(u128::from_be_bytes(first_half))
    }

    pub(crate) fn to_hex(self) -> String {
        format!("{:032x}", self.0)
    }

    /// A new name for a store's directory. A retired store may still be there beside the new one.
    fn new_dir_name(self) -> String {
        format!("{}-{}", self.to_hex(), random_name())
    }

    pub(crate) fn from_dir_name(name: &str) -> Option<Self> {
        let (hex, _random) = name.split_once('-')?;
        u128::from_str_radix(hex, 16).ok().map(Self)
    }
}

pub(crate) struct MirrorStore {
    id: MirrorId,
    dir: PathBuf,
    retired: AtomicBool,
}

/// A pack in a store, with its index.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct StoredPack {
    /// The name of both files, without `.pack` or `.idx`. It holds the pack's checksum, so two
    /// packs with the same name have the same content.
    stem: String,
    pub(crate) bytes: u64,
    pub(crate) index_bytes: u64,
}

impl StoredPack {
    pub(crate) fn file_name(&self, extension: &str) -> String {
        format!("{}.{extension}", self.stem)
    }
}

impl MirrorStore {
    /// Makes an empty store in `parent`. It is written by hand, so that libgit2 copies no template
    /// from the host and does not probe the file system.
    pub(crate) fn create(parent: &Path, id: MirrorId) -> io::Result<Self> {
        // The store counts as retired until it is complete, so that a failure removes it.
        let store =
            Self { id, dir: parent.join(id.new_dir_name()), retired: AtomicBool::new(true) };
        for child in ["objects/info", "objects/pack", "refs"] {
            fs::create_dir_all(store.dir.join(child))?;
        }
        fs::write(store.dir.join("config"), CONFIG)?;
        fs::write(store.dir.join("HEAD"), "ref: refs/heads/unused\n")?;
        fs::write(store.dir.join(KEEP_MARKER), "")?;
        store.retired.store(false, Ordering::Relaxed);
        Ok(store)
    }

    /// The store that an earlier run left in `dir`. `None` if it is not worth keeping.
    pub(crate) fn reopen(dir: &Path) -> Option<Self> {
        let id = MirrorId::from_dir_name(dir.file_name()?.to_str()?)?;
        let store = Self { id, dir: dir.to_owned(), retired: AtomicBool::new(false) };
        // A file with any other name is a download that a crash cut off.
        for entry in fs::read_dir(store.pack_dir()).ok()?.flatten() {
            if !entry.file_name().as_encoded_bytes().starts_with(b"pack-") {
                fs::remove_file(entry.path()).ok()?;
            }
        }
        dir.join(KEEP_MARKER).exists().then_some(store)
    }

    pub(crate) fn id(&self) -> MirrorId {
        self.id
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(crate) fn pack_dir(&self) -> PathBuf {
        self.dir.join("objects/pack")
    }

    pub(crate) fn open_repository(&self) -> Result<Repository, git2::Error> {
        // `Repository::open_bare` would ignore the `shallow` file, which says where history ends.
        let flags = RepositoryOpenFlags::NO_SEARCH
            | RepositoryOpenFlags::BARE
            | RepositoryOpenFlags::NO_DOTGIT;
        let no_ceiling_dirs = std::iter::empty::<&OsStr>();
        Repository::open_ext(&self.dir, flags, no_ceiling_dirs)
    }

    pub(crate) fn packs(&self) -> io::Result<Vec<StoredPack>> {
        let mut packs = Vec::new();
        for entry in fs::read_dir(self.pack_dir())? {
            let entry = entry?;
            let name = entry.file_name();
            let Some(stem) = name.to_str().and_then(|name| name.strip_suffix(".pack")) else {
                continue;
            };
            let index = fs::metadata(entry.path().with_extension("idx"));
            packs.push(StoredPack {
                stem: stem.to_owned(),
                bytes: entry.metadata()?.len(),
                index_bytes: index.map_or(0, |index| index.len()),
            });
        }
        Ok(packs)
    }

    /// Whether libgit2 might load a large blob into memory in order to read a small one.
    pub(crate) fn has_large_bases(&self) -> bool {
        self.dir.join(LARGE_BASES_MARKER).exists()
    }

    pub(crate) fn mark_large_bases(&self) -> io::Result<()> {
        fs::write(self.dir.join(LARGE_BASES_MARKER), "")
    }

    /// Whether the next fetch should go into this store, given the disk space for all mirrors.
    pub(crate) fn can_grow(&self, mirrors_bytes: u64) -> bool {
        let Ok(packs) = self.packs() else { return false };
        // A repository can be over the limit after a single fetch. It gets twice that much, or
        // every request would download all of it again.
        let largest_pack = packs.iter().map(|pack| pack.bytes).max().unwrap_or(0);
        let max_bytes = mirrors_bytes.max(2 * largest_pack);
        !self.is_retired() && packs.len() < MAX_PACKS && total_bytes(&packs) <= max_bytes
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.retired.load(Ordering::Relaxed)
    }

    /// Stops further fetches into this store, and has it deleted when it is dropped. This blocks.
    pub(crate) fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
        // The directory may be damaged or gone, which is one of the reasons to retire it.
        let _ = fs::remove_file(self.dir.join(KEEP_MARKER));
    }
}

impl Drop for MirrorStore {
    fn drop(&mut self) {
        if *self.retired.get_mut() {
            remove_in_background(mem::take(&mut self.dir));
        }
    }
}

/// The size of `packs`, without their indexes.
pub(crate) fn total_bytes(packs: &[StoredPack]) -> u64 {
    packs.iter().map(|pack| pack.bytes).sum()
}
