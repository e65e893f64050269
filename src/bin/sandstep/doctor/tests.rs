//! Each probe fails when its protection is off.
//!
//! A runner would refuse a weak container before a probe could see it, so these tests start the
//! containers themselves.

use std::fs;
use std::os::unix::net::UnixListener;
use std::process::Command;

use hickory_resolver::proto::op::{Message, Query};
use hickory_resolver::proto::rr::{Name, RecordType};
use sandstep_protocol::{ApiError, ErrorCode, PhaseTimes, Usage};
use sandstep_testkit::{Image, docker};
use tokio::net::UdpSocket;
use tokio::time::Instant;

use super::removal::Location;
use super::report::{Check, Status};
use super::servers::Servers;
use super::steps::{Ended, Facts};
use super::{confinement, limits, network, probe};

/// The flags of `docker run` that make a container as confined as a step with tight limits.
const SOUND: &[&str] = &[
    "--user=65534:65534",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    concat!("--security-opt=seccomp=", env!("CARGO_MANIFEST_DIR"), "/sandbox/seccomp.json"),
    "--read-only",
    "--tmpfs=/tmp:mode=1777",
    "--tmpfs=/workspace:mode=1777",
    "--network=none",
    "--memory=32m",
    "--cpu-quota=25000",
    "--pids-limit=32",
];

/// Runs a script in a container that lacks the flags which start with `without`, and has `with`.
fn run(script: &str, without: &str, with: &[&str]) -> Ended {
    let is_dropped = |flag: &str| !without.is_empty() && flag.starts_with(without);
    let output = Command::new("docker")
        .args(["run", "--rm"])
        .args(SOUND.iter().filter(|flag| !is_dropped(flag)))
        .args(with)
        .args([&Image::busybox().build("busybox"), "sh", "-c", script])
        .output()
        .unwrap();
    assert_ne!(output.status.code(), Some(125), "{}", String::from_utf8_lossy(&output.stderr));
    let error = match output.status.code() {
        Some(0) => None,
        Some(137) => Some(ApiError::new(ErrorCode::OutOfMemory, "")),
        _ => Some(ApiError::new(ErrorCode::StepFailed, "")),
    };
    Ended { facts: Facts(String::from_utf8(output.stdout).unwrap()), error }
}

/// What was seen by each check that did not hold.
fn shortfalls(checks: impl IntoIterator<Item = Check>) -> Vec<String> {
    let not_held = checks.into_iter().filter(|check| check.status != Status::Held);
    not_held
        .inspect(|check| assert!(check.status == Status::Failed, "{}", check.detail))
        .map(|check| check.detail)
        .collect()
}

