//! Checks init's ids and privileges in `/proc/PID/status`. Every command inherits them.

use super::gap::ConfinementGap;
use crate::shape::User;

const CAPABILITY_SETS: [&str; 5] = ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"];
const NO_CAPABILITY: &str = "0000000000000000";
/// The kernel's number for a process that has a seccomp filter.
const SECCOMP_FILTER_MODE: &str = "2";

/// `kept_groups` are the groups that init may have besides the user's own.
pub fn check(status: &str, user: User, kept_groups: &[u32]) -> Result<(), ConfinementGap> {
    let uid = user.uid.to_string();
    let gid = user.gid.to_string();
    check_field(status, "Uid", &uid)?;
    check_field(status, "Gid", &gid)?;
    check_groups(status, user, kept_groups)?;
    check_field(status, "NoNewPrivs", "1")?;
    check_field(status, "Seccomp", SECCOMP_FILTER_MODE)?;
    for set in CAPABILITY_SETS {
        check_field(status, set, NO_CAPABILITY)?;
    }

    // This field lists the process's id in each of its PID namespaces, with the innermost last.
    let innermost_pid = field(status, "NSpid")?.split_whitespace().last();
    if innermost_pid != Some("1") {
        return Err(ConfinementGap::InitIsNotPid1);
    }
    Ok(())
}

/// Whether the process of this `/proc/PID/stat` has begun to exit. It leaves its cgroup only later.
pub fn is_exiting(stat: &str) -> bool {
    const PF_EXITING: u64 = 4;
    // The flags are the seventh field after the name, which may itself hold spaces and brackets.
    let flags = stat.rsplit_once(") ").and_then(|(_name, fields)| fields.split(' ').nth(6));
    flags.and_then(|flags| flags.parse::<u64>().ok()).is_some_and(|flags| flags & PF_EXITING != 0)
}

fn check_groups(status: &str, user: User, kept_groups: &[u32]) -> Result<(), ConfinementGap> {
    let found = field(status, "Groups")?;
    let is_allowed = |group: &str| {
        group.parse().is_ok_and(|gid: u32| gid == user.gid || kept_groups.contains(&gid))
    };
    if !found.split_whitespace().all(is_allowed) {
        let wanted = user.gid.to_string();
        return Err(ConfinementGap::Status { name: "Groups", found: found.to_owned(), wanted });
    }
    Ok(())
}

/// A field may have several values, as `Uid` does. Each of them must be `wanted`.
fn check_field(status: &str, name: &'static str, wanted: &str) -> Result<(), ConfinementGap> {
    let found = field(status, name)?;
    if found.split_whitespace().any(|value| value != wanted) {
        return Err(ConfinementGap::Status {
            name,
            found: found.to_owned(),
            wanted: wanted.to_owned(),
        });
    }
    Ok(())
}

fn field<'a>(status: &'a str, name: &'static str) -> Result<&'a str, ConfinementGap> {
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.map(str::trim).ok_or(ConfinementGap::StatusMissing { name })
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATUS: &str = "Uid:\t7\t7\t7\t7\nGid:\t8\t8\t8\t8\nGroups:\t8 \nNSpid:\t900\t1\n\
        CapInh:\t0000000000000000\nCapPrm:\t0000000000000000\nCapEff:\t0000000000000000\n\
        CapBnd:\t0000000000000000\nCapAmb:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n";

    #[test]
    fn any_privilege_or_missing_field_is_refused() {
        let user = User { uid: 7, gid: 8 };
        assert_eq!(check(STATUS, user, &[]), Ok(()));
        assert_eq!(check(&STATUS.replace("Groups:\t8", "Groups:\t9"), user, &[9]), Ok(()));
        for (from, to, named) in [
            ("7\t7\t7\t7", "7\t7\t0\t7", "Uid"),
            ("8\t8\t8\t8", "8\t0\t8\t8", "Gid"),
            ("Groups:\t8", "Groups:\t8 0", "Groups"),
            ("CapInh:\t0", "CapInh:\t1", "CapInh"),
            ("CapPrm:\t0", "CapPrm:\t1", "CapPrm"),
            ("CapEff:\t0", "CapEff:\t1", "CapEff"),
            ("CapBnd:\t0", "CapBnd:\t1", "CapBnd"),
            ("CapAmb:\t0", "CapAmb:\t1", "CapAmb"),
            ("NoNewPrivs:\t1", "NoNewPrivs:\t0", "NoNewPrivs"),
            ("Seccomp:\t2\n", "", "Seccomp"),
            ("900\t1", "900", "PID 1"),
        ] {
            let refusal = check(&STATUS.replace(from, to), user, &[9]).unwrap_err().to_string();
            assert!(refusal.contains(named), "{refusal}");
        }
    }
}
