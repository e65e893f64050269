//! Checks a container's mounts in `/proc/PID/mountinfo`.
//!
//! A link in the image can change where a mount lands, so the runner's own mounts are recognised by
//! the host directory that they show, and not by their target. Any other mount from the host is refused, even a read-only
//! one: it could hold a secret, and a socket in it would still accept connections.
//!
//! Under `/proc` and `/sys`, only the type of a mount's file system is checked, and not its origin.

use std::path::Path;

use rustix::fs::makedev;
use sandstep_init::layout::{MASKED_PATHS, READ_ONLY_PATHS, SHM_BYTES, TMP_BYTES, host};

use super::gap::ConfinementGap;

/// The trees that the container runtime fills with the kernel's own file systems.
const RUNTIME_TREES: [&str; 3] = ["/dev", "/proc", "/sys"];
/// The file systems that the runtime mounts under `/proc` and `/sys`, to show or to hide parts.
const KERNEL_FILE_SYSTEMS: [&str; 6] = ["proc", "sysfs", "cgroup", "cgroup2", "tmpfs", "devtmpfs"];
/// A step could lift its own limits by writing to one of these.
const CONTROL_FILE_SYSTEMS: [&str; 3] = ["sysfs", "cgroup", "cgroup2"];
/// A runtime that is not allowed to create device files mounts these from the host's `/dev`.
const HARMLESS_DEVICES: [&str; 6] = ["/null", "/zero", "/full", "/random", "/urandom", "/tty"];
/// A mount of one of these on a masked path still shows what the kernel has there.
const REVEALING_FILE_SYSTEMS: [&str; 2] = ["proc", "sysfs"];

/// One line of `mountinfo`.
struct Mount<'a> {
    device: u64,
    /// The directory or file that the mount shows, as a path within its own file system.
    root: &'a Path,
    /// Where the container sees it.
    target: &'a Path,
    writable: bool,
    file_system: &'a str,
    /// The size of a tmpfs, if it was given one.
    size_bytes: Option<u64>,
}

/// `own_directory_names` are the names of the host's directories that belong to this container.
/// `own_disk` is the device of its own disk, if it has one.
pub fn check(
    mountinfo: &str,
    own_directory_names: &[String],
    own_disk: Option<u64>,
    is_service: bool,
) -> Result<(), ConfinementGap> {
    let mut mounts = Vec::new();
    for line in mountinfo.lines() {
        mounts.push(Mount::parse(line).ok_or(ConfinementGap::MountsUnreadable)?);
    }

    let mut has_seen_tmp = false;
    for mount in &mounts {
        if mount.target == "/" {
            mount.check_read_only()?;
        } else if RUNTIME_TREES.iter().any(|tree| mount.target.starts_with(tree)) {
            mount.check_made_by_runtime()?;
        } else if own_disk == Some(mount.device) {
            let is_data = mount.root.ancestors().skip(1).any(|above| is_top(above, host::DATA));
            if !(is_top(mount.root, host::WORKSPACE) || (is_service && is_data)) {
                return Err(ConfinementGap::UnexpectedMount(mount.target.into()));
            }
        } else if let Some(name) = own_directory_names.iter().find(|name| mount.comes_from(name)) {
            // The workspace is the only place on disk that a step may write to. A service also has its data.
            let is_data = mount
                .root
                .ancestors()
                .skip(1)
                .any(|above| above.ends_with(Path::new(name).join(host::DATA)));
            let may_be_written = mount.root.ends_with("workspace") || (is_service && is_data);
            if !may_be_written || own_disk.is_some() {
                mount.check_read_only()?;
            }
        } else if mount.is_whole_file_system("tmpfs") && !has_seen_tmp {
            mount.check_size_is_at_most(TMP_BYTES)?;
            has_seen_tmp = true;
        } else {
            return Err(ConfinementGap::UnexpectedMount(mount.target.into()));
        }
    }
    check_proc_is_covered(&mounts)
}

/// Whether `path` is `/NAME`.
fn is_top(path: &Path, name: &str) -> bool {
    path == Path::new("/").join(name)
}

