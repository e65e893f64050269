//! Files for a checkout that a session is already using: those of a patch, of other people's commits,
//! or of its `.git`.
//!
//! That checkout is hostile, so the runner does not write into it. This only gets the files ready, in a
//! private directory. The caller has them written from inside the sandbox.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use bstr::ByteSlice;
use git2::Oid;

use super::dot_git::PACK_DIRECTORY;
use super::git_index;
use super::manifest::Manifest;
use super::write_blob::MAX_LINK_BYTES;
use crate::content::{Content, copy_chunks};
use crate::context::Context;
use crate::convert::ConvertError;
use crate::error::{CheckoutError, StorageError};
use crate::limits::MAX_RULE_BYTES;
use crate::mirror::Target;
use crate::objects::{Blobs, CommitPaths, GitMode, HistoryPack, Version};
use crate::paths::{GITATTRIBUTES, join};
use crate::refusal::Reason;
use crate::rules::RuleStack;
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
    /// except where `versions` changes them. `content_of` reads a blob. This blocks.
    pub(crate) fn of_versions(
        context: &Context,
        blobs: &Blobs<'_>,
        commit: Option<Oid>,
        versions: &BTreeMap<Vec<u8>, Option<Version>>,
        content_of: &dyn Fn(Oid) -> Result<Content, StorageError>,
    ) -> Result<Self, CheckoutError> {
        let mut files = Self::empty(context)?;
        let mut converter = Converter {
            blobs,
            in_commit: CommitPaths::new(&blobs.odb, commit)?,
            versions,
            content_of,
            last_rules: None,
        };
        for (path, version) in versions {
            let new = match version {
                Some(version) => Some(converter.new_file(path, *version, files.next_source())?),
                None => None,
            };
            files.updates.push(FileUpdate { path: path.clone(), new });
        }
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
    in_commit: CommitPaths<'a>,
    versions: &'a BTreeMap<Vec<u8>, Option<Version>>,
    content_of: &'a dyn Fn(Oid) -> Result<Content, StorageError>,
    /// The last file's directory, and the rules that apply there.
    last_rules: Option<(Vec<u8>, RuleStack)>,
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

        let conversion = self.rules_for(path)?.attributes(path)?.conversion;
        if conversion.affects_checkout() {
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

    fn rules_for(&mut self, path: &[u8]) -> Result<&mut RuleStack, CheckoutError> {
        let dir = &path[..path.rfind("/").unwrap_or(0)];
        let rules = match self.last_rules.take() {
            Some((last_dir, rules)) if last_dir == dir => rules,
            _ => self.read_rules(path)?,
        };
        Ok(&mut self.last_rules.insert((dir.to_vec(), rules)).1)
    }

    fn read_rules(&mut self, path: &[u8]) -> Result<RuleStack, CheckoutError> {
        let mut rules = RuleStack::default();
        for dir_length in [0].into_iter().chain(path.find_iter("/")) {
            let dir = &path[..dir_length];
            let rule_path = join(dir, GITATTRIBUTES);
            let version = match self.versions.get(&rule_path) {
                Some(changed) => *changed,
                None => self.in_commit.find(&rule_path)?.version,
            };
            let Some(version) = version.filter(|it| it.mode.is_regular_file()) else { continue };
            let content =
                (self.content_of)(version.id)?.read_range(0..MAX_RULE_BYTES as u64 + 1)?;
            let pushed = rules.push_gitattributes(dir, &content);
            pushed.map_err(|reason| CheckoutError::refused(&rule_path, reason))?;
        }
        Ok(rules)
    }
}
