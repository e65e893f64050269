//! The request that creates a container: all that a sandbox is given, and all that it is denied.
//!
//! `container-request.json` and `container-request-egress.json` are committed examples of it, so
//! that a weaker sandbox shows in a diff.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::Path;

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigCgroupnsModeEnum, HostConfigLogConfig,
    Mount, MountType, MountVolumeOptions,
};
use sandstep_init::Launch;
use sandstep_init::layout::{masked_paths, read_only_paths};
use sandstep_policy::format_size;
use sandstep_sandbox::{
    ETC_FILES, HOSTNAME, SECCOMP_PROFILE, SHM_BYTES, SandboxDirectory, Shape, TMP_BYTES, User,
    WORKSPACE,
};
use serde_json::json;
use sha2::{Digest, Sha256};

/// The label on every container and volume. Its value is the id of the runner that made it.
pub const RUNNER_LABEL: &str = "dev.sandstep.runner";
const CPU_PERIOD_MICROS: i64 = 100_000;
/// What init needs to set up egress. It drops them before it reports, and the runner checks that.
const EGRESS_SET_UP_CAPABILITIES: [&str; 4] = ["NET_ADMIN", "SETUID", "SETGID", "SETPCAP"];

pub fn create(
    runner_id: &str,
    shape: &Shape,
    directory: &SandboxDirectory,
) -> io::Result<ContainerCreateBody> {
    let control = directory.control_mount_point();
    let mut launch =
        Launch { socket: format!("{control}/socket"), egress: shape.egress, become_user: None };
    let mut starting_user = shape.user;
    if shape.egress {
        // Init starts as root to set the network up, and then becomes the step's user.
        starting_user = User { uid: 0, gid: 0 };
        let User { uid, gid } = shape.user;
        launch.become_user = Some(sandstep_init::User { uid, gid });
    }

    // A name without a value unsets one of the image's variables. Otherwise runc and init's C library
    // would obey variables such as `LD_PRELOAD`. A command gets the values over init's socket.
    let unset_variables = shape.image.env.iter().map(|(name, _value)| name.clone()).collect();

    Ok(ContainerCreateBody {
        image: Some(shape.image.id.clone()),
        entrypoint: Some(vec![format!("{control}/init")]),
        cmd: Some(vec![json!(launch).to_string()]),
        env: Some(unset_variables),
        user: Some(starting_user.to_string()),
        working_dir: Some("/".into()),
        hostname: Some(HOSTNAME.into()),
        network_disabled: Some(true),
        // Docker would run the image's health check with the capabilities that init starts with.
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        labels: Some(labels(runner_id)),
        host_config: Some(host_config(runner_id, shape, directory)?),
        ..Default::default()
    })
}

fn host_config(
    runner_id: &str,
    shape: &Shape,
    directory: &SandboxDirectory,
) -> io::Result<HostConfig> {
    let memory_bytes = i64::try_from(shape.memory.bytes()).unwrap_or(i64::MAX);
    let added_capabilities = shape.egress.then(|| EGRESS_SET_UP_CAPABILITIES.map(String::from));
    Ok(HostConfig {
        // Privileges.
        cap_drop: Some(vec!["ALL".into()]),
        cap_add: added_capabilities.map(Vec::from),
        security_opt: Some(vec!["no-new-privileges".into(), format!("seccomp={SECCOMP_PROFILE}")]),

        // Namespaces. The network namespace has only loopback, where a step may bind any port.
        network_mode: Some("none".into()),
        sysctls: Some(single_entry("net.ipv4.ip_unprivileged_port_start", "0")),
        ipc_mode: Some("private".into()),
        cgroupns_mode: Some(HostConfigCgroupnsModeEnum::PRIVATE),

        // Limits. `memory_swap` is memory and swap together, so an equal value allows no swap.
        memory: Some(memory_bytes),
        memory_swap: Some(memory_bytes),
        // Unlike `NanoCpus`, a quota may be more than the host has.
        cpu_period: Some(CPU_PERIOD_MICROS),
        cpu_quota: Some(CPU_PERIOD_MICROS * i64::from(shape.millicpus) / 1000),
        pids_limit: Some(i64::try_from(shape.pids).unwrap_or(i64::MAX)),

        // Files.
        readonly_rootfs: Some(true),
        masked_paths: Some(masked_paths()),
        readonly_paths: Some(read_only_paths(shape.user.uid)?),
        shm_size: Some(SHM_BYTES.cast_signed()),
        tmpfs: Some(single_entry("/tmp", &tmp_options(shape.user))),
        mounts: Some(mounts(runner_id, shape, directory)),

        // Our init is PID 1, not Docker's. Docker stores no output, and keeps nothing after the exit.
        init: Some(false),
        log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
        auto_remove: Some(true),
        ..Default::default()
    })
}

