//! A checkout that is an overlay, before a step gets it: shared layers, and an upper directory.
//!
//! The upper directory starts with the few small files of `.git` that depend on the request, such
//! as `HEAD`. So the work for one step does not depend on the size of the repository, unless the
//! connection isolates history. The upper directory then has the step's only pack.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::CWD;
use sandstep_sandbox::rename_or_copy;

use super::dot_git;
use super::layer::Layer;
use super::manifest::Manifest;
use super::permissions::create_root;
use super::stamp::Stamp;
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::error::CheckoutError;
use crate::extras::Extras;
use crate::mirror::{Snapshot, Target};
use crate::scratch::ScratchDir;
use crate::settings::Owner;

/// Dropping it deletes the upper directory.
pub(crate) struct FreshOverlay {
    upper: ScratchDir,
    /// The topmost of the lower layers.
    pub(crate) top: Arc<Layer>,
    own_pack_bytes: u64,
}

impl FreshOverlay {
    /// `top` must show the commit of `snapshot`, and belong to `owner`. This blocks.
    pub(crate) fn new(
        context: &Context,
        target: &Target,
        snapshot: &Snapshot,
        extras: &Extras,
        top: Arc<Layer>,
        owner: Option<Owner>,
        cancel: &CancelFlag,
    ) -> Result<Self, CheckoutError> {
        let upper = create_root(&context.scratch_dir, owner)?;
        let git_dir = upper.path().join(".git");
        dot_git::create_directories(&git_dir, &[""])?;
        dot_git::write_refs_and_config(&git_dir, target, snapshot, extras)?;
        let own_pack_bytes = dot_git::write_own_pack(context, &git_dir, target, snapshot, cancel)?;
        dot_git::set_owner_recursively(&git_dir, owner)?;
        Ok(Self { upper, top, own_pack_bytes })
    }

    /// The disk space that the packs in its `.git` take, with their indexes.
    pub(crate) fn history_bytes(&self) -> u64 {
        self.top.history_bytes() + self.own_pack_bytes
    }

    /// Moves the upper directory to `destination`.
    pub(crate) fn hand_over(self, destination: &Path) -> io::Result<Manifest> {
        rename_or_copy(self.upper.path(), destination)?;
        // Its ctime is no later than now, by the clock that stamps the files.
        let handed_over_at = Stamp::of_entry(CWD, destination.as_os_str().as_bytes())?.ctime;
        Ok(Manifest::new(self.top.root.clone(), handed_over_at))
    }
}
