//! Keeps a session's checkout when its sandbox is removed, so that its work can still be collected.
//!
//! A file in the sandbox's directory, out of the sandbox's sight, gives the name to keep it under.
//! Whoever removes that directory, at the next start after a crash too, first moves the files:
//!
//! ```text
//! sandboxes/ID/*.ext4     ─▶  kept/NAME/*.ext4        if the sandbox has a disk of its own
//! sandboxes/ID/upper      ─▶  kept/NAME/upper         or else, if the checkout is an overlay
//! sandboxes/ID/workspace  ─▶  kept/NAME/workspace     otherwise
//! ```
//!
//! They are moved only once the container is gone. So no process can change what is in `kept/`.

use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sandstep_init::layout::host;
use tokio::sync::watch;

use crate::blocking::run_blocking;
use crate::directory::set_mode;
use crate::own_disk::image::DiskImage;
use crate::remove::remove_tree;

const MARK: &str = "keep";

/// The kept checkouts of one runner. Clones share them.
#[derive(Clone)]
pub(crate) struct Keeper {
    directory: PathBuf,
    /// The names of the checkouts that are still in a sandbox's directory.
    in_sandboxes: Arc<watch::Sender<HashSet<String>>>,
}

/// The hostile files of a sandbox whose container is gone.
pub struct KeptCheckout {
    pub(crate) name: String,
    pub(crate) directory: PathBuf,
    pub(crate) is_overlay: bool,
    /// The file that holds the files, if the sandbox had a disk of its own.
    pub(crate) image: Option<DiskImage>,
}

impl Keeper {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, in_sandboxes: Arc::default() }
    }

    /// Marks the directory `sandbox`. It blocks.
    pub fn mark(&self, sandbox: &Path, name: &str) -> io::Result<()> {
        if let Some(image) = DiskImage::find_in(sandbox) {
            image.note_kind_of_checkout()?;
        }
        fs::write(sandbox.join(MARK), name)?;
        self.expect(name);
        Ok(())
    }

    /// Takes the mark away, so that the checkout is deleted with its sandbox. It blocks.
    pub fn unmark(&self, sandbox: &Path) {
        if let Some(name) = name_in(sandbox) {
            let _ = fs::remove_file(sandbox.join(MARK));
            self.stop_expecting(&name);
        }
    }

    /// Notes that a checkout of this name will be kept when its sandbox is removed.
    pub fn expect(&self, name: &str) {
        self.in_sandboxes.send_modify(|names| {
            names.insert(name.to_owned());
        });
    }

    fn stop_expecting(&self, name: &str) {
        self.in_sandboxes.send_modify(|names| {
            names.remove(name);
        });
    }

    /// Moves the checkout out of the directory `sandbox`, if that is marked. It blocks.
    pub fn move_out_of(&self, sandbox: &Path) -> io::Result<()> {
        let Some(name) = name_in(sandbox) else { return Ok(()) };
        let kept = self.directory.join(&name);
        fs::create_dir_all(&kept)?;
        match DiskImage::find_in(sandbox) {
            Some(image) => {
                image.unmount_to_keep()?;
                image.move_to(&kept)?;
            }
            None => move_files(sandbox, &kept)?,
        }
        self.unmark(sandbox);
        Ok(())
    }

    /// Waits until the checkout has left its sandbox. Returns `None` if there is none of this name.
    pub async fn find(&self, name: &str) -> Option<KeptCheckout> {
        let _ = self.in_sandboxes.subscribe().wait_for(|names| !names.contains(name)).await;
        let name = name.to_owned();
        let directory = self.directory.join(&name);
        run_blocking(move || {
            let image = DiskImage::find_in(&directory);
            let is_overlay = match &image {
                Some(image) => image.is_overlay(),
                None => directory.join(host::OVERLAY_UPPER).exists(),
            };
            let exists = image.is_some() || is_overlay || directory.join(host::WORKSPACE).exists();
            exists.then_some(KeptCheckout { name, directory, is_overlay, image })
        })
        .await
    }

    /// Lists the checkouts by name, each with its age. It blocks.
    pub fn newest_first(&self) -> Vec<(String, Duration)> {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        let name_and_age = |entry: fs::DirEntry| {
            let kept_at = entry.metadata().and_then(|metadata| metadata.modified()).ok()?;
            Some((entry.file_name().into_string().ok()?, kept_at.elapsed().unwrap_or_default()))
        };
        let mut kept: Vec<_> = entries.filter_map(name_and_age).collect();
        kept.sort_by_key(|(_name, age)| *age);
        kept
    }

    /// Deletes what is kept under `name`.
    pub async fn discard(&self, name: &str) {
        let path = self.directory.join(name);
        if let Err(error) = run_blocking(move || remove_tree(&path)).await {
            tracing::warn!(name, %error, "cannot remove a kept checkout");
        }
    }
}

impl KeptCheckout {
    /// Whether the files are the upper directory of an overlay, which must be mounted to be read.
    pub fn is_overlay(&self) -> bool {
        self.is_overlay
    }

    /// The directory that holds the files. The caller may put files of its own beside them.
    pub fn directory(&self) -> &Path {
        &self.directory
    }
}

fn move_files(sandbox: &Path, kept: &Path) -> io::Result<()> {
    let is_overlay = sandbox.join(host::OVERLAY_UPPER).exists();
    let part = if is_overlay { host::OVERLAY_UPPER } else { host::WORKSPACE };
    // A directory cannot be moved if its owner has closed it.
    let moved = set_mode(&sandbox.join(part), 0o755)
        .and_then(|()| fs::rename(sandbox.join(part), kept.join(part)));
    match moved {
        // A crash came after an earlier move.
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty) =>
        {
            Ok(())
        }
        outcome => outcome,
    }
}

/// The name under which the checkout in the directory `sandbox` is to be kept, if it is. It blocks.
pub(crate) fn name_in(sandbox: &Path) -> Option<String> {
    let name = fs::read_to_string(sandbox.join(MARK)).ok()?;
    // A crash can leave the mark empty, and a power cut can leave anything in it.
    let is_valid = !name.is_empty() && name.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-');
    is_valid.then_some(name)
}