fn check_proc_is_covered(mounts: &[Mount]) -> Result<(), ConfinementGap> {
    // Of several mounts on one path, the last is the one that the container sees.
    let visible_mount = |path: &str| mounts.iter().rfind(|mount| mount.target == path);
    let kernel_has = |path: &str| Path::new(path).exists();

    for path in READ_ONLY_PATHS {
        let is_protected =
            visible_mount(path).is_some_and(|mount| !mount.writable || mount.file_system != "proc");
        if !is_protected && kernel_has(path) {
            return Err(ConfinementGap::ProcWritable(path));
        }
    }
    for path in MASKED_PATHS {
        let is_hidden = visible_mount(path)
            .is_some_and(|mount| !REVEALING_FILE_SYSTEMS.contains(&mount.file_system));
        if !is_hidden && kernel_has(path) {
            return Err(ConfinementGap::ProcVisible(path));
        }
    }
    Ok(())
}

impl<'a> Mount<'a> {
    /// Parses `ID PARENT DEVICE ROOT TARGET OPTIONS … - TYPE NAME OPTIONS`.
    ///
    /// The kernel escapes the spaces in a path, so a name in the image cannot shift the fields.
    fn parse(line: &'a str) -> Option<Self> {
        let (about_mount, about_file_system) = line.split_once(" - ")?;

        let mut fields = about_mount.split(' ').skip(2);
        let (major, minor) = fields.next()?.split_once(':')?;
        let device = makedev(major.parse().ok()?, minor.parse().ok()?);
        let root = Path::new(fields.next()?);
        let target = Path::new(fields.next()?);
        let writable = !fields.next()?.split(',').any(|option| option == "ro");

        let mut fields = about_file_system.split(' ');
        let file_system = fields.next()?;
        let mut options = fields.next_back()?.split(',');
        let size_kib = options.find_map(|option| option.strip_prefix("size=")?.strip_suffix('k'));
        let size_bytes = size_kib.and_then(|kib| kib.parse::<u64>().ok()?.checked_mul(1024));
        Some(Self { device, root, target, writable, file_system, size_bytes })
    }

    /// Whether any part of the path has this name. The names are unique ids of this container or its
    /// volumes, so no unrelated directory of the host has one of them in its path.
    fn comes_from(&self, directory_name: &str) -> bool {
        self.root.iter().any(|name| name == directory_name)
    }

    /// Whether this is a whole file system of the given type, and not a bind mount of a part.
    fn is_whole_file_system(&self, file_system: &str) -> bool {
        self.file_system == file_system && self.root == "/"
    }

    fn check_read_only(&self) -> Result<(), ConfinementGap> {
        if self.writable {
            return Err(ConfinementGap::WritableDisk(self.target.into()));
        }
        Ok(())
    }

    /// This also catches a tmpfs that is shared with the host, which has another size.
    fn check_size_is_at_most(&self, limit: u64) -> Result<(), ConfinementGap> {
        match self.size_bytes {
            Some(size) if size <= limit => Ok(()),
            _ => Err(ConfinementGap::LargeTmpfs(self.target.into())),
        }
    }

