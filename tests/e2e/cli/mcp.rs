//! `sandstep mcp`, called by the official Python client.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use sandstep_testkit::forge::{Imitates, StandIn};
use sandstep_testkit::{McpServer, Signal, wait_for};
use serde_json::{Value, json};

use super::user::{SANDSTEP, User};
use crate::delivery::fixture::site_with_secret;
use crate::site::{Setup, Site, assert_mentions, repository, text};
use crate::step::{BRANCH, busybox};

/// `testkit/mcp/client.py`, with the server that it has started.
struct Agent {
    child: Child,
    answers: BufReader<ChildStdout>,
    server: Value,
}

impl Agent {
    fn start(user: &User, args: &[&str]) -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/testkit/mcp/client.py");
        let mut command = user.command(McpServer::install());
        command
            .args(["-I", script, SANDSTEP, "mcp", "--image", busybox(), "--branch", BRANCH])
            .args(args);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("start it");
        let answers = BufReader::new(child.stdout.take().expect("its stdout"));
        let mut agent = Self { child, answers, server: Value::Null };
        agent.server = agent.next_answer();
        agent
    }

    fn on(site: &Site, user: &User, args: &[&str]) -> Self {
        let socket = site.runner.socket().display().to_string();
        Self::start(user, &[&["--socket", &socket, "--connection", "site"], args].concat())
    }

    fn next_answer(&mut self) -> Value {
        let mut line = String::new();
        self.answers.read_line(&mut line).expect("read the answer");
        serde_json::from_str(&line).expect("the client has answered")
    }

    fn call_at_once(&mut self, calls: Value) -> Value {
        writeln!(self.child.stdin.as_mut().expect("its stdin"), "{calls}").expect("send the calls");
        self.next_answer()
    }

    #[track_caller]
    fn call(&mut self, tool: &str, arguments: Value, is_error: bool) -> String {
        let result = self.call_at_once(json!([[tool, arguments]]))[0].take();
        assert_eq!(result["isError"], is_error, "{result}");
        text(&result["text"]).to_owned()
    }

    #[track_caller]
    fn succeeds(&mut self, tool: &str, arguments: Value) -> String {
        self.call(tool, arguments, false)
    }

    #[track_caller]
    fn fails(&mut self, tool: &str, arguments: Value) -> String {
        self.call(tool, arguments, true)
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // This closes its stdin first, and so it ends its server.
        let _ = self.child.wait();
    }
}

