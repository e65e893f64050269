//! The fixture: a task queue, a repository, and machines that each have a worker and a runner.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Arc, Mutex, Weak};

use sandstep_testkit::git::Remote;
use sandstep_testkit::{Image, Launch, Runner, Service, Temporal, stdout_of, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_sandstep-temporal");
pub const SECRET: &str = "Vq7xK2mWz9Lr4TpB";

/// A program of the main package, which `cargo test --workspace` builds too.
pub fn beside(name: &str) -> PathBuf {
    let path = PathBuf::from(PROGRAM).with_file_name(name);
    assert!(path.exists(), "{name} is not built; run scripts/test");
    path
}

/// Tests that overlap share a server, and the last of them stops it.
fn server() -> Arc<Temporal> {
    static SHARED: Mutex<Weak<Temporal>> = Mutex::new(Weak::new());
    let mut shared = SHARED.lock().unwrap();
    shared.upgrade().unwrap_or_else(|| {
        let server = Arc::new(Temporal::start(&["limit.historyCount.suggestContinueAsNew=150"]));
        *shared = Arc::downgrade(&server);
        server
    })
}

#[track_caller]
pub fn assert_mentions(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}

/// A spec that starts at its first node.
pub fn spec(nodes: Value) -> Value {
    let entry = nodes.as_object().unwrap().keys().next().unwrap().clone();
    json!({"schemaVersion": 1, "name": "test", "entry": entry, "nodes": nodes})
}

/// A node that ends the run well, with the value at `path` as `result.value`.
pub fn end(path: &str) -> Value {
    json!({"type": "terminate", "status": "SUCCESS", "result": {"value": {"from": path}}})
}

pub struct Cluster {
    pub server: Arc<Temporal>,
    /// Also the id of its first run.
    pub queue: String,
    pub remote: Remote,
    /// How the runners reach `remote`.
    pub url: String,
    /// If this is set, it is the list of the team's approvers.
    pub approvers: Option<String>,
    pub image: String,
    pub directory: TempDir,
}

/// The worker comes first, so that it is dropped first.
pub struct Machine {
    pub worker: Service,
    pub runner: Runner,
}

impl Cluster {
    pub fn new() -> Self {
        let remote = Remote::with_files(&[("README.md", "hello\n")]);
        Self {
            server: server(),
            queue: format!("q{:x}", fastrand::u64(..)),
            url: remote.url(),
            remote,
            approvers: None,
            image: Image::busybox().build("temporal"),
            directory: TempDir::new().unwrap(),
        }
    }

    pub fn write(&self, name: &str, content: impl ToString) {
        fs::write(self.directory.path().join(name), content.to_string()).unwrap();
    }

    pub fn runner(&self, slots: usize) -> Runner {
        let approvers = if self.approvers.is_some() { "approvers_file = 'approvers'" } else { "" };
        let policy = format!(
            "version = 1\n[limits]\nrunning_jobs = {slots}\n\
             [teams.web]\nimages = ['sandstep-test/*']\nsecrets.TOKEN.file = 'token'\n{approvers}\n\
             [connections.site]\nteam = 'web'\nurl = {:?}\n\
             [connections.away]\nteam = 'web'\nurl = 'git://127.0.0.1:1/away.git'\n",
            self.url
        );
        let launch = Launch::new(beside("sandstep-runner"), &policy).file("token", SECRET);
        launch.file("approvers", self.approvers.as_deref().unwrap_or_default()).start()
    }

    pub fn worker(&self, name: &str, runner: &Runner, flags: &[&str]) -> Service {
        let mut command = self.command(&["worker", "--machine", name, "--socket"]);
        Service::start(command.arg(runner.socket()).args(flags).env("SANDSTEP_LOG", "error"))
    }

    pub fn machine(&self, name: &str, slots: usize) -> Machine {
        let runner = self.runner(slots);
        Machine { worker: self.worker(name, &runner, &[]), runner }
    }

    pub fn node(&self, kind: &str, command: &str, next: &str) -> Value {
        json!({"type": kind, "image": self.image, "command": command, "next": next})
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.server.client(PROGRAM);
        command.current_dir(&self.directory).env("TEMPORAL_TASK_QUEUE", &self.queue).args(args);
        command
    }

    pub fn call(&self, args: &[&str]) -> Printed {
        self.command(args).output().unwrap().into()
    }

    /// Starts `run` on these nodes, with the queue's name as the id.
    pub fn begin(&self, nodes: Value, flags: &[&str]) -> Child {
        self.write("spec.json", spec(nodes));
        let mut command = self.command(&["run", "spec.json", "--connection=site", "--id"]);
        command.arg(&self.queue).args(flags).stdout(Stdio::piped());
        command.stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn run(&self, nodes: Value, flags: &[&str]) -> Printed {
        finish(self.begin(nodes, flags))
    }

    /// `temporal workflow VERB` on the run.
    pub fn stock(&self, verb: &str, args: &[&str]) -> Command {
        let mut command = self.server.cli();
        command.arg("workflow").args(verb.split(' ')).args(["--workflow-id", &self.queue]);
        command.args(["--output", "json"]).args(args);
        command
    }

    pub fn ask(&self, verb: &str, args: &[&str]) -> Value {
        serde_json::from_str(&stdout_of(&mut self.stock(verb, args))).unwrap()
    }

    pub fn query(&self, name: &str) -> Value {
        self.ask("query", &["--name", name])["queryResult"][0].take()
    }

    pub fn until_waiting(&self) -> Value {
        wait_for(|| {
            let printed = Printed::from(self.stock("query", &["--name=status"]).output().unwrap());
            let mut answer: Value =
                serde_json::from_str(&printed.stdout).map_err(|_| printed.stderr)?;
            let status = answer["queryResult"][0].take();
            if status["status"] == "WAITING" || status["status"] == "waiting" {
                Ok(status)
            } else {
                Err(status.to_string())
            }
        })
    }

    /// The run's latest history, with each payload decoded.
    pub fn history(&self) -> Value {
        fn decode(value: &mut Value) {
            use base64::Engine;
            if let Some(Value::String(data)) = value.get_mut("data") {
                let bytes = base64::prelude::BASE64_STANDARD.decode(&*data).unwrap();
                *data = String::from_utf8_lossy(&bytes).into_owned();
            }
            match value {
                Value::Array(items) => items.iter_mut().for_each(decode),
                Value::Object(fields) => fields.values_mut().for_each(decode),
                _ => {}
            }
        }
        let mut history = self.ask("show", &[]);
        decode(&mut history);
        history
    }

    #[track_caller]
    pub fn assert_replays(&self) {
        self.call(&["replay", &self.queue, "--save=history.pb"]).exits(0);
        self.call(&["replay", "--file=history.pb"]).exits(0);
    }

    /// How many commits a branch has that `main` has not.
    pub fn commits(&self, branch: &str) -> String {
        self.remote.git(&["rev-list", "--count", &format!("main..{branch}")])
    }
}

/// The records of a runner's jobs, newest first.
pub fn jobs(runner: &Runner) -> Vec<Value> {
    runner.get("/v1/jobs").ok()["jobs"].as_array().unwrap().clone()
}

pub fn finish(mut run: Child) -> Printed {
    wait_for(|| run.try_wait().unwrap().ok_or("the command has not ended".into()));
    run.wait_with_output().unwrap().into()
}

#[derive(Debug)]
pub struct Printed {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Printed {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Printed {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self:?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"))
    }
}
