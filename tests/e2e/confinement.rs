//! The sandbox, read back from inside it and from the host.

use std::net::{TcpListener, TcpStream};

use sandstep_testkit::{Backend, HOLD};
use serde_json::json;

use crate::site::{Setup, Site, assert_mentions};
use crate::step::{Step, busybox};

/// Prints the memory, pid and CPU limits of the step's own cgroup, v2 or v1.
const PRINT_LIMITS: &str = "cd /sys/fs/cgroup
    if [ -e cgroup.controllers ]; then echo $(cat memory.max pids.max cpu.max)
    else echo $(cat memory/memory.limit_in_bytes pids/pids.max cpu/cpu.cfs_quota_us \
        cpu/cpu.cfs_period_us); fi";

fn assert_unprivileged(site: &Site) {
    let status = site.printed(&Step::container("cat /proc/self/status"));
    let uid = if site.runner.uid() == 0 { 65534 } else { site.runner.uid() };
    assert_mentions(&status, &format!("Uid:\t{uid}\t{uid}\t{uid}\t{uid}\n"));
    for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
        assert_mentions(&status, &format!("{set}:\t0000000000000000\n"));
    }
    assert_mentions(&status, "NoNewPrivs:\t1\n");
    assert_mentions(&status, "Seccomp:\t2\n");

    // The kernel does not let a rootless sandbox drop the runner's other groups.
    let is_rootless = site.runner.backend() == Backend::Native && site.runner.uid() != 0;
    let runners_groups = site.runner.process().status("Groups").expect("the runner's groups");
    let most_groups = if is_rootless { 1 + runners_groups.split_whitespace().count() } else { 1 };
    let groups = site.printed(&Step::container("id -G"));
    assert!(groups.split(' ').count() <= most_groups, "the step has further groups: {groups}");
    assert!(!groups.split(' ').any(|group| group == "0"), "{groups}");
}

#[test]
fn step_is_not_root_and_holds_no_capability() {
    assert_unprivileged(&Site::start());
}

#[test]
fn step_of_an_ordinary_runner_is_as_confined() {
    assert_unprivileged(&Setup::new().start_with(|launch| launch.ordinary_user()));
}

/// A mode that uid 0 set in `/proc` would hold for the whole host, until it restarts.
#[test]
fn step_that_runs_as_uid_0_cannot_change_the_hosts_proc() {
    let as_uid_0 = format!("image_users = {{ {:?} = '0:0' }}", busybox());
    let site = Setup::new().team(&as_uid_0).start();
    // The mode is the one that the file has already, so a success would do no harm.
    let step = Step::container(
        "id -u; ! chmod 444 /proc/version 2>&1
         echo name >/proc/self/comm; echo its own is writable",
    );
    if site.runner.uid() != 0 {
        return assert_ne!(site.run(&step).status, 200);
    }
    let expected = "0\nchmod: /proc/version: Read-only file system\nits own is writable";
    assert_eq!(site.printed(&step), expected);
}

