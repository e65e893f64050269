//! `--delegate-cgroup`: lets a runner in a container make cgroups below the container's own.
//!
//! A container's runtime mounts its cgroup read-only. `main` calls this before the runner starts.
//! It trusts the kernel's files, and changes a mount only if the cgroup at its top holds this
//! process. So the runner gains no cgroup of the host, and the container's limits cover its steps.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::mount::{MountFlags, mount_remount};

const CGROUPS: &str = "/sys/fs/cgroup";
const V1_CONTROLLERS: [&str; 6] = ["memory", "cpu", "cpuacct", "pids", "freezer", "devices"];
const V2_CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
/// The cgroup that the container's own processes move to, on v2.
const LEAF: &str = "runner";
/// A health probe can enter the container while its cgroup is being emptied, so that is retried.
const MAX_TRIES: u32 = 100;
const RETRY_PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
pub enum DelegateError {
    #[error(
        "--delegate-cgroup: {0} is not the cgroup of this container alone; use the flag only in a \
         container that has no mount of the host's cgroups and, on cgroup v2, has a private cgroup \
         namespace"
    )]
    NotOwn(PathBuf),
    #[error(
        "--delegate-cgroup: cannot make {path} writable: {cause}; the container needs the \
         capability SYS_ADMIN, and seccomp and AppArmor profiles that allow `mount`"
    )]
    Remount { path: PathBuf, cause: io::Error },
    #[error("--delegate-cgroup: cannot use {path}: {cause}")]
    File { path: PathBuf, cause: io::Error },
}

/// Makes the container's cgroup one below which the native backend can put its sandboxes.
pub fn delegate() -> Result<(), DelegateError> {
    let top = Path::new(CGROUPS);
    if top.join("cgroup.controllers").exists() { delegate_v2(top) } else { delegate_v1(top) }
}

fn delegate_v1(top: &Path) -> Result<(), DelegateError> {
    // The backend says which controller is missing, if it needs that one.
    let cgroups = V1_CONTROLLERS.iter().map(|name| top.join(name)).filter(|path| path.exists());
    for cgroup in cgroups {
        check_is_own(&cgroup)?;
        make_writable(&cgroup)?;
    }
    Ok(())
}

fn delegate_v2(cgroup: &Path) -> Result<(), DelegateError> {
    check_is_own(cgroup)?;
    make_writable(cgroup)?;
    let leaf = cgroup.join(LEAF);
    fs::create_dir_all(&leaf).map_err(|cause| DelegateError::File { path: leaf.clone(), cause })?;
    move_processes_and_enable_controllers(cgroup, &leaf)?;
    // Kubernetes sets this. At the container's memory limit, it would kill the runner and every
    // step together. Without it the kernel picks one process, and a step's are the first choice.
    let kill_together = cgroup.join("memory.oom.group");
    if kill_together.exists() { write(&kill_together, "0") } else { Ok(()) }
}

fn check_is_own(cgroup: &Path) -> Result<(), DelegateError> {
    // On v1 only the host's root cgroup has the first file, and on v2 only it lacks the last.
    let is_hosts_root = cgroup.join("release_agent").exists()
        || (cgroup.join("cgroup.controllers").exists() && !cgroup.join("cgroup.type").exists());
    let own_pid = std::process::id().to_string();
    let holds_this_process = read(&cgroup.join("cgroup.procs"))?.lines().any(|pid| pid == own_pid);
    if is_hosts_root || !holds_this_process {
        return Err(DelegateError::NotOwn(cgroup.to_owned()));
    }
    Ok(())
}

/// Changes this one mount, which exists only in the container's mount namespace.
fn make_writable(path: &Path) -> Result<(), DelegateError> {
    let failed =
        |errno| DelegateError::Remount { path: path.into(), cause: io::Error::from(errno) };
    if !statvfs(path).map_err(failed)?.f_flag.contains(StatVfsMountFlags::RDONLY) {
        return Ok(());
    }
    let flags = MountFlags::BIND | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount_remount(path, flags, "").map_err(failed)
}

/// On v2, only a cgroup with no process of its own can give controllers to its children.
fn move_processes_and_enable_controllers(cgroup: &Path, leaf: &Path) -> Result<(), DelegateError> {
    let available = read(&cgroup.join("cgroup.controllers"))?;
    let wanted = available.split_whitespace().filter(|name| V2_CONTROLLERS.contains(name));
    let request = wanted.map(|name| format!("+{name}")).collect::<Vec<_>>().join(" ");

    let mut tries = 1;
    loop {
        for pid in read(&cgroup.join("cgroup.procs"))?.lines() {
            // The process may have exited. If it has not, the next write fails.
            let _ = write(&leaf.join("cgroup.procs"), pid);
        }
        match write(&cgroup.join("cgroup.subtree_control"), &request) {
            Err(DelegateError::File { cause, .. })
                if cause.kind() == ErrorKind::ResourceBusy && tries < MAX_TRIES => {}
            outcome => return outcome,
        }
        tries += 1;
        std::thread::sleep(RETRY_PAUSE);
    }
}

fn read(path: &Path) -> Result<String, DelegateError> {
    fs::read_to_string(path).map_err(|cause| DelegateError::File { path: path.into(), cause })
}

fn write(path: &Path, text: &str) -> Result<(), DelegateError> {
    fs::write(path, text).map_err(|cause| DelegateError::File { path: path.into(), cause })
}
