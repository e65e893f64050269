//! A sandbox's `/proc`, `/sys` and `/dev`: the files through which it sees the kernel.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, chmod, makedev, mknodat};
use rustix::io::Errno;
use rustix::mount::MountFlags;
use sandstep_init::User;
use sandstep_init::layout::{SHM_BYTES, masked_paths, read_only_paths};
use sandstep_launcher::{Cgroup, Context, Failure};

use crate::devices::{Device, STANDARD_DEVICES};
use crate::mounts::{
    DATA, DEVICE, READ_ONLY, bind, make_directory, make_file, make_read_only, mount,
};

/// The host has about 4,000 pseudo-terminals for all of its containers.
const MAX_TERMINALS: u32 = 64;
const DEV_LINKS: [(&str, &str); 5] = [
    ("dev/fd", "/proc/self/fd"),
    ("dev/ptmx", "pts/ptmx"),
    ("dev/stderr", "/proc/self/fd/2"),
    ("dev/stdin", "/proc/self/fd/0"),
    ("dev/stdout", "/proc/self/fd/1"),
];

/// Mounts all three in the working directory, which is the new root.
pub fn mount_all(cgroup: &Cgroup) -> Result<(), Failure> {
    mount("proc", "proc", DATA, "")?;
    mount("sysfs", "sys", DATA | MountFlags::RDONLY, "")?;
    show_cgroup(cgroup)?;
    mount_dev()
}

/// Hides or write-protects the parts of `/proc` and `/sys` that concern the host. This runs within
/// the new root, once the sandbox's own kernel settings have been written.
pub fn protect(user: User) -> Result<(), Failure> {
    for path in read_only_paths(user.uid).to("list /proc")? {
        if metadata_if_present(&path)?.is_some() {
            bind(Path::new(&path), &path, READ_ONLY)?;
        }
    }
    for path in masked_paths() {
        match metadata_if_present(&path)? {
            Some(found) if found.is_dir() => mount("tmpfs", &path, DATA | MountFlags::RDONLY, "")?,
            Some(_file) => bind(Path::new("/dev/null"), &path, DEVICE)?,
            None => {}
        }
    }
    Ok(())
}

/// Which of these paths exist depends on how the kernel was built.
fn metadata_if_present(path: &str) -> Result<Option<fs::Metadata>, Failure> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).to(format_args!("look at {path}")),
    }
}

/// Shows the sandbox its own cgroup. Java, Go and others size their heaps and threads by it.
fn show_cgroup(cgroup: &Cgroup) -> Result<(), Failure> {
    const TARGET: &str = "sys/fs/cgroup";
    match cgroup {
        Cgroup::V2(directory) => bind(directory, TARGET, READ_ONLY),
        Cgroup::V1(directories) => {
            mount("tmpfs", TARGET, DATA, "mode=755,size=4k")?;
            for (controller, directory) in directories {
                let target = format!("{TARGET}/{controller}");
                make_directory(&target)?;
                bind(directory, &target, READ_ONLY)?;
            }
            make_read_only(TARGET)
        }
    }
}

fn mount_dev() -> Result<(), Failure> {
    mount("tmpfs", "dev", DATA - MountFlags::NODEV, "mode=755,size=4k")?;
    for device in STANDARD_DEVICES {
        add_device(device)?;
    }
    for (link, destination) in DEV_LINKS {
        symlink(destination, link).to(format_args!("make the link {link}"))?;
    }

    for directory in ["dev/mqueue", "dev/pts", "dev/shm"] {
        make_directory(directory)?;
    }
    let terminal_options = format!("newinstance,ptmxmode=666,mode=620,max={MAX_TERMINALS}");
    mount("devpts", "dev/pts", DATA - MountFlags::NODEV, &terminal_options)?;
    mount("mqueue", "dev/mqueue", DATA, "")?;
    mount("tmpfs", "dev/shm", DATA, &format!("mode=1777,size={SHM_BYTES}"))?;
    make_read_only("dev")
}

/// A file of the sandbox's own is best, since a step can lock a file and watch who else uses it.
/// A launcher that may not create one, such as a rootless one, mounts the host's instead.
fn add_device(device: Device) -> Result<(), Failure> {
    let path = format!("dev/{}", device.name);
    let number = makedev(device.major, device.minor.unwrap_or(0));
    let for_everyone = Mode::from_raw_mode(0o666);
    match mknodat(CWD, &path, FileType::CharacterDevice, for_everyone, number) {
        Err(Errno::PERM) => {
            make_file(&path)?;
            bind(&Path::new("/").join(&path), &path, DEVICE)
        }
        made => made.and_then(|()| chmod(&path, for_everyone)).to(format_args!("make {path}")),
    }
}
