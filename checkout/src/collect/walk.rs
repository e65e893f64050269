//! Walking a step's directory beside the manifest of what it was given.
//!
//! The result is what `git add -A` would stage, with the exceptions that `docs/git.md` lists. A
//! path is *tracked* if it was checked out. A tracked path always counts, and a new one counts
//! unless a `.gitignore` covers it.

use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::Instant;

use rustix::fs::{CWD, Dir};

use super::compare::BlobComparison;
use super::diff::{Diff, DiffBuilder};
use super::new_blobs::NewBlobs;
use super::selection::Selection;
use super::step_file::{StepFile, read_rule_file};
use super::{stat_pass, upper_pass};
use crate::cancel::CancelFlag;
use crate::error::CollectError;
use crate::limits::{COLLECT_TIMEOUT, CommitLimits, MAX_RULE_BYTES};
use crate::objects::Blobs;
use crate::paths::{GITATTRIBUTES, GITIGNORE, check_path, join};
use crate::refusal::Reason;
use crate::rules::{AttributeFiles, RuleStack};
use crate::state::CheckoutSource;
use crate::worktree::{Entry, Listing, Manifest};

/// Where the files are that a step has left.
pub(crate) enum StepTree {
    Plain(PathBuf),
    Overlay {
        /// The root of the files as the step saw them.
        merged: OwnedFd,
        upper: PathBuf,
    },
}

/// Compares the step's `tree` with `manifest`, whose files came from `source`. This blocks.
pub(crate) fn find_changes(
    tree: &StepTree,
    manifest: &Manifest,
    source: &CheckoutSource,
    limits: CommitLimits,
    selection: &Selection,
    cancel: &CancelFlag,
) -> Result<Diff, CollectError> {
    let root = match tree {
        StepTree::Plain(dir) => StepFile::find(CWD, dir.as_os_str().as_encoded_bytes())?,
        StepTree::Overlay { merged, .. } => StepFile::find(merged.as_fd(), b".")?,
    };
    // The step can write to the parent of a plain checkout, so it may have put a link in its place.
    let root = match root {
        Some(root) if root.is_dir() => root.open_dir()?,
        _ => return Err(CollectError::Replaced),
    };
    let deadline = Instant::now() + COLLECT_TIMEOUT;
    let mut possibly_changed = match tree {
        StepTree::Plain(_) => stat_pass::possibly_changed(root.as_fd(), manifest, cancel)?,
        StepTree::Overlay { upper, .. } => upper_pass::possibly_changed(upper, manifest, cancel)?,
    };
    possibly_changed.extend(manifest.relisted.iter().cloned());
    let mut walk = Walk {
        cancel,
        deadline,
        manifest,
        possibly_changed,
        old_blobs: source.blobs(cancel)?,
        has_lfs: source.extras.lfs,
        rules: RuleStack::default(),
        diff: DiffBuilder::new(
            &manifest.root,
            NewBlobs::new(&source.state.context)?,
            limits,
            selection,
        ),
    };
    let root = Directory { fd: root.as_fd(), path: b"", depth: 0, is_ignored: false };
    walk.visit_directory(root, &manifest.root)?;
    Ok(walk.diff.finish())
}

struct Walk<'a> {
    cancel: &'a CancelFlag,
    deadline: Instant,
    manifest: &'a Manifest,
    /// The only tracked paths that need a look.
    possibly_changed: HashSet<Vec<u8>>,
    old_blobs: Blobs<'a>,
    has_lfs: bool,
    rules: RuleStack,
    diff: DiffBuilder<'a>,
}

/// An open directory of the step.
#[derive(Clone, Copy)]
struct Directory<'a> {
    fd: BorrowedFd<'a>,
    path: &'a [u8],
    /// The root has depth 0.
    depth: usize,
    /// In an ignored directory, only tracked paths count, whatever any deeper `.gitignore` says.
    is_ignored: bool,
}

