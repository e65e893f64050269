//! The fixture of most tests: a runner with one team, `web`, and one connection, `site`.
//!
//! Its policy has the product's defaults wherever a test sets nothing, so the pool is on, as it is
//! for users: after a runner's first step, later ones of that shape may get a waiting sandbox.

use sandstep_testkit::git::{Remote, git};
use sandstep_testkit::{
    Answer, Backend, Call, Events, Launch, Runner, Signal, wait_for, with_growing_limit,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::step::Step;

const RUNNER: &str = env!("CARGO_BIN_EXE_sandstep-runner");

/// A repository with `README.md` and `src/app.txt` on `main`.
pub fn repository() -> Remote {
    Remote::with_files(&[("README.md", "hello\n"), ("src/app.txt", "one\n")])
}

/// Builds a [`Site`]. A method that takes lines puts them in the policy's table of the same name.
pub struct Setup {
    remote: Remote,
    url: String,
    images: Vec<String>,
    pins: String,
    limits: String,
    pool: String,
    tables: String,
    team: String,
    connection: String,
}

impl Setup {
    pub fn new() -> Self {
        Self::on(repository())
    }

    pub fn on(remote: Remote) -> Self {
        Self {
            url: remote.url(),
            remote,
            images: vec!["sandstep-test/*".into()],
            pins: String::new(),
            limits: String::new(),
            pool: String::new(),
            tables: String::new(),
            team: String::new(),
            connection: String::new(),
        }
    }

    pub fn remote_url(&self) -> String {
        self.remote.url()
    }

    pub fn url(self, url: String) -> Self {
        Self { url, ..self }
    }

    /// Replaces the allowlist, which otherwise has every test image.
    pub fn images(self, images: &[&str]) -> Self {
        Self { images: images.iter().map(ToString::to_string).collect(), ..self }
    }

    pub fn pin(self, image: &str, to: &str) -> Self {
        Self { pins: format!("{}{image:?} = {to:?}\n", self.pins), ..self }
    }

    pub fn limits(self, lines: &str) -> Self {
        Self { limits: lines.into(), ..self }
    }

    pub fn pool(self, lines: &str) -> Self {
        Self { pool: lines.into(), ..self }
    }

    /// Adds whole tables at the end.
    pub fn tables(self, lines: &str) -> Self {
        Self { tables: lines.into(), ..self }
    }

    pub fn team(self, lines: &str) -> Self {
        Self { team: lines.into(), ..self }
    }

    pub fn connection(self, lines: &str) -> Self {
        Self { connection: lines.into(), ..self }
    }

    pub fn launch(&self) -> Launch {
        let Self { url, images, pins, limits, team, connection, pool, tables, .. } = self;
        let policy = format!(
            "version = 1\n[pins]\n{pins}\n[limits]\n{limits}\n\
             [teams.web]\nimages = {}\n{team}\n\
             [connections.site]\nteam = \"web\"\nurl = {url:?}\n{connection}\n\
             [pool]\n{pool}\n{tables}\n",
            json!(images)
        );
        Launch::new(RUNNER, &policy)
    }

    pub fn start(self) -> Site {
        self.start_with(|launch| launch)
    }

    pub fn start_with(self, adjust: impl FnOnce(Launch) -> Launch) -> Site {
        Site { runner: adjust(self.launch()).start(), remote: self.remote }
    }
}

/// A running runner, and the repository behind its connection.
pub struct Site {
    pub runner: Runner,
    pub remote: Remote,
}

impl Site {
    pub fn start() -> Self {
        Setup::new().start()
    }

    /// For a test of one backend, whichever one is under test.
    pub fn start_on(backend: Backend) -> Self {
        Setup::new().start_with(|launch| launch.backend(backend))
    }

    pub fn run(&self, step: &Step) -> Answer {
        self.submit(step).answer()
    }

    pub fn submit(&self, step: &Step) -> Call {
        self.runner.submit(step.route, &step.body)
    }

    /// Runs a step that has `HOLD` in its command, and releases it only once the runner has
    /// measured its workspace. A step that ends sooner is never held to the limits on disk space.
    #[track_caller]
    pub fn run_until_measured(&self, step: &Step) -> Answer {
        let mut call = self.submit(step);
        if let Ok(held) = self.runner.held_unless_answered(&mut call) {
            held.wait_until_measured();
            // If the runner has stopped the step, its workspace may be gone.
            if !call.is_answered() {
                held.release();
            }
        }
        call.answer()
    }

    /// Submits a step with an idempotency key.
    pub fn submit_with_key(&self, key: &str, step: &Step) -> Call {
        let body = step.body.to_string();
        self.runner.request("POST", step.route, &[("Idempotency-Key", key)], body.as_bytes())
    }

    /// Changes the policy file, sends SIGHUP, and waits until the runner has read it.
    pub fn reload(&mut self, from: &str, to: &str) {
        let file = self.runner.policy_file();
        let old = std::fs::read_to_string(&file).expect("read the policy");
        assert_mentions(&old, from);
        std::fs::write(file, old.replacen(from, to, 1)).expect("write the policy");
        let reloads = |runner: &Runner| runner.log().matches("the policy was").count();
        let before = reloads(&self.runner);
        self.runner.signal(Signal::SIGHUP);
        wait_for(|| (reloads(&self.runner) > before).then_some(()).ok_or("no reload".into()));
    }

    /// The entries of the audit log.
    pub fn audit(&self) -> Vec<Value> {
        let file = self.runner.state_dir().join("audit/000000000001.jsonl");
        let log = std::fs::read_to_string(file).expect("read the audit log");
        log.lines().map(|line| serde_json::from_str(line).expect("an entry")).collect()
    }

    #[track_caller]
    pub fn stream(&self, step: &Step) -> Events {
        self.runner.stream(step.route, &step.body)
    }

    /// The answer of a shell step that must pass.
    #[track_caller]
    pub fn passes(&self, step: &Step) -> Value {
        let output = self.run(step).ok();
        assert_eq!(output["passed"], true, "{output}");
        output
    }

    /// The answer of a shell step that must run and not pass.
    #[track_caller]
    pub fn fails(&self, step: &Step) -> Value {
        let output = self.run(step).ok();
        assert_eq!(output["passed"], false, "{output}");
        output
    }

    /// The answer of a shell step that prints `text` and then fails, at its timeout if not before.
    #[track_caller]
    pub fn times_out_after_printing(&self, text: &str, step: &Step) -> Value {
        let output = with_growing_limit(1, |seconds| {
            let step = step.clone().with("timeoutMs", seconds * 1000);
            let mut events: Vec<Value> = self.stream(&step).collect();
            let printed = output_of(&events, "stdout") + &output_of(&events, "stderr");
            if !printed.contains(text) {
                return Err(format!("{text:?} is not in {events:?}"));
            }
            Ok(events.pop().expect("a last event")["result"].take())
        });
        assert_eq!(output["passed"], false, "{output}");
        output
    }

    /// The summary of a shell step that must run and not pass.
    #[track_caller]
    pub fn failure(&self, step: &Step) -> String {
        text(&self.fails(step)["summary"]).to_owned()
    }

    /// The result of a container step that must succeed.
    #[track_caller]
    pub fn result(&self, step: &Step) -> Value {
        self.run(step).ok()["result"].take()
    }

    /// Runs a step's command under `set -e`, and returns all that it printed, trimmed.
    #[track_caller]
    pub fn printed(&self, step: &Step) -> String {
        // On stderr, where a container step may print what is not JSON.
        let command = format!("exec >&2; set -e; {}", text(&step.body["command"]));
        let events: Vec<Value> = self.stream(&step.clone().with("command", command)).collect();
        let printed = output_of(&events, "stderr");
        let last = &events[events.len() - 1];
        assert!(last["type"] == "result" && last["result"]["passed"] != false, "{last}\n{printed}");
        printed.trim().to_owned()
    }

    #[track_caller]
    pub fn job(&self, id: &Value) -> Value {
        self.runner.get(&format!("/v1/jobs/{}", text(id))).ok()
    }

    /// Waits until the job is in this state.
    #[track_caller]
    pub fn wait_for_job_state(&self, id: &Value, state: &str) -> Value {
        wait_for(|| match self.job(id) {
            job if job["state"] == state => Ok(job),
            job => Err(format!("the job is not {state}: {job}")),
        })
    }

    /// The records of all jobs, newest first.
    pub fn jobs(&self) -> Vec<Value> {
        self.runner.get("/v1/jobs").ok()["jobs"].as_array().expect("a list of jobs").clone()
    }

    #[track_caller]
    pub fn artifact(&self, id: &Value) -> Answer {
        let answer = self.runner.get(&format!("/v1/artifacts/{}", text(id)));
        assert_eq!(answer.status, 200, "{answer:?}");
        answer
    }

    /// A clone at `revision`, after `git apply` of the patch that a step's answer names.
    #[track_caller]
    pub fn patched_clone(&self, output: &Value, revision: &str) -> TempDir {
        let patch = tempfile::NamedTempFile::new().expect("make a file");
        std::fs::write(&patch, self.artifact(&output["patchArtifactId"]).body).expect("save it");
        let clone = TempDir::new().expect("make a directory");
        git(clone.path(), &["clone", "--quiet", &self.remote.url(), "."]);
        git(clone.path(), &["checkout", "--quiet", revision]);
        git(clone.path(), &["apply", &patch.path().to_string_lossy()]);
        clone
    }
}

/// What the `stdout` or `stderr` events of a stream add up to.
pub fn output_of(events: &[Value], stream: &str) -> String {
    events.iter().filter(|event| event["type"] == stream).map(|e| text(&e["data"])).collect()
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    match value.as_str() {
        Some(text) => text,
        None => panic!("expected a string, got {value}"),
    }
}

#[track_caller]
pub fn assert_mentions(message: &str, part: &str) {
    assert!(message.contains(part), "{part:?} is not in {message:?}");
}
