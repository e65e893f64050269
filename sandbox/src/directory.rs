//! A sandbox's directory on the host, whose parts the backend mounts into the container.
//!
//! ```text
//! sandboxes/ID/workspace/      at /workspace, writable
//! sandboxes/ID/control/        at /.ID, read-only: init, its socket, and files from the runner
//! sandboxes/ID/hosts, passwd…  over the image's files in /etc, read-only
//! sandboxes/ID/data/N/         at each of a service's data directories, writable
//! sandboxes/ID/upper, work     the writable part of /workspace/repo, if that is an overlay
//! ```
//!
//! If the sandbox has a disk of its own, that is mounted at `sandboxes/ID/disk` and holds all of the
//! writable parts. `workspace` and `data` are then links into it.
//!
//! Modes are set explicitly, whatever the runner's umask, so that a step's user can read the files.
//! The host's other users are kept out by the mode of the state directory above.

use std::fs::{self, File, Permissions};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Access, access};
use sandstep_init::layout::{self, WORKSPACE, host};
use tokio::net::UnixListener;

use crate::own_disk::OwnDisk;
use crate::shape::{Shape, User, resolve_var_run};

const HOSTS: &str = "127.0.0.1 localhost sandbox\n::1 localhost\n";
const RESOLV_CONF: &str = "nameserver 127.0.0.1\noptions ndots:0\n";

/// The paths of one sandbox's files.
#[derive(Clone, Debug)]
pub struct SandboxDirectory {
    /// The directory itself.
    pub root: PathBuf,
    /// The sandbox's id. It is random, so that no image can have a link or a volume prepared at
    /// [`Self::control_mount_point`], and replace init with a program of its own.
    pub id: String,
    pub(crate) own_disk: Option<Arc<OwnDisk>>,
}

impl SandboxDirectory {
    /// The directory of the sandbox `id` in `parent`. Nothing is created.
    pub fn new(parent: &Path, id: String) -> Self {
        Self { root: parent.join(&id), id, own_disk: None }
    }

    pub(crate) fn with_random_id(parent: &Path) -> Self {
        Self::new(parent, uuid::Uuid::new_v4().simple().to_string())
    }

    /// The directory to mount at [`WORKSPACE`].
    pub fn workspace(&self) -> PathBuf {
        self.writable(host::WORKSPACE)
    }

    /// The directory that holds `init`, and the `socket` that init connects to.
    pub fn control(&self) -> PathBuf {
        self.root.join(host::CONTROL)
    }

    /// Where the sandbox sees [`Self::control`].
    pub fn control_mount_point(&self) -> String {
        layout::control_mount_point(&self.id)
    }

