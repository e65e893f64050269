//! Reads a container's confinement back from the kernel, before any of the image's code has run.
//! An engine ignores settings that it does not know, so asking for them proves nothing.

use std::fs;
use std::path::Path;

use crate::Shape;
use crate::cgroup::Enforced;

/// Devices that some kernels put, down, in every network namespace.
const INERT_DEVICES: [&str; 10] = [
    "lo", "tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6tnl0",
    "ip6gre0",
];
/// File systems that are in memory, and so counted against the limit and gone with the container.
const VOLATILE: [&str; 5] = ["tmpfs", "proc", "devpts", "mqueue", "devtmpfs"];

/// The kernel's account of init.
pub struct Observed {
    status: String,
    mounts: String,
    devices: String,
    host_has_swap: bool,
    limits: Enforced,
}

impl Observed {
    pub fn read(pid: u32, limits: Enforced) -> Result<Self, String> {
        let read = |name: &str| {
            let text = fs::read(format!("/proc/{pid}/{name}"));
            let text = text.map_err(|e| format!("cannot read /proc/{pid}/{name}: {e}"))?;
            Ok::<_, String>(String::from_utf8_lossy(&text).into_owned())
        };
        let swaps = fs::read_to_string("/proc/swaps").unwrap_or_default();
        Ok(Self {
            status: read("status")?,
            mounts: read("mounts")?,
            devices: read("net/dev")?,
            host_has_swap: swaps.lines().count() > 1,
            limits,
        })
    }

    /// The first way in which this falls short of `shape`.
    pub fn check(&self, shape: &Shape) -> Result<(), String> {
        self.check_process(shape)?;
        self.check_limits(shape)?;
        self.check_mounts()?;
        self.check_kernel_files()?;
        let mut names =
            self.devices.lines().filter_map(|line| Some(line.split_once(':')?.0.trim()));
        match names.find(|name| !INERT_DEVICES.contains(name)) {
            Some(name) => Err(format!("it has the network interface {name:?}")),
            None => Ok(()),
        }
    }

    fn check_process(&self, shape: &Shape) -> Result<(), String> {
        let (uid, gid) = (shape.user.uid.to_string(), shape.user.gid.to_string());
        let none = "0000000000000000";
        let capabilities =
            ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"].map(|set| (set, none));
        let others = [
            ("Uid", &*uid),
            ("Gid", &gid),
            ("Groups", &gid),
            ("NoNewPrivs", "1"),
            ("Seccomp", "2"),
        ];
        for (field, wanted) in others.into_iter().chain(capabilities) {
            let found = self.field(field)?;
            if found.split_whitespace().any(|value| value != wanted) {
                return Err(format!("its {field} is {found:?}, not {wanted}"));
            }
        }
        match self.field("NSpid")?.split_whitespace().last() {
            Some("1") => Ok(()),
            _ => Err("init is not its PID 1".into()),
        }
    }

    fn field(&self, name: &str) -> Result<&str, String> {
        let found = self.status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        found.map(str::trim).ok_or_else(|| format!("the kernel does not report its {name}"))
    }

    fn check_limits(&self, shape: &Shape) -> Result<(), String> {
        let Enforced { memory, swap, millicpus, pids } = self.limits;
        for (name, found, wanted) in [
            ("memory", memory, shape.memory.bytes()),
            ("CPU", millicpus, shape.millicpus.into()),
            ("process", pids, shape.pids),
        ] {
            if found.is_none_or(|found| found > wanted) {
                return Err(format!("the engine did not set its {name} limit"));
            }
        }
        if self.host_has_swap && swap != Some(0) {
            return Err("it can use swap; boot with swapaccount=1, or turn swap off".into());
        }
        Ok(())
    }

