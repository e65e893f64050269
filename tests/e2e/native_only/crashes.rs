//! What a killed runner leaves on the host, and that the next start clears it.

use std::fs;

use sandstep_testkit::{Backend, Call, HOLD, Held, HostProcess, Launch, Signal, wait_for};

use crate::pool::wait_for_pool;
use crate::site::{Setup, Site};
use crate::step::Step;

const AS_EACH_USER: [fn(Launch) -> Launch; 2] = [|launch| launch, Launch::ordinary_user];

/// A runner with one step under way and two sandboxes waiting.
struct BusySite {
    site: Site,
    held: Held,
    _call: Call,
}

impl BusySite {
    fn start(backend: Backend, as_user: fn(Launch) -> Launch) -> Self {
        let site = Setup::new().start_with(|launch| as_user(launch.backend(backend)));
        let call = site.submit(&Step::container(&format!("setsid sleep 600 & {HOLD}")));
        let held = site.runner.held();
        wait_for_pool(&site, 2);
        Self { site, held, _call: call }
    }

    /// Kills the runner, its launcher and its monitors, so that none of them can clean up.
    /// Returns all the processes that there were below the runner.
    fn kill_all_at_once(&mut self) -> Vec<HostProcess> {
        let runner = self.site.runner.process();
        let all = runner.descendants();
        let outside_sandboxes: Vec<&HostProcess> =
            all.iter().filter(|process| process.pid_in_container().is_none()).collect();
        for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
            runner.signal(signal);
            outside_sandboxes.iter().for_each(|process| process.signal(signal));
        }
        self.site.runner.wait();
        all
    }
}

#[track_caller]
fn wait_until_dead(processes: &[HostProcess]) {
    // A launcher, and a monitor and an init for each of the three sandboxes.
    assert!(processes.len() > 7, "{processes:?}");
    wait_for(|| match processes.iter().find(|process| process.is_alive()) {
        Some(process) => Err(format!("{process:?} is alive")),
        None => Ok(()),
    });
}

/// The processes whose mount namespace has any mount that names this sandbox.
fn processes_with_mounts_of(held: &Held) -> usize {
    let entries = fs::read_dir("/proc").expect("list the processes").flatten();
    let tables =
        entries.filter_map(|entry| fs::read_to_string(entry.path().join("mountinfo")).ok());
    tables.filter(|table| table.contains(&held.container.sandbox_id)).count()
}

#[test]
fn killed_runner_leaves_no_process_mount_or_cgroup_even_of_a_frozen_sandbox() {
    for as_user in AS_EACH_USER {
        let BusySite { mut site, held, _call } = BusySite::start(Backend::Native, as_user);
        held.container.set_frozen(true);
        let processes = site.runner.process().descendants();
        assert_ne!(processes_with_mounts_of(&held), 0);
        assert_ne!(site.runner.on_backend().shared_objects(), [""; 0]);

        site.runner.stop(Signal::SIGKILL);
        wait_until_dead(&processes);
        assert_eq!(processes_with_mounts_of(&held), 0);
        assert_eq!(site.runner.on_backend().shared_objects(), [""; 0]);
    }
}

#[test]
fn steps_die_with_their_monitors() {
    for as_user in AS_EACH_USER {
        let mut busy = BusySite::start(Backend::Native, as_user);
        wait_until_dead(&busy.kill_all_at_once());
        assert_eq!(processes_with_mounts_of(&busy.held), 0);
    }
}

#[test]
fn next_start_clears_what_is_left_when_the_launcher_and_the_monitors_were_killed_too() {
    for as_user in AS_EACH_USER {
        let mut busy = BusySite::start(Backend::Native, as_user);
        busy.held.container.set_frozen(true);
        let processes = busy.kill_all_at_once();
        let BusySite { mut site, held, _call } = busy;
        assert_eq!(site.runner.containers().len(), 3);

        site.runner.restart();
        wait_until_dead(&processes);
        assert_eq!(processes_with_mounts_of(&held), 0);
        site.runner.assert_no_sandboxes();
        assert_eq!(site.result(&Step::container("echo 1")), 1);
    }
}

/// Checks that the one job that a crash on `old` interrupted has ended, and that steps run again.
#[track_caller]
fn assert_recovered_from_a_crash_on(old: Backend, site: &Site) {
    site.runner.assert_no_sandboxes();
    let interrupted = site.job(&site.jobs()[0]["id"]);
    assert_eq!(interrupted["error"]["code"], "INTERRUPTED");
    assert_eq!(interrupted["backend"], old.name());

    let output = site.passes(&Step::shell("touch new"));
    assert_eq!(site.job(&output["jobId"])["backend"], site.runner.backend().name());
}

#[test]
fn start_on_docker_clears_what_a_crash_on_the_native_backend_left() {
    let mut busy = BusySite::start(Backend::Native, |launch| launch);
    let old_containers = busy.site.runner.on_backend();
    busy.held.container.set_frozen(true);
    let processes = busy.kill_all_at_once();
    assert_eq!(old_containers.list().len(), 3);

    busy.site.runner.restart_on(Backend::Docker);
    wait_until_dead(&processes);
    assert_eq!(old_containers.shared_objects(), [""; 0]);
    assert_recovered_from_a_crash_on(Backend::Native, &busy.site);
}

#[test]
fn start_on_the_native_backend_clears_what_a_crash_on_docker_left() {
    let BusySite { mut site, held, _call } = BusySite::start(Backend::Docker, |launch| launch);
    let old_containers = site.runner.on_backend();
    // A container that is frozen, or that was never started, does not end by itself.
    held.container.set_frozen(true);
    old_containers.add_stray(crate::step::busybox());
    site.runner.stop(Signal::SIGKILL);

    site.runner.restart_on(Backend::Native);
    let cleared = std::panic::catch_unwind(|| {
        wait_for(|| match old_containers.list() {
            none if none.is_empty() => Ok(()),
            left => Err(format!("still there: {left:?}")),
        });
    });
    old_containers.remove_all();
    assert!(cleared.is_ok());
    assert_recovered_from_a_crash_on(Backend::Docker, &site);
}
