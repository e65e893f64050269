//! The file that holds a sandbox's own disk, in the sandbox's directory or among the kept checkouts.
//!
//! All that the next start must know after a crash is in the file's name and mode, since those can
//! be changed on a full disk. The name says whether the checkout is an overlay. A file that has no
//! permission to write has lost data. Everything here blocks.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::syncfs;
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};
use sandstep_init::layout::host;

use super::programs::{E2FSCK, MKE2FS, MOUNT, check_host};
use crate::disk_limit::MIN_ENTRY_BYTES;

/// The number in a name is the version of the layout within the image.
const PLAIN_NAME: &str = "workspace.1.ext4";
const OVERLAY_NAME: &str = "overlay.1.ext4";

const INODE_BYTES: u64 = 256;
const SPARE_INODES: u64 = 1024;
/// They are all spelled out, because each host has defaults of its own. There is no journal, and
/// there are no copies of the superblock, so a new image takes only about 100 KiB.
const FEATURES: &str = "none,64bit,dir_index,dir_nlink,ext_attr,extent,extra_isize,filetype,\
    flex_bg,huge_file,large_file,sparse_super,sparse_super2,uninit_bg";
/// With `loop`, `mount` has the kernel free the loop device as soon as the file system has ended.
/// `nobarrier` keeps the end of a step from waiting for the host's disk.
const MOUNT_OPTIONS: &str = "loop,nosuid,nodev,noinit_itable,nobarrier,errors=remount-ro";
/// Up to this status, `e2fsck` has left a sound file system.
const REPAIRED_STATUS: i32 = 3;

/// An image that exists.
pub struct DiskImage {
    directory: PathBuf,
    is_overlay: bool,
}

impl DiskImage {
    /// Makes an empty file system in `directory`, with room for a little more than `limit_bytes`.
    pub fn create(directory: &Path, limit_bytes: u64) -> io::Result<Self> {
        check_host()?;
        let image = Self { directory: directory.to_owned(), is_overlay: false };
        let inodes = limit_bytes / MIN_ENTRY_BYTES;
        // The file system needs some of the margin. The rest lets the runner see that a step is over
        // its limit, before the step can react to a refused write by deleting the file.
        let margin = limit_bytes / 32 + (12 << 20);
        let file = File::options().write(true).create_new(true).mode(0o600).open(image.path())?;
        file.set_len(limit_bytes + inodes * INODE_BYTES + margin)?;

        MKE2FS.run(0, |command| {
            command
                .args(["-q", "-F", "-t", "ext4", "-b", "4096", "-m", "0", "-O", FEATURES])
                .args(["-E", "nodiscard,lazy_itable_init=1,num_backup_sb=0"])
                .args(["-I", &INODE_BYTES.to_string()])
                .args(["-N", &(inodes + SPARE_INODES).to_string()])
                .arg(image.path())
        })?;
        Ok(image)
    }

    /// The image in `directory`, if it has one.
    pub fn find_in(directory: &Path) -> Option<Self> {
        let both = [false, true].map(|is_overlay| Self { directory: directory.into(), is_overlay });
        both.into_iter().find(|image| image.path().exists())
    }

    /// Whether the checkout in it is the upper directory of an overlay.
    pub fn is_overlay(&self) -> bool {
        self.is_overlay
    }

    /// Makes [`Self::is_overlay`] say what the mounted file system holds now.
    pub fn note_kind_of_checkout(&self) -> io::Result<()> {
        let is_overlay = fs::exists(self.mount_point().join(host::OVERLAY_UPPER))?;
        fs::rename(self.path(), Self { directory: self.directory.clone(), is_overlay }.path())
    }

    /// Moves the file to another directory. It must not be mounted.
    pub fn move_to(&self, directory: &Path) -> io::Result<Self> {
        let moved = Self { directory: directory.to_owned(), ..*self };
        fs::rename(self.path(), moved.path())?;
        Ok(moved)
    }

    /// Mounts the file system beside the file, and returns that path.
    pub fn mount(&self) -> io::Result<PathBuf> {
        let target = self.mount_point();
        fs::create_dir(&target)?;
        MOUNT.run(0, |command| {
            let options = ["--no-mtab", "--internal-only", "-t", "ext4", "-o", MOUNT_OPTIONS];
            command.args(options).arg(self.path()).arg(&target)
        })?;
        Ok(target)
    }

    /// Unmounts the file system, if it is mounted, and removes the mount point.
    pub fn unmount(&self) -> io::Result<()> {
        let target = self.mount_point();
        if !fs::exists(&target)? {
            return Ok(());
        }
        match unmount(&target, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            // Nothing is mounted there. If that is not so, the removal fails.
            Ok(()) | Err(Errno::INVAL | Errno::PERM) => {}
            Err(errno) => return Err(errno.into()),
        }
        // This also ends the copies of the mount in other mount namespaces.
        fs::remove_dir(target)
    }

    /// Unmounts the file system, and returns once the image is whole on the host's disk.
    pub fn unmount_to_keep(&self) -> io::Result<()> {
        if fs::exists(self.mount_point())? {
            flush(&self.directory, &File::open(self.mount_point())?);
        }
        self.unmount()?;
        File::open(self.path())?.sync_all()
    }

    /// Gets a kept image ready to be mounted. After a power cut it needs a repair, since it has no
    /// journal. An error of the kind `InvalidData` means that its files cannot be trusted.
    pub fn check_and_repair(&self) -> io::Result<()> {
        if fs::metadata(self.path())?.permissions().readonly() {
            let problem = "the runner's disk was full, and some of what it wrote was lost";
            return Err(io::Error::new(ErrorKind::InvalidData, problem));
        }
        check_host()?;
        E2FSCK.run(REPAIRED_STATUS, |command| command.arg("-y").arg(self.path()))
    }

    fn path(&self) -> PathBuf {
        self.directory.join(if self.is_overlay { OVERLAY_NAME } else { PLAIN_NAME })
    }

    fn mount_point(&self) -> PathBuf {
        self.directory.join(host::DISK)
    }
}

/// Moves all that was written to the file system of `root` into the image in `directory`. Returns
/// whether that worked. If not, the image is marked as having lost data.
pub fn flush(directory: &Path, root: &File) -> bool {
    let Err(error) = syncfs(root) else { return true };
    tracing::warn!(path = %directory.display(), %error, "a sandbox's disk has lost writes");
    if let Some(image) = DiskImage::find_in(directory) {
        let _ = fs::set_permissions(image.path(), Permissions::from_mode(0o400));
    }
    false
}
