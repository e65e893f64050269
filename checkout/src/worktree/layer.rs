//! One lower layer of a checkout that is an overlay. `layers` decides which to write and to keep.
//!
//! A layer and those below it form a *stack*, which shows the files of one commit, git's index of
//! them, and the mirror's packs. The bottom layer is whole. Each other one is *thin*: it holds only
//! what differs from the stack below it.
//!
//! A layer is never changed once it is written, and no file is ever linked into a second layer. So
//! the inodes and times that an index records stay true for as long as the stack exists.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;
use std::{io, iter};

use git2::Oid;
use rustix::fs::CWD;
use sandstep_policy::Connection;
use sandstep_sandbox::LowerLayers;

use super::destination::{Destination, make_opaque};
use super::dot_git::{self, EMPTY_DIRECTORIES, FILLED_DIRECTORIES, PACK_DIRECTORY};
use super::git_index;
use super::listing::{BLOCK_BYTES, Entry, Listing, NamedEntry};
use super::permissions::create_root;
use super::write_job::{FileSource, WriteJob};
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::error::CheckoutError;
use crate::extras::Extras;
use crate::scratch::ScratchDir;
use crate::settings::Owner;
use crate::store::{MirrorStore, StoredPack};

/// The disk space that the directories of a `.git` take.
const GIT_DIRECTORIES_BYTES: u64 =
    (FILLED_DIRECTORIES.len() + EMPTY_DIRECTORIES.len()) as u64 * BLOCK_BYTES;

/// What a stack is to show.
#[derive(Clone)]
pub(crate) struct LayerContent {
    pub(crate) connection: Arc<Connection>,
    pub(crate) extras: Extras,
    pub(crate) store: Arc<MirrorStore>,
    /// Packs of `store`, which hold the commit and its history.
    pub(crate) packs: Vec<StoredPack>,
    /// `None` for an empty repository.
    pub(crate) commit: Option<Oid>,
    pub(crate) owner: Option<Owner>,
}

/// Dropping it deletes its directory. It keeps the layers below it.
pub(crate) struct Layer {
    dir: ScratchDir,
    below: Option<Arc<Layer>>,
    pub(crate) commit: Option<Oid>,
    pub(crate) written_at: Instant,
    /// The files that the whole stack shows.
    pub(super) root: Arc<Listing>,
    /// The packs that the whole stack shows, and the directory of the store that they came from.
    packs: Vec<StoredPack>,
    store_dir: PathBuf,
    /// The size of the index that the stack shows.
    index_bytes: u64,
    pub(crate) cost: LayerCost,
}

/// What a layer adds to the stack below it.
#[derive(Default)]
pub(crate) struct LayerCost {
    /// The disk space of its files and packs, estimated on the high side.
    pub(crate) content_bytes: u64,
    /// The size of its index, if it has one.
    pub(crate) index_bytes: u64,
    /// The entries of the listings that it does not share with the stack below.
    pub(crate) listed_entries: usize,
}

impl Layer {
    /// Writes a new directory in `layers_dir` that shows `content` when it is put over `below`,
    /// which must be of the same connection, extras and owner. This blocks.
    pub(crate) fn write(
        context: &Context,
        layers_dir: &Path,
        content: &LayerContent,
        below: Option<Arc<Self>>,
        cancel: &CancelFlag,
    ) -> Result<Self, CheckoutError> {
        let mut layer = Self {
            dir: create_root(layers_dir, content.owner)?,
            commit: content.commit,
            written_at: Instant::now(),
            root: below.as_ref().map(|below| below.root.clone()).unwrap_or_default(),
            packs: Vec::new(),
            store_dir: content.store.dir().to_owned(),
            index_bytes: below.as_ref().map_or(0, |below| below.index_bytes),
            cost: LayerCost { content_bytes: GIT_DIRECTORIES_BYTES, ..LayerCost::default() },
            below,
        };
        let git_dir = layer.dir.path().join(".git");
        dot_git::create_directories(&git_dir, &FILLED_DIRECTORIES)?;
        if layer.below.is_none() {
            dot_git::create_directories(&git_dir, &EMPTY_DIRECTORIES)?;
        }
        if layer.below.as_ref().is_none_or(|below| below.commit != content.commit) {
            layer.write_files(context, content, cancel)?;
            layer.index_bytes = git_index::write(&git_dir, &layer.root, None)?.metadata()?.len();
            layer.cost.index_bytes = layer.index_bytes;
        }
        layer.copy_packs(&git_dir, content)?;
        dot_git::set_owner_recursively(&git_dir, content.owner)?;
        layer.written_at = Instant::now();
        Ok(layer)
    }

