//! A sandbox in which no command has run yet. The pool holds sandboxes in this state.
//!
//! Only in this state may the runner write into the sandbox's directory by path. Afterwards, a
//! command could have replaced any part of a path with a link.

use std::fs;
use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use sandstep_init::layout::{WORKSPACE, host};

use crate::confinement::Confinement;
use crate::directory::{give_to, set_mode, write_world_readable};
use crate::error::SandboxError;
use crate::kept::KeptCheckout;
use crate::overlay::{LowerLayers, Overlay};
use crate::own_disk::OwnDisk;
use crate::sandbox::Sandbox;
use crate::shape::Shape;

/// A running container whose confinement has been checked, and in which only init has run.
///
/// The methods that write files block, and are not for an async worker.
pub struct UnusedSandbox {
    sandbox: Sandbox,
}

impl UnusedSandbox {
    pub(crate) fn new(sandbox: Sandbox) -> Self {
        Self { sandbox }
    }

    /// The shape that it was started with.
    pub fn shape(&self) -> &Shape {
        self.sandbox.shape()
    }

    /// Whether init and the processes that will copy the output are still there.
    pub fn is_alive(&self) -> bool {
        self.sandbox.is_ready_for_a_command()
    }

    /// Whether it suits a step whose workspace has this limit. That is so unless it has a disk of its
    /// own, which was made for a limit that is larger, or much smaller.
    pub fn is_sized_for(&self, max_workspace_bytes: u64) -> bool {
        let own_disk = self.sandbox.guard.directory.own_disk.as_ref();
        own_disk.is_none_or(|disk| disk.is_sized_for(max_workspace_bytes))
    }

    /// Whether its files lie on a disk of its own, whose size the kernel enforces.
    pub fn has_own_disk(&self) -> bool {
        self.sandbox.guard.directory.own_disk.is_some()
    }

    /// Reads all of the confinement again, since the host may have changed while the sandbox waited.
    pub(crate) async fn check_again(&mut self) -> Result<(), SandboxError> {
        let checked = self.sandbox.confinement.read(Confinement::check).await;
        checked.map_err(SandboxError::Unconfined)?;
        self.sandbox.checked_at = Instant::now();
        Ok(())
    }

    /// The host's path of the directory that commands see as `/workspace`. It starts out empty.
    pub fn workspace(&self) -> PathBuf {
        self.sandbox.guard.directory.workspace()
    }

    /// Where the upper directory of the checkout's overlay belongs. It does not exist yet.
    pub fn overlay_upper(&self) -> PathBuf {
        self.sandbox.guard.directory.overlay_upper()
    }

    /// Mounts an overlay at `/workspace/repo`, if [`Sandboxes::supports_overlays`] says that it can.
    ///
    /// The caller has already put a directory at [`Self::overlay_upper`]. The checkout takes its
    /// owner and its mode from that directory.
    ///
    /// [`Sandboxes::supports_overlays`]: crate::Sandboxes::supports_overlays
    pub async fn mount_overlay(&mut self, lower: LowerLayers) -> Result<(), SandboxError> {
        let merged = self.sandbox.guard.container().mount_overlay(&lower.names).await?;
        let overlay = Overlay::new(merged, self.overlay_upper(), lower);
        self.sandbox.guard.overlay = Some(Arc::new(overlay));
        Ok(())
    }

    /// Has the checkout kept under `name`, which is a job's id, however the sandbox ends. That holds
    /// until [`Stopped::give_up_checkout`](crate::Stopped::give_up_checkout).
    pub fn keep_checkout(&self, name: &str) -> io::Result<()> {
        self.sandbox.guard.keeper().mark(&self.sandbox.guard.directory.root, name)
    }

    /// Moves a kept checkout into a sandbox from [`Sandboxes::start_empty`]. It is then at
    /// [`Self::overlay_upper`] or in [`Self::workspace`], and is kept again afterwards.
    ///
    /// An error of the kind `InvalidData` means that the files are damaged.
    ///
    /// [`Sandboxes::start_empty`]: crate::Sandboxes::start_empty
    pub fn take_kept(&mut self, kept: &KeptCheckout) -> io::Result<()> {
        self.keep_checkout(&kept.name)?;
        let Some(image) = &kept.image else {
            return fs::rename(kept.directory.join(host::OVERLAY_UPPER), self.overlay_upper());
        };
        let directory = &mut self.sandbox.guard.directory;
        directory.own_disk = Some(Arc::new(OwnDisk::mount_kept(image, &directory.root)?));
        Ok(())
    }

    /// Makes a directory in the workspace for the step's user. Returns its path in the sandbox.
    pub fn add_directory(&self, name: &str) -> io::Result<String> {
        let path = self.workspace().join(name);
        fs::create_dir(&path)?;
        set_mode(&path, 0o755)?;
        give_to(self.shape().user, &path)?;
        Ok(format!("{WORKSPACE}/{name}"))
    }

    /// Adds a read-only file outside the workspace. Returns its path in the sandbox.
    pub fn add_file(&self, name: &str, content: &[u8]) -> io::Result<String> {
        let directory = &self.sandbox.guard.directory;
        write_world_readable(&directory.control().join(name), content)?;
        Ok(format!("{}/{name}", directory.control_mount_point()))
    }

    /// Sets the home directory of the step's user in `/etc/passwd`. It is `/tmp` by default.
    pub fn set_home(&self, home: &str) -> io::Result<()> {
        self.sandbox.guard.directory.write_passwd(self.shape().user, home)
    }

    /// Adds names to `/etc/hosts`. Each must be one word.
    pub fn set_hosts(&self, hosts: &[(Ipv4Addr, &str)]) -> io::Result<()> {
        self.sandbox.guard.directory.write_hosts(hosts)
    }

    /// Ends the set-up. Do not use a path from [`Self::workspace`] after this: the way back to the
    /// files is to stop the sandbox.
    pub fn finish_set_up(self) -> Sandbox {
        self.sandbox
    }
}
