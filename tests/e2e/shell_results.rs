//! `$SANDSTEP_OUTPUT`: the file in which a shell step hands on a result.

use std::fs;
use std::process::Command;

use sandstep_testkit::Signal;
use sandstep_testkit::git::GitDaemon;
use serde_json::{Value, json};

use crate::push_gate::PushGate;
use crate::site::{Setup, Site, assert_mentions, repository, text};
use crate::step::{BRANCH, Step};

/// Changes a file, and has a result that no second run of it would have.
const RANDOM: &str =
    r#"echo x >>log; echo "\"$(cat /proc/sys/kernel/random/uuid)\"" >$SANDSTEP_OUTPUT"#;

/// A step that writes `content` as its result, and then runs `more`.
fn writing(content: &str, more: &str) -> Step {
    let command = format!("printf %s \"$CONTENT\" >$SANDSTEP_OUTPUT; {more}");
    Step::shell(&command).with("env", json!({"CONTENT": content}))
}

#[test]
fn result_is_in_the_answer_and_the_record_and_not_in_the_commit() {
    let site = Site::start();
    let saved = "\u{feff}{\r\n  \"id\": 9007199254740993,\r\n  \"note\": \"é\"\r\n}\r\n";
    let step = writing(saved, "touch new");
    let output = site.submit_with_key("key", &step).answer().ok();
    assert_eq!(output["result"], json!({"id": 9_007_199_254_740_993_u64, "note": "é"}));
    assert_eq!(site.remote.files(BRANCH), ["README.md", "new", "src/app.txt"]);
    assert_eq!(site.job(&output["jobId"])["result"], output);
    assert_eq!(site.submit_with_key("key", &step).answer().ok(), output);

    assert_eq!(site.passes(&writing("null", "")).get("result"), Some(&Value::Null));
    for silent in [Step::shell("true"), writing("", ""), writing(" \n", "")] {
        assert_eq!(site.passes(&silent).get("result"), None);
    }
    let large = r#"printf '"%0300000d"' 0 >$SANDSTEP_OUTPUT; touch large"#;
    let output = site.submit_with_key("large", &Step::shell(large)).answer().ok();
    assert_eq!(output["result"], "0".repeat(300_000));
    site.runner.assert_nothing_left();
}