    fn write_files(
        &mut self,
        context: &Context,
        content: &LayerContent,
        cancel: &CancelFlag,
    ) -> Result<(), CheckoutError> {
        let destination = match self.below {
            Some(_) => Destination::ThinLayer,
            None => Destination::InPlace,
        };
        let never_pause = CancelFlag::default();
        let LayerContent { connection, extras, store, owner, commit, .. } = content;
        let job = WriteJob::new(
            context,
            FileSource { connection, store, extras },
            *owner,
            destination,
            cancel,
            &never_pause,
        );
        let root = job.run(self.dir.path(), &self.root, *commit)?;
        self.cost.add_directory(&root, &self.root);
        self.root = Arc::new(root);
        Ok(())
    }

    fn copy_packs(&mut self, git_dir: &Path, content: &LayerContent) -> io::Result<()> {
        match &self.below {
            Some(below) if below.store_dir == self.store_dir => self.packs.clone_from(&below.packs),
            // The mirror has been replaced, and what only the old one held goes with it.
            Some(_) => make_opaque(CWD, git_dir.join(PACK_DIRECTORY).as_os_str().as_bytes())?,
            None => {}
        }
        let mut missing = content.packs.clone();
        missing.retain(|pack| !self.packs.contains(pack));
        for pack in &missing {
            dot_git::copy_pack(git_dir, &content.store, pack)?;
        }
        self.cost.content_bytes += dot_git::disk_bytes_of(&missing);
        self.packs.extend(missing);
        Ok(())
    }

    /// Whether this stack will do for `content`, which must be of the same connection, extras and owner.
    pub(crate) fn shows(&self, content: &LayerContent) -> bool {
        self.commit == content.commit
            && self.store_dir == content.store.dir()
            && content.packs.iter().all(|pack| self.packs.contains(pack))
    }

    /// This layer, and then each one below it.
    pub(crate) fn stack(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        iter::successors(Some(self), |layer| layer.below.as_ref())
    }

    /// The number of layers in this stack.
    pub(crate) fn depth(self: &Arc<Self>) -> usize {
        self.stack().count()
    }

    /// The disk space that the stack's packs take, with their indexes.
    pub(crate) fn history_bytes(&self) -> u64 {
        dot_git::disk_bytes_of(&self.packs)
    }

    /// This stack, for a sandbox to mount.
    pub(crate) fn to_lower_layers(self: &Arc<Self>) -> LowerLayers {
        let git_bytes = GIT_DIRECTORIES_BYTES + self.index_bytes + self.history_bytes();
        LowerLayers {
            names: self.stack().map(|layer| layer.dir.name()).collect(),
            disk_bytes: self.root.disk_bytes() + git_bytes,
            lease: self.clone(),
        }
    }
}

impl LayerCost {
    /// Adds what was written to turn the directory `old` into `new`.
    fn add_directory(&mut self, new: &Listing, old: &Listing) {
        self.listed_entries += new.entries.len();
        let whiteouts = old.entries.iter().filter(|named| new.get(&named.name).is_none());
        self.content_bytes += (1 + whiteouts.count() as u64) * BLOCK_BYTES;
        for NamedEntry { name, entry } in &new.entries {
            let old_listing = old.get(name).and_then(Entry::listing);
            if entry.listing().zip(old_listing).is_some_and(|(new, old)| Arc::ptr_eq(new, old)) {
                continue;
            }
            match (entry, old.get(name)) {
                (Entry::Submodule { files: Some(new), .. }, _) => {
                    self.listed_entries += new.total_entries;
                    self.content_bytes += new.disk_bytes() + GIT_DIRECTORIES_BYTES;
                }
                (Entry::Dir(new), Some(Entry::Dir(old))) => self.add_directory(new, old),
                (Entry::Dir(new), _) => self.add_directory(new, &Listing::default()),
                (Entry::Blob(new), Some(Entry::Blob(old))) if new.stamp == old.stamp => {}
                _ => self.content_bytes += entry.bytes() + BLOCK_BYTES,
            }
        }
    }
}
