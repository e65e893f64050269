use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use super::*;

fn v2(files: &[(&str, &str)]) -> (tempfile::TempDir, Cgroup) {
    let root = tempfile::tempdir().unwrap();
    let scope = root.path().join("system.slice/docker-c0ffee.scope");
    fs::create_dir_all(&scope).unwrap();
    for (name, content) in files {
        fs::write(scope.join(name), content).unwrap();
    }
    let hierarchy = Hierarchy::V2(root.path().into());
    let paths = HashMap::from([("".into(), "/system.slice/docker-c0ffee.scope".into())]);
    assert_eq!(hierarchy.locate(&paths, "another"), None);
    (root, hierarchy.locate(&paths, "c0ffee").unwrap())
}

#[test]
fn cgroup_v2_files_are_read() {
    let (_root, cgroup) = v2(&[
        ("memory.max", "536870912\n"),
        ("memory.swap.max", "0\n"),
        ("cpu.max", "50000 100000\n"),
        ("pids.max", "512\n"),
        ("memory.peak", "4096\n"),
        ("cpu.stat", "usage_usec 1500\nuser_usec 1000\n"),
        ("memory.events", "low 0\nmax 9\noom 3\noom_kill 2\noom_group_kill 0\n"),
        ("pids.events", "max 7\n"),
        ("cgroup.procs", "42\n"),
    ]);
    let limits = EnforcedLimits {
        memory: Some(512 << 20),
        swap: Some(0),
        millicpus: Some(500),
        pids: Some(512),
    };
    assert_eq!(cgroup.limits(), limits);
    let counters = Counters {
        peak_memory: Some(4096),
        cpu_time: Some(Duration::from_micros(1500)),
        oom_kills: Some(2),
        refused_forks: Some(7),
    };
    assert_eq!(cgroup.counters(), counters);
    assert!(cgroup.holds_only(42) && !cgroup.holds_only(4));
}

#[test]
fn cgroup_is_found_from_inside_a_namespace() {
    let (root, cgroup) = v2(&[]);
    fs::create_dir_all(root.path().join("other.slice/docker-beef.scope")).unwrap();
    let find = |path: &str| {
        let paths = HashMap::from([("".into(), path.into())]);
        Hierarchy::V2(root.path().into()).locate(&paths, "c0ffee")
    };
    for path in ["/../docker-c0ffee.scope", "/../../system.slice/docker-c0ffee.scope"] {
        assert_eq!(find(path).as_ref(), Some(&cgroup), "{path}");
    }
    assert_eq!(find("/../../other.slice/docker-c0ffee.scope"), None);
}

#[test]
fn an_absent_figure_is_unknown_not_zero() {
    let (_root, cgroup) = v2(&[("memory.max", "max\n"), ("cpu.max", "max 100000\n")]);
    let none = EnforcedLimits { memory: None, swap: None, millicpus: None, pids: None };
    assert_eq!(cgroup.limits(), none);
    assert_eq!(cgroup.counters(), Counters::default());
    assert!(!cgroup.holds_only(42));
}

#[test]
fn a_cgroup_is_frozen_only_when_the_kernel_has_finished_freezing_it() {
    for (events, frozen) in [("populated 1\nfrozen 1\n", true), ("populated 1\nfrozen 0\n", false)]
    {
        let (_root, cgroup) = v2(&[("cgroup.freeze", "1\n"), ("cgroup.events", events)]);
        assert_eq!(cgroup.is_frozen(), frozen, "{events}");
    }
    assert!(!v2(&[]).1.is_frozen());

    let freezer = tempfile::tempdir().unwrap();
    let path = freezer.path().to_owned();
    let cgroup = Cgroup::V1 {
        memory: path.clone(),
        cpu: path.clone(),
        cpuacct: None,
        pids: path.clone(),
        freezer: Some(path.clone()),
    };
    for (state, frozen) in [("FROZEN\n", true), ("FREEZING\n", false), ("THAWED\n", false)] {
        fs::write(path.join("freezer.state"), state).unwrap();
        assert_eq!(cgroup.is_frozen(), frozen, "{state}");
    }
}
