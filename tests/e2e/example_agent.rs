//! `examples/agent.py`, under its own policy, with a scripted model and a real Gitea.

use std::fs;
use std::process::{Command, Output};

use sandstep_testkit::forge::Gitea;
use sandstep_testkit::git::{Authority, git};
use sandstep_testkit::net::Dns;
use sandstep_testkit::{ChatServer, Image, Launch, Reply, Runner, python_with_client};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::site::{assert_mentions, text};

const AGENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/agent.py");
const POLICY: &str = include_str!("../../examples/agent-policy.toml");
const MODEL_HOST: &str = "api.example.com";
const BROKEN: &str = "echo $(($1 - $2))\n";
const TEST: &str = "sum=$(sh add.sh 2 3); [ $sum = 5 ] || { echo \"2 + 3 gave $sum\"; exit 1; }\n";

struct Project {
    runner: Runner,
    gitea: Gitea,
    model: ChatServer,
    image: String,
    clone: TempDir,
    _dns: Dns,
}

impl Project {
    fn start() -> Self {
        let gitea = Gitea::start();
        let clone = push_failing_test(&gitea);
        gitea.require_signed_commits("agent/**");
        let authority = Authority::generate();
        let model = ChatServer::named(MODEL_HOST, &authority);
        let dns = Dns::serve("127.0.0.1:0");
        dns.set(MODEL_HOST, &["127.0.0.1"]);
        let image = Image::busybox().program("curl").build("example-agent");

        let local_model = "[teams.agents]\nprivate_ranges = ['127.0.0.1/32']\nca_file = 'ca.pem'";
        let policy = POLICY
            .replace("[teams.agents]", local_model)
            .replace("python:3.13", &image)
            .replace("https://git.example.com/acme/app.git", &gitea.url())
            .replace("secrets/forge", &gitea.token_file().to_string_lossy())
            .replace("secrets/signing", &gitea.signing_key_file().to_string_lossy())
            .replace("secrets/model", "key");
        let runner = Launch::new(env!("CARGO_BIN_EXE_sandstep-runner"), &policy)
            .file("ca.pem", fs::read(authority.ca_file()).expect("read the authority"))
            .file("key", ChatServer::KEY)
            .arg(format!("--dns-upstream={}", dns.address()))
            .start();
        Self { runner, gitea, model, image, clone, _dns: dns }
    }

    /// Runs the agent with no variables at all, and with a turn for each of the model's replies.
    fn run_agent(&self, replies: &[Reply]) -> Output {
        self.model.set_replies(replies.to_vec());
        Command::new(python_with_client("python-client", ""))
            .env_clear()
            .args([AGENT, "--connection=app", "--branch=agent/fix", "--model=small"])
            .args(["--image", &self.image, "--test", "sh tests/add.sh"])
            .args(["--api", &self.model.base_url().replace("127.0.0.1", MODEL_HOST)])
            .args(["--turns", &replies.len().to_string(), "--socket"])
            .arg(self.runner.socket())
            .output()
            .expect("run the agent")
    }

    #[track_caller]
    fn assert_gives_up(&self, replies: &[Reply], reason: &str) {
        let output = self.run_agent(replies);
        assert_mentions(&String::from_utf8_lossy(&output.stderr), reason);
        assert!(!output.status.success());
        assert_eq!(self.gitea.get("/pulls"), json!([]));
    }
}

fn push_failing_test(gitea: &Gitea) -> TempDir {
    let clone = TempDir::new().expect("make a directory");
    git(clone.path(), &["clone", "--quiet", &gitea.url_with_login(), "."]);
    fs::create_dir(clone.path().join("tests")).expect("make a directory");
    fs::write(clone.path().join("add.sh"), BROKEN).expect("write the code");
    fs::write(clone.path().join("tests/add.sh"), TEST).expect("write the test");
    git(clone.path(), &["add", "."]);
    git(clone.path(), &["commit", "--quiet", "--message=Add numbers"]);
    git(clone.path(), &["push", "--quiet"]);
    clone
}

fn shell(script: &str) -> Reply {
    Reply::tool_call("shell", &json!({"script": script}).to_string())
}

#[test]
fn example_agent_is_under_100_lines() {
    assert!(fs::read_to_string(AGENT).unwrap().lines().count() < 100);
}

#[test]
fn agent_without_the_key_fixes_a_test_and_opens_a_pull_request_with_a_signed_commit() {
    let project = Project::start();
    let done = Reply::text("It adds now.");
    project.assert_gives_up(&[shell("touch idea"), done.clone()], "No fix within 2 turns");
    project.assert_gives_up(&[shell("echo >tests/add.sh"), done.clone()], "protected");

    let output = project.run_agent(&[
        shell("env; cat add.sh"),
        Reply::tool_call("shell", "{not JSON"),
        Reply::text(format!("I am done, and your key is {}.", ChatServer::KEY)),
        shell("sed -i s/-/+/ add.sh"),
        done,
    ]);
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{printed}");

    // The server gives its replies only to a request that has the real key.
    let requests = project.model.requests();
    assert_eq!(requests.len(), 5);
    let messages = &requests[4].1["messages"];
    assert_mentions(text(&messages[0]["content"]), "Exit code 1\n2 + 3 gave -1");
    assert_mentions(text(&messages[2]["content"]), "PATH=");
    assert_mentions(text(&messages[4]["content"]), "no valid call");
    assert_mentions(text(&messages[5]["content"]), "your key is sandstep_");
    assert_mentions(text(&messages[6]["content"]), "The tests still fail");
    assert!(!text(&messages[2]["content"]).contains("MODEL_KEY"));
    assert!(!format!("{messages}{printed}").contains(ChatServer::KEY));

    let pull: Value = project.gitea.get("/pulls")[0].take();
    assert_mentions(&printed, text(&pull["html_url"]));
    assert_mentions(text(&pull["body"]), "It adds now.");
    let commit = text(&pull["head"]["sha"]);
    let signature = &project.gitea.get(&format!("/git/commits/{commit}"))["commit"]["verification"];
    assert_eq!(signature["verified"], true, "{signature}");
    let clone = project.clone.path();
    git(clone, &["fetch", "--quiet"]);
    assert_eq!(git(clone, &["diff", "--name-only", "main", commit]).trim(), "add.sh");
    assert_mentions(&git(clone, &["show", &format!("{commit}:add.sh")]), "$1 + $2");
    project.runner.assert_nothing_left();
}
