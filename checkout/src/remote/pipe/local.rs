//! The `git` command that serves a repository on the runner's own host.
//!
//! Git runs that repository's hooks and obeys its configuration. Both belong to the repository's
//! owner, so a runner that is root runs git as that owner.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::Mode;
use rustix::process::{geteuid, umask};
use sandstep_lfs::{Direction, Pointer};

use crate::error::RemoteError;
use crate::remote::service::Service;
use crate::settings::Owner;

pub(super) struct LocalRepository {
    path: PathBuf,
    /// The user that git runs as, if that is not the runner's own.
    run_as: Option<Owner>,
}

impl LocalRepository {
    pub(super) fn new(path: &Path) -> Result<Self, RemoteError> {
        let metadata = fs::metadata(path)
            .map_err(|error| RemoteError::NotFound(format!("{}: {error}", path.display())))?;
        let must_drop_root = geteuid().is_root() && metadata.uid() != 0;
        let run_as = must_drop_root.then(|| Owner { uid: metadata.uid(), gid: metadata.gid() });
        Ok(Self { path: path.to_owned(), run_as })
    }

    /// Makes `git` run `service` on this repository.
    pub(super) fn configure(&self, git: &mut Command, service: Service) {
        // This lets a step check out a commit that no ref points to.
        git.args(["-c", "uploadpack.allowReachableSHA1InWant=true"]);
        // After a push, git leaves its housekeeping to a detached process. A runner that is PID 1 of
        // a container would inherit that process, and never reap it.
        if std::process::id() == 1 {
            git.args(["-c", "gc.autoDetach=false", "-c", "maintenance.autoDetach=false"]);
        }
        git.arg(service.subcommand()).arg(&self.path);
        self.run_as_owner(git);
    }

    /// Makes `sh` download or upload one LFS object, which is kept where Git LFS itself would keep it.
    pub(super) fn configure_for_lfs(
        &self,
        sh: &mut Command,
        direction: Direction,
        object: Pointer,
    ) {
        sh.args(["-c", include_str!("local-lfs.sh"), "sh", direction.name()]);
        sh.arg(&self.path).args([object.sha256(), object.size().to_string()]);
        self.run_as_owner(sh);
    }

    fn run_as_owner(&self, command: &mut Command) {
        command.current_dir("/");
        keep_files_readable(command);
        if let Some(owner) = self.run_as {
            command.uid(owner.uid).gid(owner.gid);
        } else if let Some(home) = std::env::var_os("HOME") {
            command.env("HOME", home);
        }
    }
}

/// Leaves only the write bits in the command's umask. The runner's strict umask is meant for its own
/// state, and would hide what a push writes from the repository's other readers.
#[allow(unsafe_code)]
fn keep_files_readable(command: &mut Command) {
    let relax_umask = || {
        let write_bits = Mode::WGRP | Mode::WOTH;
        // Setting the umask is the only way to read it.
        let inherited = umask(write_bits);
        umask(inherited & write_bits);
        Ok(())
    };
    // SAFETY: the closure runs between fork and exec, where it must not allocate or take a lock. It
    // only makes two `umask` system calls.
    unsafe { command.pre_exec(relax_umask) };
}
