//! Finding the files of a stopped step that match a request's `artifacts`, and the one with its result.
//!
//! The directory is hostile, and is read as the search for changes reads it: from descriptor to
//! descriptor, with no link followed and no `.git` entered. `.gitignore` plays no part here.

use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::Instant;

use rustix::fs::{CWD, Dir};
use sandstep_policy::PathGlob;
use sandstep_sandbox::{CHECKOUT_DIRECTORY, StoppedWorkspace};

use super::step_file::StepFile;
use crate::limits::{MATCH_TIMEOUT, MAX_PATH_DEPTH};
use crate::paths::join;

/// A directory of a stopped step, as the step saw it.
pub struct WorkspaceFiles {
    workspace: PathBuf,
    /// The checkout, if it is an overlay. The workspace then has an empty directory in its place.
    overlay: Option<OwnedFd>,
    starts_in_checkout: bool,
}

/// Something other than a directory, whose path matches a glob.
pub struct MatchedFile<'a> {
    /// The path from the directory that is searched. The step chose it.
    pub path: &'a [u8],
    file: &'a StepFile<'a>,
}

type Visitor<'a> = dyn FnMut(MatchedFile<'_>) -> io::Result<ControlFlow<()>> + 'a;

struct Search<'a> {
    files: &'a WorkspaceFiles,
    globs: &'a [PathGlob],
    deadline: Instant,
    visit: &'a mut Visitor<'a>,
}

impl MatchedFile<'_> {
    /// The size, if this is a regular file. A link, a FIFO, a socket or a device has `None`.
    pub fn regular_size(&self) -> Option<u64> {
        self.file.is_regular_file().then_some(self.file.stamp.size)
    }

    /// Opens a regular file. Anything else is an error.
    pub fn open(&self) -> io::Result<File> {
        if !self.file.is_regular_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        self.file.open_regular_file()
    }
}

impl WorkspaceFiles {
    /// The whole workspace, with any checkout in it.
    pub fn all(workspace: &StoppedWorkspace<'_>) -> io::Result<Self> {
        let overlay = workspace.overlay().map(|overlay| overlay.merged().try_clone_to_owned());
        let overlay = overlay.transpose()?;
        Ok(Self { workspace: workspace.path().to_owned(), overlay, starts_in_checkout: false })
    }

    /// The checkout alone.
    pub fn checkout(workspace: &StoppedWorkspace<'_>) -> io::Result<Self> {
        Ok(Self { starts_in_checkout: true, ..Self::all(workspace)? })
    }

    /// Calls `visit` for each match, in no order, until it breaks. This blocks.
    pub fn for_each_match(
        &self,
        globs: &[PathGlob],
        mut visit: impl FnMut(MatchedFile<'_>) -> io::Result<ControlFlow<()>>,
    ) -> io::Result<()> {
        let mut root = open_if_directory(CWD, self.workspace.as_os_str().as_encoded_bytes())?;
        if self.starts_in_checkout
            && let Some(workspace) = &root
        {
            root = self.open_checkout(workspace.as_fd())?;
        }
        let Some(root) = root else { return Ok(()) };
        let deadline = Instant::now() + MATCH_TIMEOUT;
        let mut search = Search { files: self, globs, deadline, visit: &mut visit };
        search.visit_directory(root.as_fd(), b"", 0).map(drop)
    }

    /// Opens the entry `name` of the workspace itself, if there is one. Unless it is a regular file,
    /// that is an error of the kind `InvalidInput`. This blocks.
    pub fn open_at_top(&self, name: &str) -> io::Result<Option<File>> {
        let root = open_if_directory(CWD, self.workspace.as_os_str().as_encoded_bytes())?;
        let Some(root) = root else { return Ok(None) };
        let found = StepFile::find(root.as_fd(), name.as_bytes())?;
        found.map(|file| MatchedFile { path: name.as_bytes(), file: &file }.open()).transpose()
    }

    fn open_checkout(&self, workspace: BorrowedFd<'_>) -> io::Result<Option<OwnedFd>> {
        match &self.overlay {
            Some(merged) => open_if_directory(merged.as_fd(), b"."),
            None => open_if_directory(workspace, CHECKOUT_DIRECTORY.as_bytes()),
        }
    }
}

impl Search<'_> {
    fn visit_directory(
        &mut self,
        dir: BorrowedFd<'_>,
        dir_path: &[u8],
        depth: usize,
    ) -> io::Result<ControlFlow<()>> {
        for entry in Dir::read_from(dir)? {
            if Instant::now() > self.deadline {
                let message = format!("the search took more than {} s", MATCH_TIMEOUT.as_secs());
                return Err(io::Error::new(io::ErrorKind::TimedOut, message));
            }
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if matches!(name, b"." | b".." | b".git") {
                continue;
            }
            let Some(file) = StepFile::find(dir, name)? else { continue };
            if self.visit_entry(dir, &file, &join(dir_path, name), depth)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn visit_entry(
        &mut self,
        parent: BorrowedFd<'_>,
        file: &StepFile<'_>,
        path: &[u8],
        depth: usize,
    ) -> io::Result<ControlFlow<()>> {
        if !file.is_dir() {
            if self.globs.iter().any(|glob| glob.matches(path)) {
                return (self.visit)(MatchedFile { path, file });
            }
        } else if depth < MAX_PATH_DEPTH && self.globs.iter().any(|glob| glob.may_match_below(path))
        {
            let is_checkout =
                !self.files.starts_in_checkout && path == CHECKOUT_DIRECTORY.as_bytes();
            let dir = if is_checkout {
                self.files.open_checkout(parent)?
            } else {
                Some(file.open_dir()?)
            };
            if let Some(dir) = dir {
                return self.visit_directory(dir.as_fd(), path, depth + 1);
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// `None` if there is no such name, or if the step has put a link or a file in its place.
fn open_if_directory(parent: BorrowedFd<'_>, name: &[u8]) -> io::Result<Option<OwnedFd>> {
    let dir = StepFile::find(parent, name)?.filter(StepFile::is_dir);
    dir.map(|dir| dir.open_dir()).transpose()
}
