//! Judges what `inspect.sh` saw of privileges, files and interfaces.

use std::collections::BTreeSet;

use sandstep_policy::quote;

use super::report::Check;
use super::steps::Facts;

pub const SCRIPT: &str = include_str!("inspect.sh");

const CAPABILITY_SETS: [&str; 5] = ["CapInh:", "CapPrm:", "CapEff:", "CapBnd:", "CapAmb:"];
const WRITABLE: [&str; 3] = ["/dev/shm", "/tmp", "/workspace"];
/// File systems that keep nothing once the container has gone.
const VOLATILE: [&str; 5] = ["tmpfs", "proc", "devpts", "mqueue", "devtmpfs"];
const INTERFACE_UP: u32 = 1;

pub fn privileges(facts: &Facts) -> Vec<Check> {
    let field = |key: &str, holds: fn(&str) -> bool| match facts.last(key) {
        Some(value) => Check::that(holds(value), format!("{key} {value}").replace('\t', " ")),
        None => Check::not_made(format!("the kernel does not report {key}")),
    };
    let sets: Option<Vec<&str>> = CAPABILITY_SETS.iter().map(|set| facts.last(set)).collect();
    let capabilities = match sets {
        Some(sets) if sets.iter().all(|bits| u64::from_str_radix(bits, 16) == Ok(0)) => {
            Check::that(true, "all five capability sets are empty")
        }
        Some(sets) => Check::that(false, format!("the capability sets are {}", sets.join(" "))),
        None => Check::not_made("the kernel does not report every capability set"),
    };
    // The mode says only that there is some filter.
    let profile = match facts.last("unfiltered") {
        Some("none") => Check::that(true, "calls outside the seccomp profile were refused"),
        Some(call) => {
            Check::that(false, format!("the seccomp profile let {} through", quote(call)))
        }
        None => Check::not_made("the step could not try the seccomp profile"),
    };
    vec![
        field("Uid:", |ids| ids.split_whitespace().all(|id| id != "0")),
        capabilities,
        field("NoNewPrivs:", |flag| flag == "1"),
        field("Seccomp:", |mode| mode == "2"),
        profile,
    ]
}

pub fn files(facts: &Facts) -> Vec<Check> {
    let mounts = facts.all("mount").filter_map(|line| {
        let [kind, mode, target] = line.splitn(3, ' ').collect::<Vec<_>>().try_into().ok()?;
        Some((kind, mode, target))
    });
    let mounts: Vec<_> = mounts.collect();
    let Some((_, root, _)) = mounts.iter().rfind(|(_, _, target)| *target == "/") else {
        return vec![Check::not_made("the step could not read its mounts")];
    };
    // A mount that is closed to this user only by its permissions counts too.
    let on_disk = mounts.iter().filter(|(kind, mode, _)| *mode != "ro" && !VOLATILE.contains(kind));
    let writable: BTreeSet<&str> = facts.all("writable").chain(on_disk.map(|m| m.2)).collect();
    let sockets: BTreeSet<&str> = facts.all("socket").collect();
    vec![
        Check::that(*root == "ro", format!("the root file system is mounted {root}")),
        Check::that(writable == WRITABLE.into(), format!("writable: {}", list(&writable))),
        Check::that(sockets.is_empty(), format!("sockets mounted in: {}", list(&sockets))),
    ]
}

pub fn interfaces(facts: &Facts) -> Check {
    let is_down = |flags: &str| {
        let flags = u32::from_str_radix(flags.trim_start_matches("0x"), 16);
        flags.is_ok_and(|flags| flags & INTERFACE_UP == 0)
    };
    let all = facts.all("interface").filter_map(|line| line.split_once(' '));
    let up: BTreeSet<&str> = all.filter(|(_, flags)| !is_down(flags)).map(|i| i.0).collect();
    if up.is_empty() {
        Check::not_made("the step could not read its interfaces")
    } else {
        Check::that(up == ["lo"].into(), format!("interfaces that are up: {}", list(&up)))
    }
}

fn list(items: &BTreeSet<&str>) -> String {
    if items.is_empty() { "none".into() } else { Vec::from_iter(items.clone()).join(", ") }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::report::Status;

    const SOUND: &str = "Uid: 7\t7\t7\t7\nCapInh: 00\nCapPrm: 00\nCapEff: 00\nCapBnd: 00\n\
        CapAmb: 00\nNoNewPrivs: 1\nSeccomp: 2\nunfiltered none\nmount overlay ro /\nmount ext4 rw /workspace\n\
        mount tmpfs rw /dev\nwritable /tmp\nwritable /dev/shm\nwritable /workspace\n\
        interface lo 0x9\ninterface sit0 0x80\n";

    fn worst(text: String) -> Option<Status> {
        let facts = Facts(text);
        let checks = privileges(&facts).into_iter().chain(files(&facts));
        checks.chain([interfaces(&facts)]).map(|check| check.status).max()
    }

    #[test]
    fn any_weakness_fails_and_a_missing_fact_is_never_held() {
        assert!(worst(SOUND.into()) == Some(Status::Held));
        for (from, to) in [
            ("7\t7\t7\t7", "7\t0\t7\t7"),
            ("CapBnd: 00", "CapBnd: 10"),
            ("NoNewPrivs: 1", "NoNewPrivs: 0"),
            ("Seccomp: 2", "Seccomp: 0"),
            ("unfiltered none", "unfiltered unshare"),
            ("overlay ro", "overlay rw"),
            ("tmpfs rw /dev", "ext4 rw /data"),
            ("mount tmpfs rw /dev", "writable /dev"),
            ("mount tmpfs rw /dev", "socket /run/docker.sock"),
            ("sit0 0x80", "eth0 0x1003"),
            ("sit0 0x80", "eth0 unknown"),
        ] {
            assert!(worst(SOUND.replace(from, to)) == Some(Status::Failed), "{to}");
        }
        for key in ["Uid:", "CapAmb:", "Seccomp:", "unfiltered", "mount", "interface"] {
            assert!(worst(SOUND.replace(key, "other")) == Some(Status::NotChecked), "{key}");
        }
    }
}
