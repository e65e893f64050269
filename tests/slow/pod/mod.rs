//! The pod of `packaging/kubernetes`, under Docker with exactly the privileges that it asks for.
//!
//! `tests/host` runs these tests too, on cgroup v2 with AppArmor.

mod manifest;
mod running;

use std::fs;

use sandstep_testkit::{docker, wait_for};

use self::manifest::{Manifest, words};
use self::running::Pod;
use crate::site::assert_mentions;

const CAPABILITIES: &str = "/securityContext/capabilities/add";

/// Uses egress and an overlay, and leaves files that are closed to every other user.
const WORK: &str = "set -e
    grep -q ' /workspace/repo overlay ' /proc/mounts
    wget -qO page http://allowed.example.com:8080/
    wget -qO- http://unlisted.example.com:8080/ && exit 1
    mkdir -m 700 private; id -u >private/uid
    mkdir -m 1777 ~/sticky; touch ~/sticky/file";

/// Starts the pod and does all that needs a privilege. Returns the first thing that went wrong.
fn exercise(manifest: &Manifest) -> Result<Pod, String> {
    let pod = Pod::start(manifest)?;
    let answer = pod.shell(&["--network=egress"], WORK)?;
    if answer["passed"] != true || answer["persisted"] != true {
        return Err(answer.to_string());
    }
    wait_for(|| match pod.log() {
        log if log.contains("WARN") || log.contains("ERROR") => Ok(Err(log)),
        _ => {
            match pod.in_runner("find /var/lib/sandstep/sandboxes -name sticky || echo changing") {
                left if left.is_empty() => Ok(Ok(())),
                left => Err(format!("the step left {left}")),
            }
        }
    })?;
    Ok(pod)
}

#[test]
fn worker_pushes_a_step_with_egress_through_a_runner_that_has_no_docker() {
    let pod = exercise(&Manifest::read()).unwrap();
    let pushed = pod.in_runner("git -C /tmp/site.git show auto/pod:page auto/pod:private/uid");
    assert_eq!(pushed, "welcome\n65534");

    // The sandboxes are inside the container's cgroup, so its limits cover them.
    let cgroup = pod.memory_cgroup();
    // On cgroup v2, a runner that was alone in the child `runner` has made its cgroup in there.
    let parents = [cgroup.clone(), cgroup.join("runner")];
    let mut below = parents.iter().flat_map(fs::read_dir).flatten().flatten();
    assert!(below.any(|entry| entry.file_name().to_string_lossy().starts_with("sandstep-")));
    // The runner is PID 1 here, so nothing else would reap a process that it had lost.
    wait_for(|| match pod.in_runner("ps -o stat,comm | grep ^Z || :") {
        zombies if zombies.is_empty() => Ok(()),
        zombies => Err(zombies),
    });

    docker::run(&["kill", pod.runner()]);
    wait_for(|| if cgroup.exists() { Err(format!("{cgroup:?} is left")) } else { Ok(()) });
}

#[test]
fn step_that_runs_out_of_memory_does_not_take_the_runner_with_it() {
    let pod = Pod::start(&Manifest::read().with("/resources/limits/memory", "256Mi")).unwrap();
    // The step reaches its own limit first, and then the container's.
    for limit in ["--memory=32m", "--memory=1g"] {
        let answer = pod.shell(&[limit], "dd if=/dev/zero of=/dev/null bs=400M count=1").unwrap();
        assert_eq!(answer["oomKilled"], true, "{answer}");
    }
    assert_eq!(pod.shell(&[], "true").unwrap()["passed"], true);
}

#[test]
fn runner_needs_each_capability_that_the_pod_asks_for() {
    let manifest = Manifest::read();
    let mut needless = Vec::new();
    for capability in words(manifest.runner().pointer(CAPABILITIES).unwrap()) {
        match exercise(&manifest.without(CAPABILITIES, capability)) {
            Ok(_) => needless.push(capability),
            Err(cause) => println!("without {capability}: {cause}"),
        }
    }
    assert!(needless.is_empty(), "the pod works without {needless:?}");
}

#[test]
fn runner_does_not_start_with_the_default_seccomp_profile_or_a_read_only_cgroup() {
    let manifest = Manifest::read();
    let filtered = manifest.with("/securityContext/seccompProfile/type", "RuntimeDefault");
    assert_mentions(&refusal(&filtered), "not permitted");
    let read_only = manifest.without("/args", "--delegate-cgroup");
    assert_mentions(&refusal(&read_only), "--delegate-cgroup");
}

fn refusal(manifest: &Manifest) -> String {
    Pod::start(manifest).err().expect("the runner exits")
}
