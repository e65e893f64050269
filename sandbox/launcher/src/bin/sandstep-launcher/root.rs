//! Builds a sandbox's tree of files in its own mount namespace, and makes that tree its root.
//!
//! The root is a read-only overlay of two layers. The lower one is the image, which is hostile. The
//! upper one is ours, and holds every mount point and each directory above one. An entry in our
//! layer hides whatever the image has under that name, so no mount can follow a link of the image.
//!
//! The mounts exist nowhere else, so the kernel removes them when the sandbox's last process exits.

use std::env::set_current_dir;
use std::io;
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags, mount_change, unmount};
use rustix::process::pivot_root;
use sandstep_init::User;
use sandstep_init::layout::{
    ETC_FILES, TMP_BYTES, WORKSPACE, can_hold_data, control_mount_point, host,
};
use sandstep_launcher::{Cgroup, Context, Failure, Settings, StartRequest};

use crate::kernel_files;
use crate::mounts::{
    DATA, OverlayLayers, READ_ONLY, WRITABLE, attach, bind, make_directory, make_file, mount,
    new_overlay, open_directory,
};

/// The empty directory, within the sandbox's own, on which the new root is put together.
const STAGING_DIRECTORY: &str = "root";
/// `xino` gives all files one device number, as programs such as `du -x` expect.
const ROOT_OPTIONS: [(&str, &str); 1] = [("xino", "on")];

/// Until the last step, the new root is the working directory, and targets are relative to it.
pub fn build_and_enter(
    settings: &Settings,
    request: &StartRequest,
    cgroup: &Cgroup,
) -> Result<(), Failure> {
    let directory = settings.sandboxes_directory.join(&request.sandbox);
    let image = settings.images_directory.join(&request.image);
    let control = format!(".{}", control_mount_point(request.sandbox.as_str()));
    let workspace = format!(".{WORKSPACE}");

    // Otherwise, what is mounted here would also appear on the host.
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount_change("/", private).to("separate the sandbox's mounts from the host's")?;

    let staging = directory.join(STAGING_DIRECTORY);
    make_our_layer(&directory, &[&control, &workspace])?;
    let data_targets = make_data_mount_points(&request.data_directories)?;
    mount_root(&staging, &image)?;

    kernel_files::mount_all(cgroup)?;
    mount_tmp(request.user)?;
    bind(&directory.join(host::WORKSPACE), &workspace, WRITABLE)?;
    bind(&directory.join(host::CONTROL), &control, READ_ONLY)?;
    for (number, target) in data_targets.iter().enumerate() {
        bind(&directory.join(host::DATA).join(number.to_string()), target, WRITABLE)?;
    }
    for name in ETC_FILES {
        bind(&directory.join(name), &format!("etc/{name}"), READ_ONLY)?;
    }

    enter_working_directory_as_root()
}

/// Mounts a small tmpfs on the staging directory, and fills it with mount points.
fn make_our_layer(sandbox_directory: &Path, bind_targets: &[&str]) -> Result<(), Failure> {
    set_current_dir(sandbox_directory).to("enter the sandbox's directory")?;
    make_directory(STAGING_DIRECTORY)?;
    mount("tmpfs", STAGING_DIRECTORY, DATA - MountFlags::NOEXEC, "mode=755,size=4k")?;
    set_current_dir(STAGING_DIRECTORY).to("enter the layer of mount points")?;

    for name in ["dev", "etc", "proc", "sys", "tmp"].iter().chain(bind_targets) {
        make_directory(name)?;
    }
    for name in ETC_FILES {
        make_file(&format!("etc/{name}"))?;
    }
    Ok(())
}

/// Adds a service's mount points to our layer, which is the working directory. Returns them as targets.
fn make_data_mount_points(paths: &[PathBuf]) -> Result<Vec<String>, Failure> {
    let mut targets = Vec::new();
    for path in paths {
        if !can_hold_data(path) {
            return Err(io::Error::from(io::ErrorKind::InvalidInput))
                .to("use the path of a data directory");
        }
        let target = format!(".{}", path.display());
        let missing: Vec<_> =
            Path::new(&target).ancestors().take_while(|above| !above.exists()).collect();
        missing.into_iter().rev().try_for_each(make_directory)?;
        targets.push(target);
    }
    Ok(targets)
}

/// Mounts the overlay over our layer, and makes it the working directory.
fn mount_root(staging: &Path, image: &Path) -> Result<(), Failure> {
    let lower = vec![open_directory(staging)?, open_directory(image)?];
    let root = new_overlay(&OverlayLayers { lower, writable: None }, &ROOT_OPTIONS, READ_ONLY);
    let root = root.to("mount the image as an overlay")?;
    attach(&root, staging).to("attach the image's overlay")?;
    rustix::process::fchdir(root).to("enter the image's overlay")
}

fn mount_tmp(User { uid, gid }: User) -> Result<(), Failure> {
    // Programs may run from it, as `go test` needs.
    let options = format!("mode=1777,size={TMP_BYTES},uid={uid},gid={gid}");
    mount("tmpfs", "tmp", DATA - MountFlags::NOEXEC, &options)
}

fn enter_working_directory_as_root() -> Result<(), Failure> {
    // This leaves the host's tree mounted on top of the new root, from where it is then detached.
    pivot_root(".", ".").to("change the root with pivot_root")?;
    unmount(".", UnmountFlags::DETACH).to("detach the host's files")?;
    set_current_dir("/").to("enter the new root")
}