impl Walk<'_> {
    /// Visits the entries of `dir` under its rule files. If one of those is refused, there is no
    /// telling what the entries mean, and they are all skipped.
    fn visit_directory(
        &mut self,
        dir: Directory<'_>,
        tracked: &Listing,
    ) -> Result<(), CollectError> {
        let mut has_gitignore = false;
        if !dir.is_ignored
            && let Some(content) = read_rule_file(dir.fd, GITIGNORE)?
        {
            if let Err(reason) = self.rules.push_gitignore(dir.path, &content) {
                self.diff.refuse(&join(dir.path, GITIGNORE), reason);
                return Ok(());
            }
            has_gitignore = true;
        }

        let gitattributes = self.read_gitattributes(dir, tracked)?;
        match gitattributes.map(|content| self.push_gitattributes(dir, tracked, &content)) {
            None => self.visit_entries(dir, tracked)?,
            Some(Ok(())) => {
                self.visit_entries(dir, tracked)?;
                self.rules.pop_gitattributes();
            }
            Some(Err(reason)) => self.diff.refuse(&join(dir.path, GITATTRIBUTES), reason),
        }

        if has_gitignore {
            self.rules.pop_gitignore();
        }
        Ok(())
    }

    /// If the request leaves a tracked `.gitattributes` out, the commit keeps the old one, and so its
    /// rules apply. The step's version could otherwise let plain text into an encrypted path.
    fn read_gitattributes(
        &self,
        dir: Directory<'_>,
        tracked: &Listing,
    ) -> Result<Option<Vec<u8>>, CollectError> {
        let is_tracked = true;
        match tracked.get(GITATTRIBUTES).and_then(Entry::version) {
            Some(old)
                if old.mode.is_regular_file()
                    && !self.diff.selects(&join(dir.path, GITATTRIBUTES), is_tracked) =>
            {
                let content = self.old_blobs.content(old.id)?;
                Ok(Some(content.read_range(0..MAX_RULE_BYTES as u64 + 1)?))
            }
            _ => Ok(read_rule_file(dir.fd, GITATTRIBUTES)?),
        }
    }

    /// Adds the `.gitattributes` of `dir` to the rules, noting whether the commit will have it.
    fn push_gitattributes(
        &mut self,
        dir: Directory<'_>,
        tracked: &Listing,
        content: &[u8],
    ) -> Result<(), Reason> {
        let is_tracked = matches!(tracked.get(GITATTRIBUTES), Some(Entry::Blob(_)));
        let is_dir = false;
        let path = join(dir.path, GITATTRIBUTES);
        let is_ignored = dir.is_ignored || self.rules.ignores(&path, is_dir);
        if !is_tracked && (is_ignored || !self.diff.selects(&path, is_tracked)) {
            self.rules.push_ignored_gitattributes(dir.path, content)
        } else {
            self.rules.push_gitattributes(dir.path, content)
        }
    }

    fn visit_entries(&mut self, dir: Directory<'_>, tracked: &Listing) -> Result<(), CollectError> {
        let mut still_exists = vec![false; tracked.entries.len()];
        for entry in Dir::read_from(dir.fd)? {
            self.cancel.check()?;
            if Instant::now() > self.deadline {
                return Err(CollectError::TooSlow);
            }
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if matches!(name, b"." | b".." | b".git") {
                continue;
            }
            let path = join(dir.path, name);
            match tracked.position(name) {
                Some(index) if !self.possibly_changed.contains(&path) => still_exists[index] = true,
                Some(index) => {
                    if let Some(file) = StepFile::find(dir.fd, name)? {
                        still_exists[index] = true;
                        self.visit_tracked(dir, &file, &path, &tracked.entries[index].entry)?;
                    }
                }
                None if dir.is_ignored => {}
                None => {
                    if let Some(file) = StepFile::find(dir.fd, name)? {
                        self.visit_new(dir, &file, &path)?;
                    }
                }
            }
        }

        for (index, old) in tracked.entries.iter().enumerate() {
            if !still_exists[index] {
                self.diff.add_deletion(&join(dir.path, &old.name), &old.entry)?;
            }
        }
        Ok(())
    }

    /// Visits `file`, at whose `path` the checkout had `old`.
    fn visit_tracked(
        &mut self,
        parent: Directory<'_>,
        file: &StepFile<'_>,
        path: &[u8],
        old: &Entry,
    ) -> Result<(), CollectError> {
        let is_tracked = true;
        match old {
            Entry::Dir(tracked) if file.is_dir() => {
                let is_ignored = self.is_ignored(parent, file, path);
                let fd = file.open_dir()?;
                let dir = Directory { fd: fd.as_fd(), path, depth: parent.depth + 1, is_ignored };
                self.visit_directory(dir, tracked)?;
            }
            // As in git, an empty directory stands for a submodule that is not checked out.
            Entry::Submodule { .. } if file.is_dir() && file.is_empty_dir()? => {}
            Entry::Submodule { files: Some(tracked), .. } if file.is_dir() => {
                let fd = file.open_dir()?;
                let dir =
                    Directory { fd: fd.as_fd(), path, depth: parent.depth + 1, is_ignored: false };
                let outer = self.rules.replace_attributes(AttributeFiles::of_repository_at(path));
                self.visit_directory(dir, tracked)?;
                self.rules.replace_attributes(outer);
            }
            Entry::Submodule { files: None, .. } if file.is_dir() => {
                self.diff.refuse_if_selected(path, is_tracked, Reason::Submodule);
            }
            Entry::Blob(_) | Entry::Submodule { .. } if file.is_file_or_link() => {
                self.compare_blob(parent, file, path, Some(old))?;
            }
            Entry::Blob(_) | Entry::Submodule { .. } if !file.is_dir() => {
                self.diff.refuse_if_selected(path, is_tracked, Reason::SpecialFile);
            }
            // The commit keeps the old file, so it has no room for anything in the new directory.
            Entry::Blob(_) if !self.diff.selects(path, is_tracked) => self.diff.leave_out(path),
            // A directory has replaced a file, or something else has replaced a directory.
            _ => {
                self.diff.add_deletion(path, old)?;
                self.visit_new(parent, file, path)?;
            }
        }
        Ok(())
    }

    fn visit_new(
        &mut self,
        parent: Directory<'_>,
        file: &StepFile<'_>,
        path: &[u8],
    ) -> Result<(), CollectError> {
        // As in git, a new FIFO, socket or device is skipped.
        let can_be_committed = file.is_dir() || file.is_file_or_link();
        if !can_be_committed || self.is_ignored(parent, file, path) {
            return Ok(());
        }
        if !file.is_dir() {
            return self.compare_blob(parent, file, path, None);
        }

        let is_tracked = false;
        if let Err(reason) = check_path(path, file.name, parent.depth, file.is_link()) {
            self.diff.refuse_if_selected(path, is_tracked, reason);
            return Ok(());
        }
        let fd = file.open_dir()?;
        if StepFile::find(fd.as_fd(), b".git")?.is_some() {
            self.diff.refuse_if_selected(path, is_tracked, Reason::NestedRepository);
            return Ok(());
        }
        let dir = Directory { fd: fd.as_fd(), path, depth: parent.depth + 1, is_ignored: false };
        self.visit_directory(dir, &Listing::default())
    }

    fn is_ignored(&self, parent: Directory<'_>, file: &StepFile<'_>, path: &[u8]) -> bool {
        parent.is_ignored || self.rules.ignores(path, file.is_dir())
    }

    fn compare_blob(
        &mut self,
        parent: Directory<'_>,
        file: &StepFile<'_>,
        path: &[u8],
        old: Option<&Entry>,
    ) -> Result<(), CollectError> {
        let comparison = BlobComparison {
            file,
            path,
            depth: parent.depth,
            old,
            manifest: self.manifest,
            old_blobs: &self.old_blobs,
            has_lfs: self.has_lfs,
        };
        comparison.add_to(&mut self.diff, &mut self.rules)
    }
}
