//! Refuses the kinds of Docker engine on which the runner cannot confine a step.
//!
//! Every sandbox on such an engine would fail its own check. This check names the cause at start-up.

use bollard::models::{SystemInfo, SystemInfoCgroupDriverEnum};

use crate::error::ConnectError;

/// Where the snap package keeps Docker's data.
const SNAP_DATA: &str = "/var/snap/";

pub fn check_engine(info: &SystemInfo) -> Result<(), ConnectError> {
    let has = |name: &str| has_security_option(info, name);
    let is_desktop =
        info.operating_system.as_deref().is_some_and(|os| os.contains("Docker Desktop"));
    let is_snap = info.docker_root_dir.as_deref().is_some_and(|root| root.starts_with(SNAP_DATA));
    let can_set_limits = [info.memory_limit, info.cpu_cfs_quota, info.pids_limit];
    let (kind, remedy) = if is_desktop {
        ("Docker Desktop", "install Docker Engine on a Linux host, and run the runner there")
    } else if is_snap {
        // The snap's AppArmor profile forbids no-new-privileges, and hides most of the host's disk.
        ("Docker from snap", "remove the snap, and install the package docker.io or docker-ce")
    } else if has("rootless") {
        ("rootless Docker", "use the system's engine, as a member of the docker group")
    } else if has("userns") {
        ("an engine with userns-remap", "remove userns-remap from daemon.json")
    } else if has("selinux") {
        ("an engine with SELinux labelling", "start dockerd without --selinux-enabled")
    } else if !has("seccomp") {
        ("an engine without seccomp", "use a kernel and a Docker build that have it")
    } else if can_set_limits.contains(&Some(false)) {
        ("an engine that cannot set limits", "enable the memory, cpu and pids cgroup controllers")
    } else {
        return Ok(());
    };
    Err(ConnectError::Unsupported { kind, remedy })
}

/// The engine lists each option as `name=NAME`, followed by any details after a comma.
fn has_security_option(info: &SystemInfo, name: &str) -> bool {
    let wanted = format!("name={name}");
    let options = info.security_options.as_deref().unwrap_or_default();
    options.iter().any(|option| option.split(',').next() == Some(&wanted))
}

/// Whether systemd owns the containers' cgroups, and so writes their limits again when it reloads.
pub fn uses_systemd(info: &SystemInfo) -> bool {
    info.cgroup_driver == Some(SystemInfoCgroupDriverEnum::SYSTEMD)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_engine_with(system: &str, options: &[&str]) -> Result<(), String> {
        let info = SystemInfo {
            operating_system: Some(system.into()),
            security_options: Some(options.iter().map(|&option| option.into()).collect()),
            ..SystemInfo::default()
        };
        check_engine(&info).map_err(|refusal| refusal.to_string())
    }

    #[test]
    fn engines_that_cannot_confine_are_refused_by_name() {
        let seccomp = "name=seccomp,profile=builtin";
        assert_eq!(
            check_engine_with("Ubuntu 24.04", &["name=apparmor", seccomp, "name=cgroupns"]),
            Ok(())
        );
        for (system, options, named) in [
            ("Docker Desktop", &[seccomp][..], "Docker Desktop"),
            ("Debian", &[seccomp, "name=rootless"], "rootless"),
            ("Debian", &[seccomp, "name=userns"], "userns-remap"),
            ("Fedora", &[seccomp, "name=selinux"], "SELinux"),
            ("Debian", &[], "seccomp"),
        ] {
            assert!(check_engine_with(system, options).unwrap_err().contains(named), "{named}");
        }
    }

    #[test]
    fn docker_from_snap_is_refused_by_name() {
        let with_data_in = |root: &str| {
            check_engine(&SystemInfo {
                docker_root_dir: Some(root.into()),
                security_options: Some(vec!["name=seccomp,profile=builtin".into()]),
                ..SystemInfo::default()
            })
        };
        assert!(with_data_in("/var/lib/docker").is_ok());
        let refusal = with_data_in("/var/snap/docker/common/var-lib-docker").unwrap_err();
        assert!(refusal.to_string().contains("snap") && refusal.is_permanent(), "{refusal}");
    }
}
