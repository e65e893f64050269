//! The runner under test, and `docker run` with the same lockdown.

use std::process::Command;

use sandstep_testkit::{
    Backend, Image, Launch, Runner, docker, shared_image_dir, stdout_of, wait_for,
};
use serde_json::{Value, json};

const LOCKDOWN: &str = "--read-only --cap-drop ALL --security-opt no-new-privileges --memory 512m \
    --memory-swap 512m --cpus 1 --pids-limit 512 --tmpfs /tmp:exec,size=64m --shm-size 16m \
    --log-driver none --no-healthcheck";

/// The trivial command. Every way to run it must give [`TRIVIAL_OUTPUT`].
pub const TRIVIAL: &str = "echo 1";
pub const TRIVIAL_OUTPUT: &str = "1";
/// Policy for a runner that starts no sandbox ahead of its step.
pub const NO_POOL: &str = "[pool]\nsize = 0";

pub fn image() -> String {
    let answer = "#!/bin/sh\nprintf 'Content-Type: application/json\\r\\n\\r\\n1'\n";
    Image::busybox().script("/srv/cgi-bin/step", answer).build("speed")
}

/// Runs `docker run OPTIONS IMAGE sh -c COMMAND`. The options hold no space.
pub fn docker_run(options: &str, image: &str, command: &str) -> String {
    let mut args = vec!["run"];
    args.extend(LOCKDOWN.split_whitespace().chain(options.split_whitespace()));
    docker::run(&[&args[..], &[image, "sh", "-c", command]].concat())
}

pub struct Bench {
    pub runner: Runner,
    pub image: String,
}

impl Bench {
    /// A runner with default settings, but for `tables`, whose connection leads to `url`.
    pub fn new(backend: Backend, url: &str, tables: &str) -> Self {
        Self::of_program(env!("CARGO_BIN_EXE_sandstep-runner"), backend, url, tables)
    }

    /// The same, with this build of the runner.
    pub fn of_program(program: &str, backend: Backend, url: &str, tables: &str) -> Self {
        let policy = format!(
            "version = 1\n[teams.bench]\nimages = [\"sandstep-test/*\"]\negress = [\"example.com\"]\n\
             max_sessions = 256\n\
             [connections.bench]\nteam = \"bench\"\nurl = {url:?}\n{tables}"
        );
        let launch = Launch::new(program, &policy).backend(backend);
        // No step looks a name up, and none could get further than loopback if it did.
        Self { image: image(), runner: launch.arg("--dns-upstream=127.0.0.1:9").start() }
    }

    pub fn without_repository(backend: Backend, tables: &str) -> Self {
        Self::new(backend, "/dev/null", tables)
    }

    /// A native runner whose image was loaded into its store, as on a host with no Docker.
    pub fn with_loaded_image() -> Self {
        let bench = Self::without_repository(Backend::Native, "");
        let name = "sandstep-test/loaded:1";
        let load = "docker save \"$1\" | \"$0\" image load - --name \"$2\" --image-dir \"$3\"";
        let store = shared_image_dir().unwrap_or_else(|| bench.runner.state_dir().join("images"));
        let mut shell = Command::new("sh");
        stdout_of(
            shell.args(["-c", load, env!("CARGO_BIN_EXE_sandstep"), &bench.image, name]).arg(store),
        );
        Self { image: name.to_owned(), ..bench }
    }

    pub fn request(&self, mut fields: Value) -> Value {
        fields["connection"] = json!("bench");
        fields["image"] = json!(self.image);
        fields
    }

    /// Runs a container step that answers 1, and returns its `usage`.
    pub fn container(&self, fields: &Value) -> Value {
        let mut output = self.runner.post("/v1/container-step", &self.request(fields.clone())).ok();
        assert_eq!(output["result"], 1);
        output["usage"].take()
    }

    /// Runs the trivial command as a container step, and returns its `usage`.
    pub fn trivial(&self) -> Value {
        self.container(&json!({"command": TRIVIAL}))
    }

    pub fn wait_for_pool(&self, count: u64) {
        wait_for(|| match self.runner.get("/v1/health").ok()["warmSandboxes"].as_u64() {
            Some(warm) if warm >= count => Ok(()),
            warm => Err(format!("{warm:?} of {count} sandboxes wait")),
        });
    }

    /// A field of the runner's `/proc` status, in MB.
    pub fn memory(&self, field: &str) -> f64 {
        crate::measure::megabytes(&format!("/proc/{}/status", self.runner.pid()), field)
    }
}