#[test]
fn failed_command_has_its_result_and_keeps_its_own_summary() {
    let site = Site::start();
    let output = site.fails(&writing(r#"{"failed": 2}"#, "exit 3"));
    assert_eq!(output["result"], json!({"failed": 2}));

    let output = site.fails(&writing("{", "touch half; echo broke >&2; exit 3"));
    assert_mentions(text(&output["summary"]), "shell step failed (exit 3): broke");
    assert_mentions(text(&output["resultError"]), "does not hold one JSON value");
    assert_eq!(output["persisted"], true);

    // What a killed command has written so far may well be JSON.
    assert_eq!(site.fails(&writing("12", "kill -9 $$")).get("result"), None);
}

#[test]
fn hostile_file_fails_the_step_and_its_changes_wait_as_a_patch() {
    let site = Setup::new().limits("result_bytes = \"1k\"").start();
    let on_host = site.runner.policy_file().with_file_name("on-host.json");
    fs::write(&on_host, "1").unwrap();
    let not_regular = "is a link, a directory or a special file";
    let deep = format!("echo '{}{}' >", "[".repeat(101), "]".repeat(101));
    let mut output = Value::Null;
    for (make, cause) in [
        (format!("ln -s {}", on_host.display()), not_regular),
        ("mkfifo".into(), not_regular),
        ("mkdir".into(), not_regular),
        ("printf %01025d 0 >".into(), "is over the limit of 1k (limits.result_bytes)"),
        (deep, "nested more than 100 deep"),
        ("echo version=1 >".into(), "expected value at line 1 column 1"),
        ("echo 1 2 >".into(), "trailing characters"),
        (r#"printf '"\351"' >"#.into(), "in UTF-8"),
    ] {
        output = site.fails(&Step::shell(&format!("touch new; {make} $SANDSTEP_OUTPUT")));
        assert_mentions(text(&output["resultError"]), cause);
        assert_mentions(text(&output["summary"]), cause);
        assert_mentions(text(&output["summary"]), "the changes are stored as a patch");
        assert_eq!(output["persisted"], false, "{make}");
        assert_eq!(output.get("result"), None, "{make}");
        assert_eq!(site.remote.tip(BRANCH), None, "{make}");
    }

    let route = format!("/v1/jobs/{}/push", text(&output["jobId"]));
    let body = json!({"patchSha256": output["patchSha256"]}).to_string();
    let headers = [("Content-Type", "application/json")];
    let pushed = site.runner.request("POST", &route, &headers, body.as_bytes()).answer().ok();
    assert_eq!(pushed["filesChanged"], json!(["new"]));

    let at_the_limit = r#"printf '"%01022d"' 0 >$SANDSTEP_OUTPUT; chmod 0 $SANDSTEP_OUTPUT"#;
    assert_eq!(site.passes(&Step::shell(at_the_limit))["result"], "0".repeat(1022));
    site.runner.assert_nothing_left();
}

#[test]
fn secret_is_masked_in_the_result_and_in_its_stored_copy() {
    let secret = "tok-Zr4mW2kP8vN5";
    let setup = Setup::new().team("secrets = { TOKEN = { file = \"token\" } }");
    let site = setup.start_with(|launch| launch.file("token", secret));
    let command = r#"touch new; echo "{\"is\": \"a $TOKEN\"}" >$SANDSTEP_OUTPUT"#;
    let step = Step::shell(command).with("secrets", json!(["TOKEN"]));
    assert_eq!(site.submit_with_key("key", &step).answer().ok()["result"], json!({"is": "a ***"}));

    site.runner.assert_nothing_left();
    let is_stored = |part| {
        let mut grep = Command::new("grep");
        grep.args(["-rqF", part]).arg(site.runner.state_dir()).status().unwrap().success()
    };
    assert!(is_stored("a ***") && !is_stored(secret));
}

#[test]
fn retry_that_finds_the_commit_has_its_result_or_says_that_it_has_not() {
    let remote = repository();
    let server = GitDaemon::serve(&remote);
    let mut site = Setup::on(remote).url(server.url()).start();
    let step = Step::shell(RANDOM);

    // The commit lands, and the runner dies before it has heard so.
    let gate = PushGate::silent(&site.remote, "post-receive");
    let _call = site.submit_with_key("key", &step);
    gate.wait_until_reached();
    site.runner.stop(Signal::SIGKILL);
    gate.open(&site.remote);
    site.runner.restart();
    let retry = site.submit_with_key("key", &step).answer().ok();
    assert_eq!(retry["passed"], true, "{retry}");
    assert_eq!(text(&retry["result"]).len(), 36);
    let later = site.passes(&step.clone().with("commitKey", "key"));
    assert_eq!(later["result"], retry["result"]);
    assert_eq!(site.remote.read(BRANCH, "log"), "x\n");

    let other_runner = Setup::new().url(server.url()).start();
    let elsewhere = other_runner.submit_with_key("key", &step).answer().ok();
    assert_eq!(elsewhere["passed"], false);
    assert_eq!(elsewhere["committedSha"], retry["committedSha"]);
    assert_mentions(text(&elsewhere["resultError"]), "does not have that try's result");
}

#[test]
fn commit_that_names_the_job_of_another_key_does_not_get_its_result() {
    let site = Site::start();
    let run = |key| site.passes(&Step::shell(RANDOM).with("commitKey", key));
    let first = run("first");
    let second = run("second");
    let message = site.remote.git(&["log", "-1", "--format=%B", BRANCH]);
    let message = message.replace(text(&second["jobId"]), text(&first["jobId"]));
    let tree = format!("{BRANCH}^{{tree}}");
    let reworded = site.remote.git(&["commit-tree", &tree, "-p", BRANCH, "-m", &message]);
    site.remote.git(&["update-ref", &format!("refs/heads/{BRANCH}"), &reworded]);

    let retry = site.fails(&Step::shell(RANDOM).with("commitKey", "second"));
    assert_eq!(retry.get("result"), None);
    assert_eq!(run("first")["result"], first["result"]);
}