#[test]
fn only_the_workspace_and_scratch_directories_are_writable() {
    let site = Site::start();
    let writable = site.printed(&Step::container(
        "for d in / /* /dev/shm /sys/fs/cgroup /sys/fs/cgroup/*; do
           if [ -d $d ] && mkdir $d/probe 2>/dev/null; then echo $d; fi
         done
         for f in /* /.[!.]* /etc/*; do
           if [ -f $f ] && (: >>$f) 2>/dev/null; then echo $f; fi
         done",
    ));
    assert_eq!(writable, "/tmp\n/workspace\n/dev/shm");

    let root_options = site.printed(&Step::container("awk '$2 == \"/\" {print $4}' /proc/mounts"));
    assert!(root_options.starts_with("ro,"), "{root_options}");
}

#[test]
fn tmp_holds_64_mb_and_runs_programs() {
    let printed = Site::start().printed(&Step::container(
        "cp /bin/busybox /tmp/echo; /tmp/echo ran; rm /tmp/echo
         dd if=/dev/zero of=/tmp/fill bs=1M count=70 2>/dev/null || stat -c %s /tmp/fill",
    ));
    assert_eq!(printed, format!("ran\n{}", 64 << 20));
}

#[test]
fn step_has_its_own_loopback_and_no_other_network() {
    let site = Site::start();
    let up = site.printed(&Step::container("ip -o link show up | grep '[<,]UP[,>]' | cut -d: -f2"));
    assert_eq!(up, "lo");
    assert_eq!(site.printed(&Step::container("ip route")), "");

    let host_server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = host_server.local_addr().unwrap();
    TcpStream::connect(address).expect("the host reaches its own server");
    let port = address.port();
    let printed = site.printed(&Step::container(&format!(
        "nc 127.0.0.1 {port} </dev/null 2>&1 | grep -o refused
         echo own >index.html; httpd -p {port}
         wget -qO- http://localhost:{port}/; wget -qO- http://$(hostname):{port}/"
    )));
    assert_eq!(printed, "refused\nown\nown");
}

#[test]
fn default_limits_are_in_the_cgroup() {
    let limits = Site::start().printed(&Step::container(PRINT_LIMITS));
    assert_eq!(limits, format!("{} 512 100000 100000", 512 << 20));
}

#[test]
fn requested_limits_are_in_the_cgroup() {
    let site = Setup::new().limits("pids = 100").start();
    let step = Step::shell(PRINT_LIMITS).with("memory", "96m").with("cpus", 0.5);
    assert_eq!(site.printed(&step), format!("{} 100 50000 100000", 96 << 20));
}

/// Java and Go size their heaps and their threads by these files.
#[test]
fn step_can_read_its_limits_whatever_the_runners_umask() {
    let site = Setup::new().start_with(|launch| launch.umask(0o077));
    let printed = site.printed(&Step::container(PRINT_LIMITS));
    assert_eq!(printed, format!("{} 512 100000 100000", 512 << 20));
}

#[test]
fn most_cpus_that_the_contract_allows_work_on_a_smaller_host() {
    Site::start().passes(&Step::shell("true").with("cpus", 8));
}

#[test]
fn settings_of_a_container_show_nothing_of_the_step() {
    let site = Site::start();
    let step = Step::container(&format!(": command-marker; {HOLD}"))
        .with("env", json!({"NOTE": "env-marker"}))
        .with("inputs", json!({"note": "input-marker"}));
    let call = site.submit(&step);
    let held = site.runner.held();

    let settings = held.container.settings();
    assert_mentions(&settings, &held.container.sandbox_id);
    assert!(!settings.contains("-marker"), "{settings}");
    held.release();
    call.answer().ok();
}

#[test]
fn step_cannot_look_into_init() {
    let printed = Site::start().printed(&Step::container(
        "cat /proc/$$/environ >/dev/null && echo own
         cat /proc/1/environ 2>/dev/null || echo closed
         readlink /proc/1/fd/0 || echo closed",
    ));
    assert_eq!(printed, "own\nclosed\nclosed");
}

#[test]
fn command_starts_with_only_standard_descriptors_and_default_signals() {
    let site = Site::start();
    assert_eq!(site.printed(&Step::container("ls /proc/$$/fd; :")), "0\n1\n2");
    let signals = site.printed(&Step::container("grep SigBlk /proc/self/status"));
    assert_eq!(signals, "SigBlk:\t0000000000000000");
    // A pipeline ends quietly only if SIGPIPE is not ignored.
    assert_eq!(site.printed(&Step::container("(yes || echo $? >&2) | head -n 1")), "y\n141");
}

#[test]
fn standard_streams_can_be_opened_by_name() {
    let site = Site::start();
    let step = Step::container("cat; echo note >/dev/stderr && echo 7 >/dev/stdout");
    assert_eq!(site.result(&step), 7);
}

#[test]
fn user_has_a_name_and_a_home_outside_the_checkout() {
    let site = Site::start();
    let probe = "whoami >/dev/null; touch $HOME/a $TMPDIR/b; echo $PWD $HOME $TMPDIR";
    assert_eq!(site.printed(&Step::container(probe)), "/workspace /tmp /tmp");

    let printed = site.printed(&Step::shell(probe));
    let paths: Vec<&str> = printed.split(' ').collect();
    assert_eq!(paths[0], "/workspace/repo");
    for path in &paths[1..] {
        assert!(path.starts_with("/workspace/") && !path.starts_with("/workspace/repo"), "{path}");
    }
}

#[test]
fn variables_of_the_runner_stay_outside() {
    let site = Setup::new().start_with(|launch| launch.env("RUNNER_ONLY", "private"));
    let variables = site.printed(&Step::shell("env").with("env", json!({"GIVEN": "a b=c"})));
    assert_mentions(&variables, "GIVEN=a b=c");
    assert!(!variables.contains("RUNNER_ONLY"), "{variables}");
}

#[test]
fn nothing_passes_from_one_step_to_the_next() {
    let site = Site::start();
    let look = "find /tmp /dev/shm /workspace -name left; pidof sleep | wc -w";
    let litter = "touch /tmp/left /dev/shm/left /workspace/left; sleep 600 &
        until pidof sleep >/dev/null; do :; done";
    let during = site.printed(&Step::container(&format!("{litter}; {look}")));
    assert_eq!(during, "/tmp/left\n/dev/shm/left\n/workspace/left\n1");
    assert_eq!(site.printed(&Step::container(look)), "0");
}

#[test]
fn directories_and_new_files_have_the_usual_modes_whatever_the_runners_umask() {
    let site = Setup::new().start_with(|launch| launch.umask(0o077));
    let probe = "touch $HOME/new; echo $(umask) $(stat -c %a /workspace $HOME $TMPDIR $HOME/new)";
    assert_eq!(site.printed(&Step::shell(probe)), "0022 755 755 755 644");
}
