//! Checks that a container has a network namespace of its own, with no way out of it.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::gap::ConfinementGap;

/// Loopback, and the tunnel devices that some kernels add to every namespace without bringing up.
const HARMLESS_INTERFACES: [&str; 10] = [
    "lo", "tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6tnl0",
    "ip6gre0",
];

/// Checks that init is not in the runner's network namespace.
///
/// The list of interfaces cannot show this, since the runner's own namespace may have nothing but
/// loopback too. But the files under `/proc/PID/net` have different inodes in each namespace.
pub fn check_namespace_is_separate(init_pid: u32) -> Result<(), ConfinementGap> {
    let sandbox_inode = inode(format!("/proc/{init_pid}/net/dev"))?;
    let runner_inode = inode("/proc/self/net/dev".to_owned())?;
    if sandbox_inode == runner_inode {
        return Err(ConfinementGap::SharedNetwork);
    }
    Ok(())
}

fn inode(path: String) -> Result<u64, ConfinementGap> {
    match fs::metadata(&path) {
        Ok(metadata) => Ok(metadata.ino()),
        Err(error) => Err(ConfinementGap::Unreadable { path, cause: error.to_string() }),
    }
}

/// Checks the interfaces that `/proc/PID/net/dev` lists.
pub fn check_interfaces(net_dev: &str) -> Result<(), ConfinementGap> {
    for line in net_dev.lines() {
        // The two heading lines have no colon.
        let Some((name, _statistics)) = line.split_once(':') else { continue };
        if !HARMLESS_INTERFACES.contains(&name.trim()) {
            return Err(ConfinementGap::NetworkInterface(name.trim().to_owned()));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_inert_devices_are_allowed() {
        let devices = "Inter-|   Receive\n face |bytes\n    lo: 0 0\n  sit0: 0 0\n";
        assert_eq!(check_interfaces(devices), Ok(()));
        let refusal = check_interfaces(&format!("{devices}  eth0: 0 0\n")).unwrap_err().to_string();
        assert!(refusal.contains("eth0"), "{refusal}");
    }
}
