//! Files for a checkout that a session is already using: those of a patch, of other people's commits,
//! or of its `.git`.
//!
//! That checkout is hostile, so the runner does not write into it. This only gets the files ready, in a
//! private directory. The caller has them written from inside the sandbox.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use git2::Oid;
use sandstep_lfs::Pointer;
use sandstep_policy::Connection;

use super::budget::Budget;
use super::dot_git::PACK_DIRECTORY;
use super::git_index;
use super::manifest::Manifest;
use super::write_blob::MAX_LINK_BYTES;
use crate::content::copy_chunks;
use crate::context::Context;
use crate::convert::{ConvertError, read_lfs_pointer};
use crate::error::CheckoutError;
use crate::large_files::LargeFiles;
use crate::mirror::Target;
use crate::objects::{Blobs, GitMode, HistoryPack, Version};
use crate::refusal::Reason;
use crate::rules::{CommittedRules, FileAttributes, Filter, ReadBlob, Versions};
use crate::scratch::ScratchDir;

/// What to put in a checkout, in order. Dropping it deletes the files that it names.
pub struct FileUpdates {
    dir: ScratchDir,
    /// The paths are relative to the checkout's root.
    pub updates: Vec<FileUpdate>,
}

/// What one path should hold.
pub struct FileUpdate {
    /// The path.
    pub path: Vec<u8>,
    /// `None` if it should be gone.
    pub new: Option<NewFile>,
}

/// A file as a checkout has it.
pub enum NewFile {
    /// A regular file.
    Regular {
        /// The runner's own file that has its content.
        source: PathBuf,
        /// Whether it is executable.
        executable: bool,
    },
    /// A symbolic link with this target.
    Link(Vec<u8>),
    /// An empty directory, which stands for a submodule.
    Directory,
}

impl FileUpdates {
    /// The updates that give each path of `versions` its version. The attributes are those of `commit`,
    /// except where `versions` changes them. With `lfs`, a committed pointer gets its content from that
    /// connection. This blocks.
    pub(crate) fn of_versions(
        context: &Context,
        blobs: &Blobs<'_>,
        commit: Option<Oid>,
        versions: &Versions,
        content_of: ReadBlob<'_>,
        lfs: Option<&Connection>,
    ) -> Result<Self, CheckoutError> {
        let mut files = Self::empty(context)?;
        let mut converter = Converter {
            blobs,
            rules: CommittedRules::new(&blobs.odb, commit, versions, content_of)?,
            content_of,
            large_files: lfs
                .map(|connection| LargeFiles::new(context, connection, blobs.spooler.cancel)),
            budget: Budget::new(context.settings.checkout_bytes),
            unfilled: Vec::new(),
        };
        for (path, version) in versions {
            let new = match version {
                Some(version) => Some(converter.new_file(path, *version, files.next_source())?),
                None => None,
            };
            files.updates.push(FileUpdate { path: path.clone(), new });
        }
        converter.fill_pointers()?;
        // A file may take the place of a directory, and the other way round.
        files.updates.sort_by_key(|update| update.new.is_some());
        Ok(files)
    }

    /// The updates that give a `.git` the objects of `pack`, and put it on `commit` with its `manifest`.
    /// `boundary` has the commits whose parents it lacks. Each file comes after those that it refers to.
    /// This blocks.
    pub(crate) fn of_dot_git(
        context: &Context,
        target: &Target,
        blobs: &Blobs<'_>,
        pack: HistoryPack<'_>,
        boundary: &BTreeSet<Oid>,
        commit: Oid,
        manifest: &Manifest,
    ) -> Result<Self, CheckoutError> {
        let mut files = Self::empty(context)?;
        let pack_path = files.dir.path().join("new.pack");
        let index_path = files.dir.path().join("new.idx");
        let name = pack.write(blobs, context.settings.checkout_bytes, &pack_path, &index_path)?;
        files.add_to_dot_git(&format!("{PACK_DIRECTORY}/pack-{name}.pack"), pack_path);
        files.add_to_dot_git(&format!("{PACK_DIRECTORY}/pack-{name}.idx"), index_path);
        if !boundary.is_empty() {
            let lines: String = boundary.iter().map(|id| format!("{id}\n")).collect();
            files.add_text_to_dot_git("shallow", &lines)?;
        }
        let branch = &target.name;
        for kind in ["heads", "remotes/origin"] {
            files.add_text_to_dot_git(&format!("refs/{kind}/{branch}"), &format!("{commit}\n"))?;
        }
        files.add_text_to_dot_git("HEAD", &format!("ref: refs/heads/{branch}\n"))?;
        let index = git_index::write(files.dir.path(), &manifest.root, None)?;
        files.add_to_dot_git("index", index);
        Ok(files)
    }

