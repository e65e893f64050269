//! What holds with either of the drop-ins.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sandstep_testkit::service::{UNIT, property, systemctl, write_as_root};
use sandstep_testkit::{HOLD, Held, Image, Signal, stdout_of, wait_for};

use crate::GROW;
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{Step, busybox};
use crate::systemd::{DropIn, reload_systemd};

pub fn cgroup_of(pid: u32) -> PathBuf {
    let membership = fs::read_to_string(format!("/proc/{pid}/cgroup")).expect("the process runs");
    Path::new("/sys/fs/cgroup").join(membership.trim().strip_prefix("0::/").expect("cgroup v2"))
}

pub fn sandbox_cgroup(held: &Held) -> PathBuf {
    cgroup_of(held.container.init().pid)
}

fn unit_cgroup() -> String {
    format!("/sys/fs/cgroup{}", property("ControlGroup"))
}

/// Reloads systemd until it has written the unit's cgroup again, and so undone a change by hand.
fn make_systemd_write_cgroups() {
    let file = format!("{}/pids.max", unit_cgroup());
    write_as_root(&file, "12345");
    wait_for(|| {
        reload_systemd();
        let limit = fs::read_to_string(&file).expect("read the cgroup");
        if limit.trim() == "max" { Ok(()) } else { Err(limit) }
    });
}

#[test]
fn sandboxes_are_native_and_inside_the_services_cgroup() {
    let site = Site::start();
    assert_eq!(site.runner.get("/v1/health").ok()["backend"], "native");
    let call = site.submit(&Step::shell(HOLD));
    let held = site.runner.held();
    let cgroup = sandbox_cgroup(&held);
    assert!(cgroup.starts_with(unit_cgroup()), "{cgroup:?}");
    held.release();
    assert_eq!(call.answer().ok()["passed"], true);
}

pub fn assert_limits_outlast_a_reload_of_systemd(site: &Site) {
    let limits = "cd /sys/fs/cgroup; cat memory.max memory.swap.max cpu.max pids.max";
    let step = Step::shell(&format!("{HOLD}; {limits}")).with("cpus", 0.5).with("memory", "64m");
    let call = site.submit(&step);
    let held = site.runner.held();
    make_systemd_write_cgroups();
    held.release();
    let output = call.answer().ok();
    assert_eq!(output["passed"], true, "{output}");
    let log = site.artifact(&output["artifactId"]);
    assert_mentions(&String::from_utf8_lossy(&log.body), "67108864\n0\n50000 100000\n512");
}

#[test]
fn running_step_keeps_its_limits_through_a_reload_of_systemd() {
    assert_limits_outlast_a_reload_of_systemd(&Site::start());
}

#[test]
fn waiting_sandbox_gets_no_swap_from_a_reload_of_systemd() {
    let image = busybox();
    let standing = format!("[[pool.warm]]\nteam = \"web\"\nimage = {image:?}\nmemory = \"32m\"");
    let site = Setup::new().pool(&standing).start();
    wait_for(|| (site.runner.waiting_sandboxes() > 0).then_some(()).ok_or("none waits".into()));
    make_systemd_write_cgroups();

    let output = site.fails(&Step::shell(GROW).with("memory", "32m"));
    assert_eq!(output["oomKilled"], true, "{output}");
    assert_eq!(output["usage"]["warm"], true);
    // By default, systemd would stop a service in which a process has been killed for its memory.
    site.passes(&Step::shell(GROW).with("memory", "512m"));
    assert_eq!(property("MainPID"), site.runner.pid().to_string());
}

#[test]
fn step_that_is_given_swap_is_stopped() {
    let site = Site::start();
    let call = site.submit(&Step::shell(HOLD));
    let limit = sandbox_cgroup(&site.runner.held()).join("memory.swap.max");
    write_as_root(&limit.to_string_lossy(), "max");
    let output = call.answer().ok();
    assert_eq!(output["exitCode"], 125, "{output}");
    assert_mentions(text(&output["summary"]), "it can use swap");
}

#[test]
fn killed_runner_with_a_frozen_step_leaves_no_process_and_no_cgroup() {
    let mut site = Site::start();
    let _call = site.submit(&Step::shell(HOLD));
    let held = site.runner.held();
    let cgroup = sandbox_cgroup(&held);
    write_as_root(&cgroup.join("cgroup.freeze").to_string_lossy(), "1");
    site.runner.signal(Signal::SIGKILL);
    wait_for(|| match (property("NRestarts"), property("SubState")) {
        (restarts, state) if restarts == "1" && state == "running" => Ok(()),
        other => Err(format!("{other:?}")),
    });
    // The kernel removes no cgroup that has a process, and only those have the sandbox's mounts.
    assert!(!cgroup.exists());
    site.runner.assert_nothing_left();
    site.passes(&Step::shell("true"));
}

/// No CPU limit applies to a real-time process.
#[test]
fn step_of_a_real_time_runner_is_not_real_time_and_cannot_become_so() {
    let site = Site::start();
    let _real_time = DropIn::new(
        "RestrictRealtime=no\nLimitRTPRIO=5\nLimitNICE=30\n\
         CPUSchedulingPolicy=rr\nCPUSchedulingPriority=1",
    );
    systemctl(&["start", UNIT]);
    // This prints the scheduling policy, and then the limits on the two kinds of priority.
    let look = |pid: &str| {
        format!(
            "echo $(cut -d ' ' -f 41 /proc/{pid}/stat) \
             $(awk '/nice priority|realtime priority/ {{ print $5 }}' /proc/{pid}/limits)"
        )
    };
    assert_eq!(stdout_of(Command::new("sh").args(["-c", &look(&property("MainPID"))])), "2 30 5");
    assert_eq!(site.printed(&Step::container(&look("self"))), "0 0 0");
}

/// A step inherits the unit's seccomp filters, on top of its own.
#[test]
fn units_hardening_does_not_break_compilers_and_debuggers() {
    let image = Image::busybox().musl_program("/bin/calls", include_str!("calls.c")).build("calls");
    let step = Step::container("calls").image(&image);
    let site = Site::start();
    assert_eq!(site.printed(&step), "all allowed");

    let _hardened = DropIn::new("MemoryDenyWriteExecute=yes");
    systemctl(&["start", UNIT]);
    assert_mentions(&site.printed(&step), "refused: mmap");
}
