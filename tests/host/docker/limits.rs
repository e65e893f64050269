//! Limits on a host where systemd owns the cgroups and writes them again when it reloads.

use std::fs;

use sandstep_testkit::service::systemctl;
use sandstep_testkit::{HOLD, docker, wait_for};

use crate::GROW;
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{Step, busybox};
use crate::systemd::reload_systemd;

fn swap_limit(container: &str) -> String {
    let path = format!("/sys/fs/cgroup/system.slice/docker-{container}.scope/memory.swap.max");
    fs::read_to_string(path).expect("read the cgroup").trim().to_owned()
}

/// Reloads systemd until it has written the containers' limits again. That shows in a container
/// which asks for no swap in the usual way.
fn make_systemd_write_cgroups() {
    let flags = ["--memory=32m", "--memory-swap=32m", "--network=none", busybox(), "sleep", "600"];
    let plain = docker::run(&[&["run", "--detach"], &flags[..]].concat());
    assert_eq!(swap_limit(&plain), "0");
    wait_for(|| {
        reload_systemd();
        Some(swap_limit(&plain)).filter(|limit| limit == "max").ok_or("not lifted".into())
    });
    docker::run(&["rm", "--force", &plain]);
}

#[test]
fn waiting_sandbox_gets_no_swap_from_a_reload_of_systemd() {
    let image = busybox();
    let standing = format!("[[pool.warm]]\nteam = \"web\"\nimage = {image:?}\nmemory = \"32m\"");
    let site = Setup::new().pool(&standing).start();
    wait_for(|| match site.runner.get("/v1/health").ok() {
        health if health["warmSandboxes"] != 0 => Ok(()),
        health => Err(health.to_string()),
    });
    make_systemd_write_cgroups();

    let output = site.fails(&Step::shell(GROW).with("memory", "32m"));
    assert_eq!(output["oomKilled"], true, "{output}");
    assert_eq!(output["usage"]["warm"], true);
    site.passes(&Step::shell(GROW).with("memory", "512m"));
}

#[test]
fn running_step_keeps_its_limits_and_its_life_through_a_reload_of_systemd() {
    let site = Site::start();
    // systemd rounds this quota up, and the memory limit is one byte short of a whole page.
    let step = Step::container(&format!("{HOLD}; cat /sys/fs/cgroup/memory.swap.max"))
        .with("cpus", 0.125)
        .with("memory", ((64 << 20) - 1).to_string());
    let call = site.submit(&step);
    let held = site.runner.held();
    make_systemd_write_cgroups();
    held.release();
    assert_eq!(call.answer().ok()["result"], 0);
}

#[test]
fn step_that_is_given_swap_is_stopped() {
    let site = Site::start();
    let call = site.submit(&Step::shell(HOLD));
    let scope = format!("docker-{}.scope", site.runner.held().container.id);
    systemctl(&["set-property", "--runtime", &scope, "MemorySwapMax=infinity"]);
    let output = call.answer().ok();
    assert_eq!(output["exitCode"], 125, "{output}");
    assert_mentions(text(&output["summary"]), "it can use swap");
}
