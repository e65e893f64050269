//! The floor: the trivial command under programs that only confine it, beside a whole step.
//!
//! They keep no record, check nothing afterwards, and are given an image that is already unpacked.
//! runc and crun get the seccomp profile, the limits and the mounts of a sandbox. Bubblewrap gets the
//! namespaces and the mounts, and has no means to set limits.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use sandstep_sandbox::SECCOMP_PROFILE;
use sandstep_testkit::{Backend, as_root, docker, stdout_of};
use serde_json::{Value, json};

use crate::bench::{Bench, NO_POOL, TRIVIAL, TRIVIAL_OUTPUT};
use crate::measure::{Samples, wait_until_idle};
use crate::table::{self, milliseconds};

const ROUNDS: usize = 20;
/// A bundle's `config.json`, without the command and the seccomp profile.
const BUNDLE_CONFIG: &str = include_str!("bundle.json");
const BUBBLEWRAP_OPTIONS: &str = "--unshare-all --unshare-user --uid 65534 --gid 65534 \
    --cap-drop ALL --new-session --hostname sandbox --ro-bind rootfs / --proc /proc --dev /dev \
    --tmpfs /tmp --bind workspace /workspace";

/// A program that runs the trivial command in a sandbox of its own making.
struct Tool {
    name: String,
    command: Command,
    until_output: Samples,
    until_exit: Samples,
}

impl Tool {
    /// Fails if the program is missing or cannot run the command on this host.
    fn try_out(program: &str, args: &[&str], bundle: &Path) -> Result<Self, String> {
        let mut command = as_root(program);
        command.args(args).current_dir(bundle).stdin(Stdio::null());
        let trial = command.output().map_err(|error| error.to_string())?;
        if !trial.status.success() {
            return Err(String::from_utf8_lossy(&trial.stderr).trim().to_owned());
        }
        let version = stdout_of(as_root(program).arg("--version"));
        let name = version.lines().next().unwrap_or(program).replace(" version", "");
        Ok(Self { name, command, until_output: Samples::default(), until_exit: Samples::default() })
    }

    fn run_round(&mut self) {
        wait_until_idle();
        let began = Instant::now();
        let mut child = self.command.stdout(Stdio::piped()).spawn().expect("start the program");
        let mut output = BufReader::new(child.stdout.take().expect("a pipe")).lines();
        let first_line = output.next();
        self.until_output.add_time_since(began);
        assert!(child.wait().expect("wait for the program").success());
        self.until_exit.add_time_since(began);
        assert_eq!(first_line.and_then(Result::ok).as_deref(), Some(TRIVIAL_OUTPUT));
    }
}

pub fn run() {
    let bench = Bench::without_repository(Backend::Native, NO_POOL);
    bench.trivial();
    let bundle = tempfile::tempdir().expect("make a directory");
    write_bundle(bundle.path(), &bench.image);
    let mut tools = working_tools(bundle.path());

    let mut start_and_run = Samples::default();
    let mut whole_step = Samples::default();
    for _ in 0..ROUNDS {
        let phases = whole_step.time_when_idle(|| bench.trivial())["phases"].take();
        let phase = |name: &str| phases[name].as_f64().expect("the time of a phase");
        start_and_run.add(phase("prepareMs") + phase("runMs"));
        tools.iter_mut().for_each(Tool::run_round);
    }

    let row = |name: &str, until_output: &Samples, whole: &Samples| {
        let cells = [until_output, whole].map(|samples| milliseconds(samples.median()));
        println!("| {name} | {} |", cells.join(" | "));
    };
    table::start(&["The trivial command under", "Start and run", "Whole call"]);
    row("Sandstep, native, none waiting", &start_and_run, &whole_step);
    for tool in &tools {
        row(&tool.name, &tool.until_output, &tool.until_exit);
    }
    // The runtimes keep their state in the bundle, as root.
    stdout_of(as_root("rm").arg("-rf").arg(bundle.path()));
}

fn working_tools(bundle: &Path) -> Vec<Tool> {
    let mut bubblewrap_args: Vec<&str> = BUBBLEWRAP_OPTIONS.split_whitespace().collect();
    bubblewrap_args.extend(["/bin/sh", "-c", TRIVIAL]);
    let bubblewrap = Tool::try_out("bwrap", &bubblewrap_args, bundle);

    let container = format!("sandstep-bench-{}", std::process::id());
    let runtime = |program: &str| {
        let state = format!("--root={}", bundle.join(program).display());
        Tool::try_out(program, &[&state, "run", &container], bundle)
    };
    let mut tools = vec![bubblewrap.expect("run bubblewrap"), runtime("runc").expect("run runc")];
    // Debian 12's crun refuses a host that has both versions of cgroups mounted.
    match runtime("crun") {
        Ok(crun) => tools.push(crun),
        Err(cause) => println!("\ncrun is left out, because it does not run here: {cause}"),
    }
    tools
}

/// Unpacks `image` in `bundle`, and describes the sandbox as the OCI runtime specification asks.
fn write_bundle(bundle: &Path, image: &str) {
    let archive = bundle.join("rootfs.tar");
    let container = docker::run(&["create", "--network=none", image, "true"]);
    docker::run(&["export", "--output", &archive.to_string_lossy(), &container]);
    docker::run(&["rm", &container]);
    let mut files = tar::Archive::new(fs::File::open(archive).expect("open the archive"));
    files.unpack(bundle.join("rootfs")).expect("unpack the image");
    for directory in ["workspace", "rootfs/workspace", "rootfs/tmp"] {
        fs::create_dir_all(bundle.join(directory)).expect("make a directory");
    }

    let mut config: Value = serde_json::from_str(BUNDLE_CONFIG).expect("the bundle is JSON");
    config["process"]["args"] = json!(["/bin/sh", "-c", TRIVIAL]);
    let profile: Value = serde_json::from_str(SECCOMP_PROFILE).expect("the profile is JSON");
    config["linux"]["seccomp"] =
        json!({"defaultAction": profile["defaultAction"], "syscalls": profile["syscalls"]});
    fs::write(bundle.join("config.json"), config.to_string()).expect("write the bundle");
}
