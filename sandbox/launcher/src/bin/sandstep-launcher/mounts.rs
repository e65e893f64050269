//! The few kinds of mount that a sandbox is built from. Each names its target when it fails.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MoveMountFlags, OpenTreeFlags,
    fsconfig_create, fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, move_mount,
    open_tree,
};
use sandstep_launcher::{Context, Failure};

use crate::system_calls::add_mount_attributes;

/// Setuid bits and device files have no effect.
pub const WRITABLE: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub const READ_ONLY: MountAttrFlags = WRITABLE.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
/// A device can be read and written through such a mount. Its owner and mode cannot be changed.
pub const DEVICE: MountAttrFlags = READ_ONLY.difference(MountAttrFlags::MOUNT_ATTR_NODEV);

/// The flags for a file system that holds only data.
pub const DATA: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV).union(MountFlags::NOEXEC);

/// Mounts a new file system of the type `kind`.
pub fn mount(kind: &str, target: &str, flags: MountFlags, options: &str) -> Result<(), Failure> {
    let mounted = CString::new(options).map_err(io::Error::from).and_then(|options| {
        Ok(rustix::mount::mount(kind, target, kind, flags, options.as_c_str())?)
    });
    mounted.to(format_args!("mount {kind} at {target}"))
}

/// Shows `source` at `target`, without any mount that is below `source`.
pub fn bind(source: &Path, target: &str, attributes: MountAttrFlags) -> Result<(), Failure> {
    let bound = || -> io::Result<()> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let copy = open_tree(CWD, source, flags)?;
        add_mount_attributes(&copy, attributes)?;
        attach(&copy, Path::new(target))
    };
    bound().to(format_args!("mount {} at {target}", source.display()))
}

/// Makes the mount at `target` read-only. The mounts below it stay as they are.
pub fn make_read_only(target: &str) -> Result<(), Failure> {
    let mount = open_directory(Path::new(target))?;
    let changed = add_mount_attributes(&mount, MountAttrFlags::MOUNT_ATTR_RDONLY);
    changed.to(format_args!("make {target} read-only"))
}

/// Attaches a mount that is not yet in any directory tree.
pub fn attach(mount: &OwnedFd, target: &Path) -> io::Result<()> {
    Ok(move_mount(mount, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// The directories of an overlay.
pub struct OverlayLayers {
    /// The topmost comes first.
    pub lower: Vec<OwnedFd>,
    /// The upper directory and the work directory. Without them, the overlay is read-only.
    pub writable: Option<[OwnedFd; 2]>,
}

/// Makes an overlay, which is not yet attached anywhere. It changes the working directory.
///
/// The directories are named by their numbers in `/proc/self/fd`. Their real paths could be too long
/// for an option, or contain its separators, and the sandbox would see them in its list of mounts.
pub fn new_overlay(
    layers: &OverlayLayers,
    options: &[(&str, &str)],
    attributes: MountAttrFlags,
) -> io::Result<OwnedFd> {
    std::env::set_current_dir("/proc/self/fd")?;
    let number = |directory: &OwnedFd| directory.as_raw_fd().to_string();
    let lower_numbers: Vec<String> = layers.lower.iter().map(number).collect();

    let overlay = fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&overlay, "source", "overlay")?;
    fsconfig_set_string(&overlay, "lowerdir", lower_numbers.join(":"))?;
    if let Some([upper, work]) = &layers.writable {
        fsconfig_set_string(&overlay, "upperdir", number(upper))?;
        fsconfig_set_string(&overlay, "workdir", number(work))?;
    }
    for &(name, value) in options {
        match value {
            "" => fsconfig_set_flag(&overlay, name)?,
            _ => fsconfig_set_string(&overlay, name, value)?,
        }
    }
    fsconfig_create(&overlay)?;
    Ok(fsmount(&overlay, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

/// Opens a directory that is not a link.
pub fn open_directory(path: &Path) -> Result<OwnedFd, Failure> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::empty()).to(format_args!("open {}", path.display()))
}

/// Makes a directory that everyone can enter, whatever the umask.
pub fn make_directory(path: impl AsRef<Path>) -> Result<(), Failure> {
    let path = path.as_ref();
    let made = fs::create_dir(path);
    let made = made.and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o755)));
    made.to(format_args!("make the directory {}", path.display()))
}

/// Makes an empty file, on which another file can be mounted.
pub fn make_file(path: &str) -> Result<(), Failure> {
    File::create_new(path).map(drop).to(format_args!("make the file {path}"))
}