    /// The runtime hides parts of `/proc` behind `/dev/null`, so the image must supply neither.
    fn check_kernel_files(&self) -> Result<(), String> {
        let covering = self.mounts.lines().find_map(|line| {
            let [_, target, kind, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            let kernels =
                ["/dev", "/proc", "/sys"].iter().any(|top| Path::new(target).starts_with(top));
            let known = VOLATILE.contains(&kind) || ["sysfs", "cgroup", "cgroup2"].contains(&kind);
            (kernels && !known).then_some(target)
        });
        covering.map_or(Ok(()), |target| {
            Err(format!("the image has put files of its own at {target:?}"))
        })
    }

    /// The image's links decide where a mount lands, so the writable ones are counted, not named.
    fn check_mounts(&self) -> Result<(), String> {
        let writable = self.mounts.lines().filter_map(|line| {
            let [_, target, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
                return Some(line);
            };
            let harmless = options.split(',').any(|o| o == "ro") || VOLATILE.contains(&kind);
            (!harmless).then_some(target)
        });
        match writable.collect::<Vec<_>>()[..] {
            [] => Ok(()),
            [workspace] if workspace != "/" => Ok(()),
            ref more => Err(format!("it can write to the disk at {more:?}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::User;

    const STATUS: &str = "Uid:\t7\t7\t7\t7\nGid:\t8\t8\t8\t8\nGroups:\t8 \nNSpid:\t900\t1\n\
        CapInh:\t0000000000000000\nCapPrm:\t0000000000000000\nCapEff:\t0000000000000000\n\
        CapBnd:\t0000000000000000\nCapAmb:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n";
    const MOUNTS: &str = "overlay / overlay ro,relatime 0 0\ntmpfs /tmp tmpfs rw 0 0\n\
        /dev/vda /workspace ext4 rw,errors=remount-ro 0 0\n";

    fn verdict(weaken: impl FnOnce(&mut Observed)) -> Result<(), String> {
        let mut observed = Observed {
            status: STATUS.into(),
            mounts: MOUNTS.into(),
            devices: "Inter-|   Receive\n face |bytes\n    lo: 0 0\n  sit0: 0 0\n".into(),
            host_has_swap: true,
            limits: Enforced {
                memory: Some(512 << 20),
                swap: Some(0),
                millicpus: Some(1000),
                pids: Some(512),
            },
        };
        weaken(&mut observed);
        observed.check(&Shape {
            image: Default::default(),
            user: User { uid: 7, gid: 8 },
            egress: false,
            memory: Default::default(),
            millicpus: 1000,
            pids: 512,
        })
    }

    #[test]
    fn a_container_that_falls_short_in_any_way_is_refused() {
        assert_eq!(verdict(|_| ()), Ok(()));
        for (from, to, named) in [
            ("7\t7\t7\t7", "7\t7\t0\t7", "Uid"),
            ("Groups:\t8", "Groups:\t8 0", "Groups"),
            ("CapBnd:\t0", "CapBnd:\t1", "CapBnd"),
            ("NoNewPrivs:\t1", "NoNewPrivs:\t0", "NoNewPrivs"),
            ("Seccomp:\t2\n", "", "Seccomp"),
            ("900\t1", "900", "PID 1"),
        ] {
            let refusal = verdict(|o| o.status = STATUS.replace(from, to)).unwrap_err();
            assert!(refusal.contains(named), "{refusal}");
        }
        let names = |weaken: fn(&mut Observed), named| verdict(weaken).unwrap_err().contains(named);
        assert!(names(|o| o.mounts = MOUNTS.replace("ro,relatime", "rw"), "disk"));
        assert!(names(|o| o.mounts += "/dev/vda /data ext4 rw 0 0\n", "/data"));
        assert!(names(|o| o.mounts += "/dev/vda /dev ext4 ro 0 0\n", "of its own"));
        assert!(names(|o| o.devices += "  eth0: 0 0\n", "eth0"));
        assert!(names(|o| o.limits.memory = None, "memory"));
        assert!(names(|o| o.limits.millicpus = Some(2000), "CPU"));
        assert!(names(|o| o.limits.pids = None, "process"));
        assert!(names(|o| o.limits.swap = None, "swap"));
    }
}
