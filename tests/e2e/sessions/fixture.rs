//! An open session, driven over the socket with plain JSON.

use sandstep_testkit::git::Remote;
use sandstep_testkit::{Answer, Call, Container, HOLD, wait_for};
use serde_json::{Value, json};

use crate::site::{Site, text};
use crate::step::{BRANCH, busybox};

/// It holds no reference to its site, so that a test can restart the runner.
pub struct Session {
    pub id: Value,
    pub opened: Value,
}

/// Asks for a session on the steps' branch. `fields` are added, and a null takes one away.
pub fn try_open(site: &Site, fields: Value) -> Answer {
    let mut body = json!({"connection": "site", "image": busybox(), "branch": BRANCH});
    let all = body.as_object_mut().expect("an object");
    all.extend(fields.as_object().expect("an object").clone());
    all.retain(|_, value| !value.is_null());
    site.runner.post("/v1/sessions", &body)
}

impl Session {
    #[track_caller]
    pub fn open(site: &Site) -> Self {
        Self::open_with(site, json!({}))
    }

    #[track_caller]
    pub fn open_with(site: &Site, fields: Value) -> Self {
        Self::of(try_open(site, fields).ok())
    }

    /// A session that takes all that it can from an earlier job.
    #[track_caller]
    pub fn from_job(site: &Site, job: &Value) -> Self {
        Self::of(site.runner.post("/v1/sessions", &json!({"fromJob": job})).ok())
    }

    fn of(opened: Value) -> Self {
        Self { id: opened["sessionId"].clone(), opened }
    }

    pub fn route(&self, rest: &str) -> String {
        format!("/v1/sessions/{}{rest}", text(&self.id))
    }

    pub fn submit(&self, site: &Site, request: Value) -> Call {
        site.runner.submit(&self.route("/exec"), &request)
    }

    #[track_caller]
    pub fn exec(&self, site: &Site, request: Value) -> Value {
        self.submit(site, request).answer().ok()
    }

    /// Runs a script under `set -e`, and returns its stdout, trimmed.
    #[track_caller]
    pub fn run(&self, site: &Site, script: &str) -> String {
        let command = self.exec(site, json!({"command": format!("set -e; {script}")}));
        assert_eq!(command["exitCode"], 0, "{command}");
        text(&command["stdout"]).trim().to_owned()
    }

    /// Runs a script again and again, until it succeeds.
    #[track_caller]
    pub fn wait_until(&self, site: &Site, script: &str) {
        wait_for(|| match self.exec(site, json!({"command": script})) {
            command if command["exitCode"] == 0 => Ok(()),
            command => Err(command.to_string()),
        });
    }

    /// How many processes run `sleep SECONDS`.
    #[track_caller]
    pub fn sleepers(&self, site: &Site, seconds: u32) -> usize {
        let listing = self.run(site, "ps -o args");
        listing.lines().filter(|line| *line == format!("sleep {seconds}")).count()
    }

    pub fn container(&self, site: &Site) -> Container {
        let call = self.submit(site, json!({"command": HOLD}));
        let held = site.runner.held();
        held.release();
        call.answer().ok();
        held.container
    }

    pub fn read(&self, site: &Site, path: &str) -> Answer {
        site.runner.get(&self.route(&format!("/files?path={path}")))
    }

    pub fn write(&self, site: &Site, path: &str, content: &[u8]) -> Answer {
        site.runner
            .request("PUT", &self.route(&format!("/files?path={path}")), &[], content)
            .answer()
    }

    #[track_caller]
    pub fn diff(&self, site: &Site) -> String {
        let answer = site.runner.get(&self.route("/diff"));
        assert_eq!(answer.status, 200, "{answer:?}");
        answer.text()
    }

    #[track_caller]
    pub fn commit(&self, site: &Site, request: Value) -> Value {
        site.runner.post(&self.route("/commit"), &request).ok()
    }

    /// The answer of a commit that must land.
    #[track_caller]
    pub fn lands(&self, site: &Site) -> Value {
        let output = self.commit(site, json!({}));
        assert!(output["passed"] == true && output["committedSha"].is_string(), "{output}");
        output
    }

    /// Returns the session's job.
    #[track_caller]
    pub fn close(&self, site: &Site) -> Value {
        site.runner.delete(&self.route("")).ok()
    }
}

/// Commits a file with CRLF as it is, whatever the attributes say.
pub fn commit_unconverted_file(remote: &Remote, branch: &str) {
    std::fs::create_dir_all(remote.work_tree().join(".git/info")).expect("make a directory");
    std::fs::write(remote.work_tree().join(".git/info/attributes"), "* -text").expect("write it");
    remote.commit(branch, &[("crlf", "a\r\n")]);
}
