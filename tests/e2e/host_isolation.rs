//! What a step sees of the host's kernel: `/proc`, `/sys`, devices and namespaces.
//!
//! Docker gives most of this unasked, and the native backend must give the same. It builds a
//! rootless sandbox in another way, so each test runs under an ordinary user's runner too.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use sandstep_testkit::{Backend, HOLD, Image, Launch, as_root, stdout_of};

use crate::site::{Setup, Site, assert_mentions};
use crate::step::Step;

const MASKED: [&str; 10] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/firmware",
];
/// Only recent releases of Docker mask these.
const MASKED_ON_NATIVE: [&str; 2] = ["/proc/interrupts", "/sys/devices/virtual/powercap"];
const READ_ONLY: [&str; 6] =
    ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger", "/sys"];

/// Calls `check` with a runner of the tests' own user, and then with one of an ordinary user.
fn as_each_user(check: impl Fn(&Site)) {
    as_each_user_with(|launch| launch, check);
}

fn as_each_user_with(adjust: impl Fn(Launch) -> Launch, check: impl Fn(&Site)) {
    check(&Setup::new().start_with(&adjust));
    check(&Setup::new().start_with(|launch| adjust(launch.ordinary_user())));
}

fn on_this_host<'a>(paths: &[&'a str]) -> Vec<&'a str> {
    paths.iter().copied().filter(|path| Path::new(path).exists()).collect()
}

/// The options of the topmost mount at each of a step's mount points.
fn mounts(site: &Site, step: fn(&str) -> Step) -> BTreeMap<String, Vec<String>> {
    let table = site.printed(&step("cut -d ' ' -f 5,6 /proc/self/mountinfo"));
    let rows = table.lines().map(|row| row.split_once(' ').expect("two columns"));
    rows.map(|(path, options)| (path.into(), options.split(',').map(String::from).collect()))
        .collect()
}