#[test]
fn an_agent_works_with_the_seven_tools_and_cannot_choose_where_its_work_goes() {
    let forge = StandIn::http(Imitates::GitHub);
    let api = forge.api_url();
    let token = forge.token_file();
    let connection = format!(
        "forge = 'github'\napi_url = {api:?}\nrepository = {:?}\napi_token_file = {token:?}",
        StandIn::REPOSITORY
    );
    let site = Setup::new().connection(&connection).team("protected_paths = ['ci']").start();
    let user = User::new();
    let mut agent = Agent::on(&site, &user, &["--pull-request", "From the agent"]);
    let tools: Vec<_> = agent.server["tools"].as_object().unwrap().keys().collect();
    assert_eq!(tools, ["run", "read", "write", "edit", "list", "diff", "commit"]);
    assert_mentions(text(&agent.server["instructions"]), "/workspace/repo");

    assert_eq!(agent.succeeds("list", json!({})), ".git/\nREADME.md (6 bytes)\nsrc/");
    agent.succeeds("write", json!({"path": "notes/abc", "content": "a\nb\nc\n"}));
    let edit = |old: &str| json!(["edit", {"path": "notes/abc", "old_text": old, "new_text": old.to_uppercase()}]);
    agent.call_at_once(json!([edit("a"), edit("b"), edit("c")]));
    assert_eq!(agent.succeeds("read", json!({"path": "notes/abc"})), "A\nB\nC\n");
    assert_mentions(&agent.succeeds("diff", json!({})), "+A");
    assert_eq!(
        agent.fails("run", json!({"command": "echo out; echo err >&2; exit 2"})),
        "exit code 2\nstdout:\nout\n\nstderr:\nerr\n"
    );
    assert!(
        agent
            .succeeds(
                "run",
                json!({"command": "seq 100000; head -c 9000000 /dev/zero >/tmp/large"})
            )
            .len()
            < 31_000
    );
    assert_mentions(&agent.fails("read", json!({"path": "/tmp/large"})), "8 MiB");
    assert_mentions(&agent.fails("read", json!({"path": "missing"})), "missing");
    assert_mentions(
        text(&agent.call_at_once(json!([["push", {}]]))[0]["protocolError"]),
        "no tool",
    );

    agent.call_at_once(json!([["run", {"command": "sleep 999"}, "until pidof sleep; do :; done"]]));
    agent.succeeds(
        "run",
        json!({"command": "while pidof sleep; do :; done", "timeout_seconds": 60}),
    );

    assert_mentions(
        &agent.fails("commit", json!({"message": "x", "branch": "main"})),
        "unknown field `branch`",
    );
    assert_mentions(
        &agent.fails("run", json!({"command": "true", "image": "other"})),
        "unknown field `image`",
    );
    agent.succeeds("write", json!({"path": "ci", "content": ""}));
    assert_mentions(&agent.fails("commit", json!({"message": "x"})), "protected");
    agent.succeeds("run", json!({"command": "rm ci"}));
    let report =
        agent.succeeds("commit", json!({"message": "Add notes", "pull_request_body": "Why."}));
    assert_mentions(&report, &site.remote.tip(BRANCH).unwrap());
    let pull = &forge.pulls()[0];
    assert_eq!([&*pull.head, &pull.title, &pull.body], [BRANCH, "From the agent", "Why."]);

    drop(agent);
    wait_for(|| {
        (site.runner.get("/v1/sessions").ok()["sessions"] == json!([]))
            .then_some(())
            .ok_or("it is open".into())
    });
}

#[test]
fn an_agent_goes_on_after_a_pause_or_a_restart_but_not_after_an_operator_has_stopped_it() {
    let mut site = site_with_secret();
    let user = User::new();
    let end_of_session = |site: &Site| site.wait_for_job_state(&site.jobs()[0]["id"], "passed");
    {
        let mut agent = Agent::on(&site, &user, &["--idle-timeout", "2s"]);
        agent.succeeds("write", json!({"path": "work", "content": "kept"}));
        end_of_session(&site);
        let answer = agent.succeeds("read", json!({"path": "work"}));
        assert!(
            answer.starts_with("Note: the sandbox had ended") && answer.ends_with("kept"),
            "{answer}"
        );
    }

    let mut agent = Agent::on(&site, &user, &["--secret", "TOKEN"]);
    agent.succeeds(
        "run",
        json!({"command": "echo a $TOKEN >/tmp/secret; echo 'a ***' >target; ln -s target stars"}),
    );
    let edit = |path: &str| json!({"path": path, "old_text": "a ", "new_text": "b "});
    assert_mentions(&agent.fails("edit", edit("/tmp/secret")), "holds a secret");
    agent.succeeds("edit", edit("stars"));
    site.runner.stop(Signal::SIGKILL);
    site.runner.restart();
    assert_mentions(&agent.succeeds("read", json!({"path": "stars"})), "b ***");

    site.runner.delete(&format!("/v1/sessions/{}", text(&site.jobs()[0]["id"]))).ok();
    assert_mentions(&agent.fails("list", json!({})), "ended for good");
}

#[test]
fn on_a_private_runner_the_work_that_was_not_committed_is_saved_when_the_client_leaves() {
    let user = User::new();
    let remote = repository();
    let mut agent = Agent::start(&user, &["--repo", &remote.url(), "--allow-image", busybox()]);
    agent.succeeds("write", json!({"path": "work", "content": "unfinished\n"}));
    drop(agent);
    let saved =
        std::fs::read_dir(user.path(".local/state/sandstep/patches")).unwrap().next().unwrap();
    assert_mentions(&std::fs::read_to_string(saved.unwrap().path()).unwrap(), "+unfinished");
}
