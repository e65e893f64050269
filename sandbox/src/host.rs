//! Whether this host and its engine can confine a step.

use std::env;
use std::io;
use std::path::Path;

use bollard::models::SystemInfo;
use nix::sys::statvfs::{FsFlags, statvfs};

use crate::UnfitHost;

const DEFAULT_SOCKET: &str = "unix:///var/run/docker.sock";

/// The engine's socket, which must be local: the runner shares files and `/proc` with it.
pub fn docker_socket() -> Result<String, UnfitHost> {
    match env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty()) {
        None => Ok(DEFAULT_SOCKET.to_owned()),
        Some(host) if host.starts_with("unix://") => Ok(host),
        Some(host) => Err(UnfitHost::Remote(host)),
    }
}

/// Names the engines that would fail every sandbox's check, before a step finds out.
pub fn check_engine(info: &SystemInfo) -> Result<(), UnfitHost> {
    let has = |name: &str| {
        let option = format!("name={name}");
        let mut options = info.security_options.iter().flatten();
        options.any(|line| line.split(',').next() == Some(&option))
    };
    let desktop = info.operating_system.as_deref().is_some_and(|os| os.contains("Docker Desktop"));
    let limits = [info.memory_limit, info.cpu_cfs_quota, info.pids_limit];
    let (kind, remedy) = if desktop {
        ("Docker Desktop", "install Docker Engine on a Linux host, and run the runner there")
    } else if has("rootless") {
        ("rootless Docker", "use the system's engine, as a member of the docker group")
    } else if has("userns") {
        ("an engine with userns-remap", "remove userns-remap from daemon.json")
    } else if has("selinux") {
        ("an engine with SELinux labelling", "start dockerd without --selinux-enabled")
    } else if !has("seccomp") {
        ("an engine without seccomp", "use a kernel and a Docker build that have it")
    } else if limits.contains(&Some(false)) {
        ("an engine that cannot set limits", "enable the memory, cpu and pids cgroup controllers")
    } else {
        return Ok(());
    };
    Err(UnfitHost::Unsupported { kind, remedy })
}

/// A bind mount keeps the `noexec` of its source, and init lives in this directory.
pub fn check_directory(path: &Path) -> io::Result<()> {
    if path.to_str().is_none() {
        return Err(io::Error::other("its path is not UTF-8; choose another state directory"));
    }
    if statvfs(path)?.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(io::Error::other("it is mounted noexec; choose another state directory"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(system: &str, options: &[&str]) -> Result<(), String> {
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
        assert_eq!(verdict("Ubuntu 24.04", &["name=apparmor", seccomp, "name=cgroupns"]), Ok(()));
        for (system, options, named) in [
            ("Docker Desktop", &[seccomp][..], "Docker Desktop"),
            ("Debian", &[seccomp, "name=rootless"], "rootless"),
            ("Debian", &[seccomp, "name=userns"], "userns-remap"),
            ("Fedora", &[seccomp, "name=selinux"], "SELinux"),
            ("Debian", &[], "seccomp"),
        ] {
            assert!(verdict(system, options).unwrap_err().contains(named), "{named}");
        }
    }
}