#[test]
fn paths_that_tell_about_the_host_are_masked() {
    as_each_user(|site| {
        let mut paths = on_this_host(&MASKED);
        if site.runner.backend() == Backend::Native {
            paths.extend(on_this_host(&MASKED_ON_NATIVE));
        }
        assert!(paths.len() >= 2, "this host has only {paths:?}");
        // The last two are not masked, and show that the probe can tell.
        let open = site.printed(&Step::container(&format!(
            "for path in {} /proc/cpuinfo /sys/kernel; do
               if [ -d $path ]; then [ -z \"$(ls -A $path)\" ] || echo $path
               else [ \"$(stat -c %t:%T $path)\" = 1:3 ] || echo $path; fi
             done",
            paths.join(" ")
        )));
        assert_eq!(open, "/proc/cpuinfo\n/sys/kernel");
    });
}

#[test]
fn settings_of_the_kernel_and_of_the_cgroup_are_read_only() {
    as_each_user(|site| {
        let mounts = mounts(site, Step::container);
        let cgroups =
            site.printed(&Step::container("awk '$3 ~ /^cgroup/ {print $2}' /proc/mounts"));
        assert_mentions(&cgroups, "/sys/fs/cgroup");
        for path in cgroups.lines().chain(on_this_host(&READ_ONLY)) {
            assert_eq!(mounts[path][0], "ro", "{path}");
        }
        // The domain name is the sandbox's own, so a write that got through would harm nothing.
        let refusal = site.printed(&Step::container(
            "echo renamed >/proc/self/comm; ! (echo name >/proc/sys/kernel/domainname)",
        ));
        assert_mentions(&refusal, "Read-only file system");
    });
}

#[test]
fn mounts_honour_neither_setuid_bits_nor_device_files() {
    let step = |command: &str| Step::container(command).with("checkout", "main");
    let site = Site::start();
    let mounts = mounts(&site, step);
    // Docker leaves the root and the workspace to no-new-privileges and the device rules.
    let paths = match site.runner.backend() {
        Backend::Docker => vec!["/dev/mqueue", "/dev/shm", "/proc", "/sys", "/tmp"],
        Backend::Native => {
            let checkout = mounts.keys().filter(|path| path.starts_with("/workspace"));
            let fixed = ["/", "/dev/mqueue", "/dev/shm", "/proc", "/sys", "/tmp"];
            checkout.map(String::as_str).chain(fixed).collect()
        }
    };
    for path in paths {
        for option in ["nosuid", "nodev"] {
            assert!(mounts[path].iter().any(|set| set == option), "{path}: {:?}", mounts[path]);
        }
    }
}

#[test]
fn dev_holds_only_the_harmless_devices_and_they_work() {
    as_each_user(|site| {
        // Older releases of runc add `core`, a link to the masked /proc/kcore.
        let listed = site.printed(&Step::container("echo $(ls -A /dev | grep -vx core)"));
        let expected =
            "fd full mqueue null ptmx pts random shm stderr stdin stdout tty urandom zero";
        assert_eq!(listed, expected);

        let printed = site.printed(&Step::container(
            "for name in null zero full random urandom; do head -c 4 /dev/$name | wc -c; done
             echo >/dev/null; ! echo >/dev/full",
        ));
        assert!(printed.starts_with("0\n4\n4\n4\n4\n"), "{printed}");
        assert_mentions(&printed, "No space left");
    });
}

#[test]
fn step_has_terminals_of_its_own() {
    let image = Image::busybox().musl_program("/bin/terminal", include_str!("terminal.c"));
    let step = Step::container("ls /dev/pts; terminal").image(&image.build("terminal"));
    let _terminal_of_the_host = File::open("/dev/ptmx").unwrap();
    as_each_user(|site| {
        assert_eq!(site.printed(&step), "ptmx\n/dev/pts/0 typed");
    });
}

#[test]
fn step_can_neither_make_a_device_file_nor_open_one_that_it_finds() {
    as_each_user(|site| {
        let command = format!(
            "{HOLD}; mkfifo pipe; ! mknod made c 1 3 2>/dev/null || echo made; ! cat planted"
        );
        let printed = std::thread::scope(|scope| {
            let step = scope.spawn(|| site.printed(&Step::container(&command)));
            let held = site.runner.held();
            // No driver has this number, so an open that got through would fail with ENXIO.
            let planted = held.workspace.join("planted");
            stdout_of(as_root("mknod").arg("--mode=666").arg(planted).args(["c", "60", "0"]));
            held.release();
            step.join().unwrap()
        });
        let reason = printed.strip_prefix("cat: can't open 'planted': ");
        let refusals = [Some("Operation not permitted"), Some("Permission denied")];
        assert!(refusals.contains(&reason), "{printed}");
    });
}

#[test]
fn cgroup_of_a_step_refuses_other_devices_even_to_root() {
    let site = Site::start();
    let call = site.submit(&Step::container(HOLD));
    let held = site.runner.held();
    let opens = |device: &str| {
        let procs = held.container.device_cgroup().join("cgroup.procs");
        let script = format!("echo $$ >'{}' && : <{device}", procs.display());
        as_root("sh").args(["-c", &script]).output().unwrap().status.success()
    };
    assert!(opens("/dev/zero"));
    stdout_of(as_root("sh").args(["-c", ": </dev/kmsg"]));
    // Only root can set device rules. A rootless sandbox relies on its mounts, as the test above does.
    let is_rootless = site.runner.backend() == Backend::Native && site.runner.uid() != 0;
    assert_eq!(opens("/dev/kmsg"), is_rootless);
    held.release();
    call.answer().ok();
}

#[test]
fn each_step_has_namespaces_of_its_own() {
    as_each_user(|site| {
        let calls = [(); 2].map(|()| site.submit(&Step::container(HOLD)));
        let held = site.runner.all_held(2);
        for kind in ["cgroup", "ipc", "mnt", "net", "pid", "uts"] {
            let [first, second] = [0, 1].map(|index| held[index].container.init().namespace(kind));
            let runners = site.runner.process().namespace(kind);
            assert!(first != second && first != runners && second != runners, "{kind}");
        }
        held.iter().for_each(|step| step.release());
        for call in calls {
            call.answer().ok();
        }

        let seen = Step::container("hostname; cut -d : -f 3 /proc/self/cgroup | sort -u");
        assert_eq!(site.printed(&seen), "sandbox\n/");
    });
}

#[test]
fn sandbox_inherits_no_descriptor_variable_or_ignored_signal_of_the_runner() {
    let careless_parent = ["sh", "-c", "exec 7</etc/shells; trap '' HUP USR1; exec \"$@\"", "sh"];
    let adjust = |launch: Launch| launch.started_by(&careless_parent).env("RUNNER_ONLY", "private");
    as_each_user_with(adjust, |site| {
        let inherited = fs::canonicalize("/etc/shells").unwrap().display().to_string();
        let runner = site.runner.process();
        assert_mentions(&runner.descriptors(), &inherited);
        assert_mentions(&runner.arguments_and_variables(), "RUNNER_ONLY");

        let call = site.submit(&Step::container(HOLD));
        let held = site.runner.held();
        let processes = [held.container.init(), held.container.command()];
        for process in &processes {
            assert!(!process.descriptors().contains(&inherited), "{}", process.descriptors());
            assert!(!process.arguments_and_variables().contains("RUNNER_ONLY"));
        }
        held.release();
        call.answer().ok();

        let raise = "for name in HUP USR1; do sh -c \"kill -$name \\$$\" || echo $? >>codes; done 2>/dev/null";
        assert_eq!(site.printed(&Step::container(&format!("{raise}; cat codes"))), "129\n138");
    });
}
