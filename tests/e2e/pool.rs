//! Sandboxes that wait for a step: when there is one, and that it is as good as a new one.

use std::fs;

use sandstep_testkit::{Container, HOLD, Image, Registry, Signal, docker, wait_for};
use serde_json::{Value, json};

use crate::site::{Setup, Site};
use crate::step::{Step, busybox};

/// Waits until exactly `count` sandboxes are waiting. The first step of a shape leads to two.
#[track_caller]
pub fn wait_for_pool(site: &Site, count: u64) {
    wait_for(|| match site.runner.get("/v1/health").ok()["warmSandboxes"].as_u64() {
        Some(warm) if warm == count => Ok(()),
        warm => Err(format!("{warm:?} sandboxes wait, not {count}")),
    });
}

/// The result, and whether a sandbox was waiting.
#[track_caller]
fn run(site: &Site, step: &Step) -> (Value, bool) {
    let mut output = site.run(step).ok();
    (output["result"].take(), output["usage"]["warm"] == true)
}

#[test]
fn pool_is_on_by_default_and_learns_the_shapes_in_use() {
    let mut site = Site::start();
    let step = Step::container("echo 1");
    assert_eq!(run(&site, &step), (json!(1), false));
    wait_for_pool(&site, 2);
    assert_eq!(run(&site, &step), (json!(1), true));
    wait_for_pool(&site, 2);
    for (field, value) in [("memory", json!("64m")), ("cpus", json!(0.5))] {
        assert_eq!(run(&site, &step.clone().with(field, value)), (json!(1), false));
    }

    assert!(site.runner.stop(Signal::SIGTERM).success());
    assert_eq!((site.runner.containers().len(), site.runner.sandbox_directories().len()), (0, 0));
}

#[test]
fn nothing_passes_from_one_step_to_the_next() {
    let setup = Setup::new();
    let other = format!(
        "[teams.shop]\nimages = [{:?}]\n[connections.shop]\nteam = \"shop\"\nurl = {:?}",
        busybox(),
        setup.remote_url()
    );
    let site = setup.tables(&other).start();
    let litter =
        "for d in /tmp /dev/shm /dev/mqueue /workspace $HOME . .git; do touch $d/litter; done
        echo litter >README.md; setsid sleep 600 &";
    let look = "find /tmp /dev/shm /dev/mqueue /workspace -name litter; grep litter README.md || :
        pidof sleep || :; env | grep -i litter || :";
    let with_litter = |command: &str| {
        Step::shell(command).with("env", json!({"LITTER": "1"})).with("push", false)
    };
    let until_started = "until pidof sleep >/dev/null; do :; done";
    let control = site.printed(&with_litter(&format!("{litter}\n{until_started}; {look}")));
    assert_eq!(control.lines().count(), 10, "{control}");

    for connection in ["site", "shop"] {
        wait_for_pool(&site, 2);
        assert_eq!(site.passes(&with_litter(litter))["usage"]["warm"], true);
        wait_for_pool(&site, 2);
        let output = site.passes(&Step::shell(look).with("connection", connection));
        assert_eq!((&output["usage"]["warm"], &output["artifactId"]), (&json!(true), &Value::Null));
    }
}

#[test]
fn moved_tag_never_gets_a_waiting_sandbox_of_the_old_image() {
    let registry = Registry::public();
    let tag = format!("{}/tools:1", registry.address());
    let site = Setup::new().images(&[&tag]).start();
    for number in [1, 2] {
        let image = Image::busybox().entrypoint(&["echo", &number.to_string()]).build("numbered");
        docker::run(&["tag", &image, &tag]);
        assert_eq!(run(&site, &Step::entrypoint_of(&tag)), (json!(number), false));
        wait_for_pool(&site, 2);
        assert_eq!(run(&site, &Step::entrypoint_of(&tag)), (json!(number), true));
        wait_for_pool(&site, 2);
    }
}

#[test]
fn changed_policy_never_gets_a_waiting_sandbox_of_the_old_one() {
    let mut site = Setup::new().limits("pids = 100").start();
    let step = Step::container("cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max || :");
    assert_eq!(run(&site, &step), (json!(100), false));
    wait_for_pool(&site, 2);
    site.reload("pids = 100", "pids = 50");
    assert_eq!(run(&site, &step), (json!(50), false));

    site.reload("sandstep-test/*", "sandstep-test/other/*");
    site.run(&step).error("IMAGE_NOT_ALLOWED");
}

#[test]
fn waiting_sandbox_that_died_is_replaced_unnoticed() {
    let standing = format!("[[pool.warm]]\nteam = \"web\"\nimage = {:?}\ncount = 2", busybox());
    let site = Setup::new().pool(&standing).start();
    wait_for_pool(&site, 2);
    assert_eq!(run(&site, &Step::container("echo 1")), (json!(1), true));
    wait_for_pool(&site, 2);

    let waiting =
        wait_for(|| Some(site.runner.containers()).filter(|c| c.len() == 2).ok_or("more".into()));
    waiting.iter().for_each(Container::kill);
    assert_eq!(run(&site, &Step::container("echo 2")).0, 2);
    wait_for(|| match site.runner.containers() {
        now if now.len() >= 2 && now.iter().all(|one| !waiting.contains(one)) => Ok(()),
        now => Err(format!("not replaced: {now:?}")),
    });
}

#[test]
fn pool_is_bounded_in_count_and_memory_and_drains_when_idle() {
    for bound in ["size = 3", "memory = \"24m\""] {
        let mut site = Setup::new().pool(&format!("{bound}\nidle_timeout = \"1h\"")).start();
        for memory in ["32m", "33m", "34m", "35m"] {
            site.result(&Step::container("true").with("memory", memory));
        }
        wait_for_pool(&site, 3);
        wait_for(|| (site.runner.containers().len() == 3).then_some(()).ok_or("more".into()));
        // The shape that was used longest ago has had to make room.
        assert!(run(&site, &Step::container("true").with("memory", "35m")).1);
        assert!(!run(&site, &Step::container("true").with("memory", "32m")).1);

        site.reload("1h", "1s");
        site.runner.assert_no_sandboxes();
    }
}

/// Many tests rely on `assert_nothing_left` to overlook waiting sandboxes and nothing else.
#[test]
fn testkit_tells_waiting_sandboxes_from_what_a_step_has_or_left() {
    let site = Site::start();
    let call = site.submit(&Step::container(HOLD));
    let held = site.runner.held();
    wait_for_pool(&site, 2);
    assert!(site.runner.check_nothing_left().is_err());
    held.release();
    call.answer().ok();
    site.runner.assert_nothing_left();
    assert_eq!(site.runner.containers().len(), 2);

    let stray_directory = site.runner.state_dir().join("sandboxes/stray");
    fs::create_dir_all(stray_directory.join("workspace")).unwrap();
    assert!(site.runner.check_nothing_left().is_err());
    fs::remove_dir_all(stray_directory).unwrap();

    let stray_container = site.runner.on_backend().add_stray(busybox());
    let with_stray_container = site.runner.check_nothing_left();
    site.runner.on_backend().remove_stray(&stray_container);
    assert!(with_stray_container.is_err());
    assert_eq!(site.runner.check_nothing_left(), Ok(()));

    fs::write(site.runner.sandbox_directories()[0].join("workspace/litter"), "").unwrap();
    assert!(site.runner.check_nothing_left().is_err());
}
