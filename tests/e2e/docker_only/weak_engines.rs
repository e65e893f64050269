//! Engines that leave a protection off. The runner must see that before the image's code runs.
//!
//! Each test runs its control last. A step that passes fills the pool with sound sandboxes, and a
//! later step would get one of those, not one from the weakened engine.

use std::os::unix::net::UnixListener;

use sandstep_testkit::{Backend, WeakEngine};
use serde_json::{Value, json};

use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{BRANCH, Step};

fn start() -> (WeakEngine, Site) {
    let engine = WeakEngine::start();
    let setup = Setup::new().team("egress = [\"allowed.example.com\"]");
    let site = setup
        .start_with(|launch| launch.backend(Backend::Docker).env("DOCKER_HOST", engine.host()));
    (engine, site)
}

/// A change that sets these fields of `HostConfig`.
fn set(fields: Value) -> impl Fn(&mut Value) + Send + 'static {
    move |request| {
        for (name, value) in fields.as_object().expect("an object") {
            request["HostConfig"][name] = value.clone();
        }
    }
}

/// A change that takes the security option with this prefix out, and puts `others` in.
fn replace_option(prefix: &'static str, others: &'static [&str]) -> impl Fn(&mut Value) + Send {
    move |request| {
        let options = request["HostConfig"]["SecurityOpt"].as_array_mut().expect("a list");
        options.retain(|option| !text(option).starts_with(prefix));
        options.extend(others.iter().map(|option| json!(option)));
    }
}

#[track_caller]
fn assert_refused(site: &Site, step: &Step, named: &str) {
    let output = site.fails(step);
    assert_eq!(output["exitCode"], 125, "{output}");
    assert_mentions(text(&output["summary"]), named);
    assert_eq!(site.remote.tip(BRANCH), None);
}

#[test]
fn sandbox_without_our_seccomp_profile_is_refused() {
    let (engine, site) = start();
    let step = Step::shell("touch ran");
    engine.change(replace_option("seccomp=", &["seccomp=unconfined"]));
    assert_refused(&site, &step, "seccomp");
    assert_refused(&site, &step.clone().with("network", "egress"), "seccomp");
    // The engine's default profile is a filter too, but not the one that we vouch for.
    engine.change(replace_option("seccomp=", &[]));
    assert_refused(&site, &step, "seccomp");

    engine.change(|_| ());
    site.passes(&step);
}

#[test]
fn sandbox_with_any_privilege_is_refused() {
    let (engine, site) = start();
    let step = Step::shell("touch ran");
    engine.change(replace_option("no-new-privileges", &[]));
    assert_refused(&site, &step, "NoNewPrivs");
    engine.change(|request| request["User"] = json!("0:0"));
    assert_refused(&site, &step, "Uid");
    for (fields, named) in [
        (json!({"CapDrop": []}), "CapBnd"),
        (json!({"GroupAdd": ["6"]}), "Groups"),
        (json!({"ReadonlyPaths": []}), "is not read-only"),
        (json!({"MaskedPaths": []}), "is not hidden"),
    ] {
        engine.change(set(fields));
        assert_refused(&site, &step, named);
    }

    engine.change(|_| ());
    site.passes(&step);
}

#[test]
fn sandbox_with_any_limit_missing_is_refused() {
    let (engine, site) = start();
    let step = Step::shell("touch ran");
    for (fields, named) in [
        (json!({"Memory": 0, "MemorySwap": 0}), "memory limit"),
        (json!({"CpuQuota": 0}), "CPU limit"),
        (json!({"CpuQuota": 101_000}), "CPU limit"),
        (json!({"PidsLimit": 0}), "process limit"),
        (json!({"Tmpfs": {"/tmp": "rw,mode=1777"}}), "/tmp"),
        (json!({"ShmSize": 1 << 30}), "/dev/shm"),
    ] {
        engine.change(set(fields));
        assert_refused(&site, &step, named);
    }

    engine.change(|_| ());
    site.passes(&step);
}

#[test]
fn cpu_quota_that_the_engine_rounds_up_to_a_whole_per_cent_is_accepted() {
    let (engine, site) = start();
    let step = Step::shell("touch ran").with("cpus", 0.125);
    engine.change(set(json!({"CpuQuota": 14_000})));
    assert_refused(&site, &step, "CPU limit");
    engine.change(set(json!({"CpuQuota": 13_000})));
    site.passes(&step);
}

#[test]
fn sandbox_that_shares_anything_with_the_host_is_refused() {
    let (engine, site) = start();
    let step = Step::shell("touch ran");
    engine.change(set(json!({"ReadonlyRootfs": false})));
    assert_refused(&site, &step, "write");
    engine.change(set(json!({"IpcMode": "host"})));
    assert_refused(&site, &step, "/dev/shm");
    for (mode, named) in [("bridge", "eth0"), ("host", "network")] {
        engine.change(move |request| {
            request["NetworkDisabled"] = json!(false);
            set(json!({"NetworkMode": mode, "Sysctls": {}}))(request);
        });
        assert_refused(&site, &step, named);
    }

    // Docker's own socket is on a tmpfs, and a read-only mount does not close a socket.
    let in_memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let on_disk = tempfile::tempdir().unwrap();
    let socket = in_memory.path().join("socket");
    let _listener = UnixListener::bind(&socket).unwrap();
    for bind in [
        format!("{}:/extra", on_disk.path().display()),
        format!("{}:/extra", in_memory.path().display()),
        format!("{}:/extra:ro", socket.display()),
        format!("{}:/dev/extra", socket.display()),
    ] {
        engine.change(set(json!({"Binds": [bind]})));
        assert_refused(&site, &step, "/extra");
    }

    engine.change(|_| ());
    site.passes(&step);
}

#[test]
fn init_that_never_connects_is_reported_with_its_exit_status_and_stderr() {
    let (engine, site) = start();
    engine.change(|request| {
        request["Entrypoint"] = json!(["/bin/sh", "-c", "printf 'no \\033[2Jluck' >&2; exit 7"]);
    });
    let output = site.fails(&Step::shell("true"));
    assert_mentions(text(&output["summary"]), "status 7");
    assert_mentions(text(&output["summary"]), "luck");
    assert!(!text(&output["summary"]).contains('\x1b'), "{output}");

    engine.change(set(json!({"PidMode": "host"})));
    assert_refused(&site, &Step::shell("touch ran"), "only as PID 1");
    site.runner.assert_nothing_left();
}