    /// Checks a mount under `/dev`, `/proc` or `/sys`.
    ///
    /// The runtime hides parts of `/proc` by mounting `/dev/null` over them. An image that supplied
    /// its own `/dev` or `/proc` could defeat that.
    fn check_made_by_runtime(&self) -> Result<(), ConfinementGap> {
        let path_in_dev = self.target.to_str().and_then(|path| path.strip_prefix("/dev"));
        let is_expected = match path_in_dev {
            Some("") => self.is_whole_file_system("tmpfs"),
            Some("/pts") => self.is_whole_file_system("devpts"),
            Some("/mqueue") => self.is_whole_file_system("mqueue"),
            Some("/shm") => return self.check_size_is_at_most(SHM_BYTES),
            Some(device) => HARMLESS_DEVICES.contains(&device) && self.root == device,
            None => KERNEL_FILE_SYSTEMS.contains(&self.file_system),
        };
        if !is_expected {
            return Err(ConfinementGap::ForeignFiles(self.target.into()));
        }
        if self.writable && CONTROL_FILE_SYSTEMS.contains(&self.file_system) {
            return Err(ConfinementGap::WritableControlFiles(self.target.into()));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASIC_MOUNTS: &str = "\
1 0 0:1 / / ro,relatime master:1 - overlay overlay rw,lowerdir=/a
2 1 0:2 / /proc rw - proc proc rw
3 1 0:3 / /dev rw - tmpfs tmpfs rw,size=65536k,mode=755
4 3 0:4 / /dev/shm rw - tmpfs shm rw,size=16384k
5 1 0:5 / /sys ro - sysfs sysfs ro
6 5 0:6 / /sys/fs/cgroup ro - cgroup2 cgroup rw
7 1 0:7 / /tmp rw - tmpfs tmpfs rw,size=65536k,uid=7
8 1 8:1 /a\\040state/ID/workspace /workspace rw - ext4 /dev/vda rw,errors=remount-ro
9 1 8:1 /a\\040state/ID/hosts /etc/hosts ro - ext4 /dev/vda rw
10 3 0:9 /zero /dev/zero rw - devtmpfs udev rw
";

    fn sound() -> String {
        let read_only =
            READ_ONLY_PATHS.map(|path| format!("11 2 0:2 /x {path} ro - proc proc rw\n"));
        let masked = MASKED_PATHS.map(|path| format!("12 2 0:3 /null {path} rw - tmpfs none rw\n"));
        [BASIC_MOUNTS, &read_only.concat(), &masked.concat()].concat()
    }

    fn check_with_own_id(mountinfo: &str) -> Result<(), ConfinementGap> {
        check(mountinfo, &["ID".to_owned()], None, false)
    }

    #[test]
    fn a_sandbox_with_its_own_disk_may_write_to_no_other() {
        let with_workspace = |source: &str| {
            let mountinfo = sound().replace("8:1 /a\\040state/ID/workspace", source);
            check(&mountinfo, &["ID".to_owned()], Some(makedev(7, 3)), false)
        };
        assert_eq!(with_workspace("7:3 /workspace"), Ok(()));
        for source in ["8:1 /state/ID/disk/workspace", "7:4 /workspace", "7:3 /", "7:3 /data/0"] {
            assert!(with_workspace(source).is_err(), "{source}");
        }
    }

    #[test]
    fn only_a_service_may_write_to_data_directories_and_only_to_its_own() {
        let with_mount =
            |root: &str| format!("{}13 1 8:1 {root} /data rw - ext4 /dev/vda rw\n", sound());
        let as_service = |root| check(&with_mount(root), &["ID".to_owned()], None, true);
        assert_eq!(as_service("/state/ID/data/0"), Ok(()));
        assert!(check_with_own_id(&with_mount("/state/ID/data/0")).is_err());
        for root in ["/state/OTHER/data/0", "/data/ID/control", "/state/ID/data"] {
            assert!(as_service(root).is_err(), "{root}");
        }
    }

    #[test]
    fn a_mount_that_is_weaker_or_not_ours_is_refused() {
        assert_eq!(check_with_own_id(&sound()), Ok(()));
        for (from, to, named) in [
            ("/ / ro,", "/ / rw,", "disk"),
            ("/etc/hosts ro", "/etc/hosts rw", "/etc/hosts"),
            ("ID/hosts", "IDLE/hosts", "did not ask"),
            ("/sys ro - sysfs", "/sys rw - sysfs", "/sys"),
            ("cgroup ro", "cgroup rw", "/sys/fs/cgroup"),
            ("/proc/sys ro", "/proc/sys rw", "/proc/sys"),
            ("/proc/fs ro", "/proc/fs rw", "/proc/fs"),
            ("/proc/interrupts rw - tmpfs", "/proc/interrupts ro - proc", "not hidden"),
            ("shm rw,size=16384k", "shm rw", "/dev/shm"),
            ("size=65536k,uid", "size=65540k,uid", "/tmp"),
            ("/ /dev rw - tmpfs", "/ID/_data /dev ro - ext4", "of its own"),
            ("/zero /dev/zero", "/vda /dev/zero", "of its own"),
            ("/zero /dev/zero rw - devtmpfs", "/ /run ro - tmpfs", "/run"),
            (" - proc", " proc", "cannot be read"),
        ] {
            let refusal = check_with_own_id(&sound().replace(from, to)).unwrap_err().to_string();
            assert!(refusal.contains(named), "{to}: {refusal}");
        }
    }

    #[test]
    fn no_cut_makes_a_writable_root_pass() {
        let weak = sound().replace("/ / ro,", "/ / rw,");
        for length in 0..weak.len() {
            assert!(check_with_own_id(&weak[..length]).is_err(), "{length}");
        }
    }
}
