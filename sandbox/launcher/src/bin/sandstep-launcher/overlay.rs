//! Mounts a checkout as an overlay in a sandbox that is already running, and has run no command.
//!
//! A sandbox is started before anyone knows which repository its step will need. So the monitor
//! makes the overlay outside, enters the sandbox's mount namespace for one call, and comes back.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::unistd::{ROOT, Uid, setfsuid};
use rustix::thread::{
    ThreadNameSpaceType, capabilities, move_into_thread_name_spaces, set_capabilities,
};
use sandstep_init::layout::{
    CHECKOUT_DIRECTORY, MAX_OVERLAY_LAYERS, OVERLAY_OPTIONS, WORKSPACE, host,
};
use sandstep_launcher::{Context, Failure, Name, Settings};

use crate::mounts::{OverlayLayers, WRITABLE, attach, make_directory, new_overlay, open_directory};

const NOBODY: Uid = Uid::from_raw(65534);

/// Mounts `layers` under the sandbox's upper directory. Returns a descriptor of the overlay's root.
pub fn mount_checkout(
    settings: &Settings,
    sandbox: &Name,
    layers: &[Name],
    init: &OwnedFd,
) -> Result<OwnedFd, Failure> {
    if layers.len() > MAX_OVERLAY_LAYERS {
        let action = format_args!("mount more than {MAX_OVERLAY_LAYERS} layers");
        return Err(ErrorKind::InvalidInput).to(action);
    }
    let mut lower = Vec::new();
    for name in layers {
        lower.push(open_directory(&settings.layers_directory.join(name))?);
    }

    let directory = settings.sandboxes_directory.join(sandbox);
    let own_disk = directory.join(host::DISK);
    let overlay =
        new_writable_overlay(lower, if own_disk.exists() { &own_disk } else { &directory })?;
    make_directory(directory.join(host::WORKSPACE).join(CHECKOUT_DIRECTORY))?;
    attach_in_sandbox(&overlay, init).to("attach the checkout's overlay")?;
    Ok(overlay)
}

/// Checks that the state directory can hold a checkout's overlay, and that a step could rename a
/// directory in it. The kernel mounts an overlay even where it has to give that ability up.
pub fn probe(settings: &Settings) -> Result<(), Failure> {
    if settings.rootless {
        return Err(ErrorKind::PermissionDenied)
            .to("rename directories in an overlay without root");
    }
    let directory = &settings.probe_directory;
    let _ = fs::remove_dir_all(directory);
    let outcome = rename_in_new_overlay(directory);
    let _ = fs::remove_dir_all(directory);
    outcome
}

fn rename_in_new_overlay(directory: &Path) -> Result<(), Failure> {
    for name in ["", "lower", "lower/before", host::OVERLAY_UPPER] {
        make_directory(directory.join(name))?;
    }
    let overlay = new_writable_overlay(vec![open_directory(&directory.join("lower"))?], directory)?;
    let renamed = rustix::fs::renameat(&overlay, "before", &overlay, "after");
    renamed.to("rename a directory in an overlay on the state directory's file system")
}

/// `directory` holds the upper directory, and gets the work directory beside it.
fn new_writable_overlay(lower: Vec<OwnedFd>, directory: &Path) -> Result<OwnedFd, Failure> {
    let work = directory.join(host::OVERLAY_WORK);
    make_directory(&work)?;
    let upper = directory.join(host::OVERLAY_UPPER);
    let writable = Some([open_directory(&upper)?, open_directory(&work)?]);
    let layers = OverlayLayers { lower, writable };

    // An overlay writes as whoever made it. Root may fill the blocks that a disk reserves for root.
    write_files_as(NOBODY).to("give up root's reserve on the disk")?;
    let overlay = new_overlay(&layers, &OVERLAY_OPTIONS, WRITABLE);
    write_files_as(ROOT).to("write files as root again")?;
    overlay.to("mount an overlay on the state directory's file system")
}

/// Changes the uid that file systems see, and keeps the capabilities that the change would clear.
fn write_files_as(uid: Uid) -> io::Result<()> {
    let held = capabilities(None)?;
    setfsuid(uid);
    // The call reports no failure. It only returns the uid that was in force.
    if setfsuid(uid) != uid {
        return Err(ErrorKind::PermissionDenied.into());
    }
    Ok(set_capabilities(None, held)?)
}

fn attach_in_sandbox(overlay: &OwnedFd, init: &OwnedFd) -> io::Result<()> {
    let own_namespace = File::open("/proc/self/ns/mnt")?;
    move_into_thread_name_spaces(init.as_fd(), ThreadNameSpaceType::MOUNT)?;
    let attached = attach(overlay, &Path::new(WORKSPACE).join(CHECKOUT_DIRECTORY));
    if move_into_thread_name_spaces(own_namespace.as_fd(), ThreadNameSpaceType::MOUNT).is_err() {
        // Every path would now lead into the image. The monitor's death also kills init.
        std::process::abort();
    }
    attached
}