    fn empty(context: &Context) -> io::Result<Self> {
        Ok(Self { dir: ScratchDir::new(&context.scratch_dir)?, updates: Vec::new() })
    }

    fn next_source(&self) -> PathBuf {
        self.dir.path().join(self.updates.len().to_string())
    }

    fn add_text_to_dot_git(&mut self, name: &str, text: &str) -> io::Result<()> {
        let source = self.next_source();
        fs::write(&source, text)?;
        self.add_to_dot_git(name, source);
        Ok(())
    }

    fn add_to_dot_git(&mut self, name: &str, source: PathBuf) {
        let new = Some(NewFile::Regular { source, executable: false });
        self.updates.push(FileUpdate { path: format!(".git/{name}").into(), new });
    }
}

/// Gives blobs the form that they have in a checkout.
struct Converter<'a> {
    blobs: &'a Blobs<'a>,
    rules: CommittedRules<'a>,
    content_of: ReadBlob<'a>,
    /// `None` if the checkout has no LFS content.
    large_files: Option<LargeFiles<'a>>,
    /// Limits that content.
    budget: Budget,
    /// The files that are yet to be given their LFS content.
    unfilled: Vec<(PathBuf, Pointer)>,
}

impl Converter<'_> {
    /// The content of a regular file goes to `source`.
    fn new_file(
        &mut self,
        path: &[u8],
        version: Version,
        source: PathBuf,
    ) -> Result<NewFile, CheckoutError> {
        if version.mode == GitMode::Submodule {
            return Ok(NewFile::Directory);
        }
        let mut content = (self.content_of)(version.id)?;
        if version.mode == GitMode::Link {
            return Ok(NewFile::Link(content.read_range(0..MAX_LINK_BYTES + 1)?));
        }

        let FileAttributes { filter, conversion } = self.rules.attributes(path)?;
        if let (Some(Filter::Lfs), Some(large_files)) = (filter, &mut self.large_files) {
            // A pointer that a step wrote stays as it is. The server may not have its content.
            if let Some(pointer) = read_lfs_pointer(&content)?
                && self.blobs.odb.exists(version.id)
                && !self.rules.is_in_submodule(path)?
                && self.budget.spend_bytes(pointer.size()).is_ok()
            {
                large_files.add(path, pointer);
                self.unfilled.push((source.clone(), pointer));
            }
        } else if conversion.affects_checkout() {
            content = match conversion.to_checkout(version.id, content, self.blobs.spooler) {
                Ok(converted) => converted,
                Err(ConvertError::Refused(reason)) => Err(CheckoutError::refused(path, reason))?,
                Err(ConvertError::TooLarge) => Err(CheckoutError::refused(path, Reason::TooLarge))?,
                Err(ConvertError::Io(error)) => Err(error)?,
            };
        }
        copy_chunks(content.reader(), &mut File::create_new(&source)?)?;
        Ok(NewFile::Regular { source, executable: version.mode == GitMode::Executable })
    }

    fn fill_pointers(self) -> Result<(), CheckoutError> {
        let Some(large_files) = self.large_files.filter(|_| !self.unfilled.is_empty()) else {
            return Ok(());
        };
        let objects = match large_files.obtain() {
            // Someone else's bad pointer must not keep a session from committing its own work.
            Err(error @ CheckoutError::Lfs { .. }) if !error.retryable() => {
                tracing::warn!(%error, "a session gets LFS pointers in place of their content");
                return Ok(());
            }
            objects => objects?,
        };
        for (source, pointer) in self.unfilled {
            io::copy(&mut objects.open(&pointer)?, &mut File::create(source)?)?;
        }
        Ok(())
    }
}