/// A tmpfs takes its mode from the image's own `/tmp`, so a step can write to it only as its owner.
fn tmp_options(owner: User) -> String {
    let size = format_size(TMP_BYTES);
    format!("rw,exec,nosuid,nodev,size={size},uid={},gid={}", owner.uid, owner.gid)
}

fn mounts(runner_id: &str, shape: &Shape, directory: &SandboxDirectory) -> Vec<Mount> {
    let mut mounts = vec![
        read_only_bind(&directory.control(), &directory.control_mount_point()),
        writable_bind(&directory.workspace(), WORKSPACE),
    ];
    for name in ETC_FILES {
        mounts.push(read_only_bind(&directory.etc_file(name), &format!("/etc/{name}")));
    }

    let volumes = shape.image.volumes.iter().cloned();
    for path in BTreeSet::from_iter(volumes.chain(shape.data_directories())) {
        if let Some(source) = directory.data_at(shape, &path) {
            mounts.push(writable_bind(&source, &path.display().to_string()));
        }
    }

    // Docker would make each of the image's other `VOLUME`s writable. A read-only volume in its place
    // prevents that, and unlike a tmpfs it still shows the image's files.
    for path in &shape.image.volumes {
        let target = path.display().to_string();
        let is_mounted = mounts.iter().any(|mount| mount.target.as_ref() == Some(&target));
        if is_mounted || target == "/tmp" {
            continue;
        }
        mounts.push(Mount {
            typ: Some(MountType::VOLUME),
            source: Some(volume_name(runner_id, shape, path)),
            target: Some(target),
            read_only: Some(true),
            volume_options: Some(MountVolumeOptions {
                labels: Some(labels(runner_id)),
                ..Default::default()
            }),
            ..Default::default()
        });
    }
    mounts
}

fn writable_bind(source: &Path, target: &str) -> Mount {
    Mount { read_only: Some(false), ..read_only_bind(source, target) }
}

fn read_only_bind(source: &Path, target: &str) -> Mount {
    Mount {
        typ: Some(MountType::BIND),
        source: Some(source.display().to_string()),
        target: Some(target.to_owned()),
        read_only: Some(true),
        ..Default::default()
    }
}

/// The name of the volume that holds a read-only copy of what the image has in one `VOLUME`.
pub fn volume_name(runner_id: &str, shape: &Shape, path: &Path) -> String {
    let hash = Sha256::digest(format!("{runner_id} {} {}", shape.image.id, path.display()));
    format!("sandstep-{}", hex::encode(&hash[..16]))
}

/// Changes a request so that its ban on swap survives a reload of systemd, which owns the cgroup.
///
/// runc tells systemd about a swap limit only if the limit is above zero, and a reload lifts every
/// limit that systemd does not know about. So this asks for one byte of swap. The kernel counts in
/// whole pages, and rounds that down to none.
pub fn tell_systemd_of_no_swap(request: &mut ContainerCreateBody) {
    let Some(config) = &mut request.host_config else { return };
    let Some(memory) = config.memory else { return };
    // The memory limit is made even, so that the added byte cannot complete a page.
    let even_memory = memory - memory % 2;
    config.memory = Some(even_memory);
    config.memory_swap = Some(even_memory + 1);
}

fn labels(runner_id: &str) -> HashMap<String, String> {
    single_entry(RUNNER_LABEL, runner_id)
}

fn single_entry(key: &str, value: &str) -> HashMap<String, String> {
    HashMap::from([(key.to_owned(), value.to_owned())])
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use sandstep_sandbox::Image;

    use super::*;

    #[test]
    fn the_committed_request_is_current() {
        let shape = Shape {
            image: Arc::new(Image {
                id: "IMAGE-ID".into(),
                env: vec![("LD_PRELOAD".into(), "/evil.so".into())],
                volumes: vec!["/data".into(), "/tmp".into(), "/workspace".into()],
                ..Image::default()
            }),
            user: User { uid: 65534, gid: 65534 },
            egress: false,
            is_service: false,
            memory: Default::default(),
            millicpus: 1000,
            pids: 512,
        };
        let directory = SandboxDirectory::new("/STATE/sandboxes".as_ref(), "RANDOM".into());
        let shown = |shape: &Shape| {
            let mut request = json!(create("RUNNER-ID", shape, &directory).unwrap());
            // The masked paths after these depend on the host's processors.
            let masked = request["HostConfig"]["MaskedPaths"].as_array_mut().unwrap();
            masked.truncate(sandstep_init::layout::MASKED_PATHS.len());
            let request = format!("{request:#}\n");
            // The profile is committed in a file of its own.
            let profile = json!(format!("seccomp={SECCOMP_PROFILE}")).to_string();
            request.replace(&profile, "\"seccomp=CONTENT OF seccomp.json\"")
        };
        expect_test::expect_file!["../container-request.json"].assert_eq(&shown(&shape));
        let with_egress = shown(&Shape { egress: true, ..shape });
        expect_test::expect_file!["../container-request-egress.json"].assert_eq(&with_egress);
    }
}