#[test]
fn inspection_fails_for_each_protection_that_is_off() {
    let directory = tempfile::tempdir().unwrap();
    let init = directory.path().join("init");
    fs::write(&init, sandstep_sandbox::INIT).unwrap();
    fs::set_permissions(&init, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let init = format!("--volume={}:/.{}/init:ro", init.display(), "0".repeat(32));
    let socket = directory.path().join("socket");
    let _listener = UnixListener::bind(&socket).unwrap();
    let socket = format!("--volume={}:/run/docker.sock:ro", socket.display());
    let disk = format!("--volume={}:/data", directory.path().display());

    let inspect = |without: &str, with: &[&str]| {
        let facts = run(confinement::SCRIPT, without, &[with, &[&init]].concat()).facts;
        let others = [confinement::interfaces(&facts), limits::cgroup(&facts)];
        let checks = confinement::privileges(&facts).into_iter().chain(confinement::files(&facts));
        shortfalls(checks.chain(others)).join("\n")
    };
    assert_eq!(inspect("", &[]), "");
    let seccomp = "--security-opt=seccomp";
    for (without, with, named) in [
        ("--user", &[][..], "Uid: 0"),
        ("--cap-drop", &[], "capability sets"),
        ("--security-opt=no-new", &[], "NoNewPrivs: 0"),
        (seccomp, &["--security-opt=seccomp=unconfined"], "let unshare through"),
        (seccomp, &[], "seccomp profile let"),
        ("--read-only", &[], "mounted rw"),
        ("", &[&*disk], "/data"),
        ("", &[&*socket], "/run/docker.sock"),
        ("--network", &[], "eth0"),
        ("--memory", &[], "its cgroup has"),
        ("--cpu-quota", &[], "its cgroup has"),
        ("--pids-limit", &[], "its cgroup has"),
    ] {
        let seen = inspect(without, with);
        assert!(seen.contains(named), "without {without}, with {with:?}: {seen}");
    }
}

#[test]
fn swap_fails_unless_the_host_has_none_or_the_cgroup_allows_none() {
    let holds = |facts: &str| limits::swap(&Facts(facts.into())).status == Status::Held;
    assert!(holds("swap max\n"));
    assert!(holds("swap 0\nswapping /swap\n"));
    assert!(!holds("swap 33554432\nswapping /swap\n"));
    assert!(holds("memory+swap 33554432\nswapping /swap\n"));
    assert!(!holds("swap max\nswapping /swap\n"));
    assert!(!holds("memory+swap 67108864\nswapping /swap\n"));
    assert!(!holds("swapping /swap\n"));
}

#[test]
fn running_into_a_limit_fails_when_there_is_none() {
    let killed =
        Ended { facts: Facts::default(), error: Some(ApiError::new(ErrorCode::StepFailed, "")) };
    let grow = |without, with| {
        limits::judge_memory(&run(limits::MEMORY_HOG_SCRIPT, without, with), &killed)
    };
    assert!(grow("--cpu-quota", &["--memory-swap=32m"]).status == Status::Held);
    assert!(grow("--cpu-quota", &["--memory=1g"]).status == Status::Failed);

    let fork = |without| limits::judge_processes(&run(&limits::fork_script(32), without, &[]), 32);
    assert!(fork("").status == Status::Held);
    assert!(fork("--pids-limit").status == Status::Failed);
}

#[test]
fn busy_loop_fails_when_it_gets_a_whole_core_or_is_not_stopped() {
    let spun = |code, cpu_time_ms| {
        let phases = PhaseTimes { run_ms: 2000.0, ..PhaseTimes::default() };
        let usage = Usage { cpu_time_ms: Some(cpu_time_ms), phases, ..Usage::default() };
        let error = ApiError { usage: Some(usage.into()), ..ApiError::new(code, "") };
        shortfalls(limits::judge_cpu_and_time(Ended {
            facts: Facts::default(),
            error: Some(error),
        }))
    };
    assert_eq!(spun(ErrorCode::StepTimedOut, 510.0), [""; 0]);
    assert!(spun(ErrorCode::StepTimedOut, 1990.0)[0].contains("busy loop"));
    assert!(spun(ErrorCode::StepFailed, 510.0)[0].contains("outlasting"));
}

/// The probes run here on the host, where no filter stands between them and the servers.
#[tokio::test(flavor = "multi_thread")]
async fn network_probes_fail_with_no_filter() {
    let servers = Servers::start().await.unwrap();
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let mut facts = Facts::default();
    for network::ProbeRequest { key, name, port, host_header: host, .. } in
        network::egress_requests(&servers)
    {
        let mut query = Message::query();
        query.add_query(Query::query(Name::from_ascii(name).unwrap(), RecordType::A));
        socket.send_to(&query.to_vec().unwrap(), servers.dns).await.unwrap();
        socket.recv(&mut [0; 512]).await.unwrap();
        facts.0 += &format!("{key} {}\n", probe::outcome(&format!("127.0.0.1:{port}"), host));
    }
    let failed = shortfalls(network::judge_with_egress(&facts, &servers));
    let expected = [
        "an unlisted name got an answer",
        "a request to an unlisted port got an answer",
        "a request that names another host got an answer",
        "the unlisted name reached the upstream resolver",
    ];
    assert_eq!(failed, expected);

    let loopback = probe::outcome(&format!("127.0.0.1:{}", servers.listed), network::ALLOWED);
    let facts = Facts(format!("host {loopback}\n"));
    assert!(network::judge_without_egress(&facts).status == Status::Failed);
}

#[tokio::test]
async fn removal_fails_while_a_container_a_cgroup_or_a_directory_is_left() {
    let id = uuid::Uuid::new_v4().simple().to_string();
    let state = tempfile::tempdir().unwrap();
    let directory = state.path().join("sandboxes").join(&id);
    fs::create_dir_all(&directory).unwrap();
    let name = format!("sandstep-{id}");
    docker::run(&["create", "--name", &name, &Image::busybox().build("busybox"), "true"]);

    let ids = [id];
    let look = async |place: Location<'_>| {
        let soon = Instant::now() + std::time::Duration::from_secs(1);
        place.wait_until_gone(&ids, Ok(1), soon).await.status
    };
    let look_everywhere = async || {
        // The directory stands in for a cgroup too.
        let cgroups = look(Location::Cgroups(state.path())).await;
        [look(Location::Engine).await, cgroups, look(Location::StateDir(Some(state.path()))).await]
    };
    let while_left = look_everywhere().await;
    docker::run(&["rm", &name]);
    fs::remove_dir(directory).unwrap();
    assert!(while_left == [Status::Failed; 3]);
    assert!(look_everywhere().await == [Status::Held; 3]);
}