    /// The file to mount at `/etc/NAME`, for each of [`layout::ETC_FILES`].
    pub fn etc_file(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// The directory that a service of `shape` writes to at `path`. `None` if that is not in one of its
    /// data directories.
    pub fn data_at(&self, shape: &Shape, path: &Path) -> Option<PathBuf> {
        let path = resolve_var_run(path);
        shape.data_directories().iter().enumerate().find_map(|(number, directory)| {
            let mut source = self.data().join(number.to_string());
            source.extend(path.strip_prefix(directory).ok()?);
            Some(source)
        })
    }

    pub(crate) fn data(&self) -> PathBuf {
        self.writable(host::DATA)
    }

    pub(crate) fn overlay_upper(&self) -> PathBuf {
        self.writable(host::OVERLAY_UPPER)
    }

    pub(crate) fn overlay_work(&self) -> PathBuf {
        self.writable(host::OVERLAY_WORK)
    }

    fn writable(&self, name: &str) -> PathBuf {
        match self.own_disk {
            Some(_) => self.root.join(host::DISK).join(name),
            None => self.root.join(name),
        }
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.control().join(host::SOCKET)
    }

    /// Gives the sandbox a disk of its own, for this limit. It comes before [`Self::create`], and blocks.
    pub(crate) fn create_own_disk(&mut self, limit_bytes: u64) -> io::Result<()> {
        fs::create_dir_all(&self.root)?;
        self.own_disk = Some(Arc::new(OwnDisk::create(&self.root, limit_bytes)?));
        for name in [host::WORKSPACE, host::DATA] {
            symlink(Path::new(host::DISK).join(name), self.root.join(name))?;
        }
        Ok(())
    }

    /// Creates all of the files, and listens on the socket that init will connect to. It blocks.
    pub(crate) fn create(&self, init_path: &Path, shape: &Shape) -> io::Result<UnixListener> {
        self.create_control(init_path)?;
        self.create_workspace(shape)?;
        self.create_data_directories(shape)?;
        self.create_etc_files(shape.user)?;
        self.listen()
    }

    fn create_control(&self, init_path: &Path) -> io::Result<()> {
        fs::create_dir_all(self.control())?;
        set_mode(&self.control(), 0o755)?;
        fs::hard_link(init_path, self.control().join(host::INIT))
    }

    fn create_workspace(&self, shape: &Shape) -> io::Result<()> {
        fs::create_dir(self.workspace())?;
        set_mode(&self.workspace(), 0o755)?;
        // An image may declare volumes under /workspace. If Docker made their mount points, they
        // would belong to root, and a runner that is not root could not delete them.
        for volume in &shape.image.volumes {
            if let Ok(relative) = volume.strip_prefix(WORKSPACE) {
                fs::create_dir_all(self.workspace().join(relative))?;
            }
        }
        give_to(shape.user, &self.workspace())
    }

    /// A volume inside another one becomes a directory in that one.
    fn create_data_directories(&self, shape: &Shape) -> io::Result<()> {
        for path in shape.data_directories().iter().chain(&shape.image.volumes) {
            let Some(source) = self.data_at(shape, path) else { continue };
            fs::create_dir_all(&source)?;
            for directory in source.ancestors().take_while(|above| *above != self.data()) {
                set_mode(directory, 0o755)?;
                give_to(shape.user, directory)?;
            }
        }
        Ok(())
    }

    /// Writes `/etc/hosts` in place, with `more` after its usual names.
    pub(crate) fn write_hosts(&self, more: &[(Ipv4Addr, &str)]) -> io::Result<()> {
        let lines: String =
            more.iter().map(|(address, name)| format!("{address} {name}\n")).collect();
        write_world_readable(&self.etc_file("hosts"), format!("{HOSTS}{lines}").as_bytes())
    }

    fn create_etc_files(&self, user: User) -> io::Result<()> {
        self.write_hosts(&[])?;
        write_world_readable(&self.etc_file("resolv.conf"), RESOLV_CONF.as_bytes())?;
        let groups = format!("root:x:0:\nstep:x:{}:\n", user.gid);
        write_world_readable(&self.etc_file("group"), groups.as_bytes())?;
        self.write_passwd(user, "/tmp")
    }

    fn listen(&self) -> io::Result<UnixListener> {
        // A socket's path is limited to 107 bytes, and the state directory's path may be longer.
        let control = File::open(self.control())?;
        let listener = UnixListener::bind(format!("/proc/self/fd/{}/socket", control.as_raw_fd()))?;
        set_mode(&self.socket(), 0o666)?;
        Ok(listener)
    }

    /// Writes `/etc/passwd`, from which Java and ssh take the home directory instead of `HOME`.
    /// The file is overwritten in place, so that a container that has it mounted sees the change.
    pub(crate) fn write_passwd(&self, user: User, home: &str) -> io::Result<()> {
        let User { uid, gid } = user;
        let entries = if uid == 0 {
            format!("root:x:0:{gid}::{home}:/bin/sh\n")
        } else {
            format!("root:x:0:0::/root:/bin/sh\nstep:x:{uid}:{gid}::{home}:/bin/sh\n")
        };
        write_world_readable(&self.etc_file("passwd"), entries.as_bytes())
    }

    /// Deletes the mount points that the image's volumes and links caused in the workspace.
    /// Deleting a mount point also unmounts it in the sandbox, so the step sees an empty workspace.
    pub(crate) fn clear_workspace(&self) -> io::Result<()> {
        for entry in fs::read_dir(self.workspace())? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                fs::remove_dir_all(entry.path())?;
            } else {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

/// Fails if `directory` holds anything that the runner could not delete. An image's links can have Docker
/// make mount points there, which belong to root.
pub(crate) fn check_removable(directory: &Path) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        access(directory, Access::WRITE_OK)?;
        if entry.file_type()?.is_dir() {
            check_removable(&entry.path())?;
        }
    }
    Ok(())
}

/// Makes `user` the owner of `path`.
pub fn give_to(user: User, path: &Path) -> io::Result<()> {
    match user.as_owner() {
        Some((uid, gid)) => chown(path, Some(uid), Some(gid)),
        None => Ok(()),
    }
}

pub fn write_world_readable(path: &Path, content: &[u8]) -> io::Result<()> {
    fs::write(path, content)?;
    set_mode(path, 0o644)
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}
