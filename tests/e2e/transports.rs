//! Container steps that print their result: inputs, `stdout` and `ndjson`.

use serde_json::json;

use crate::site::{Setup, Site, assert_mentions};
use crate::step::{CONTAINER_STEP, Step};

const ECHO_INPUT: &str = "printf %s \"$CONTAINER_STEP_INPUT\"";

#[test]
fn inputs_go_in_and_the_result_comes_back() {
    let site = Site::start();
    let inputs = json!({"text": "it's \"é\" $(id)\n", "command": "exit 1", "passed": false});
    let output = site.run(&Step::container(ECHO_INPUT).with("inputs", inputs.clone())).ok();
    assert_eq!(output["result"], inputs);
    assert!(output["jobId"].is_string() && output["usage"].is_object(), "{output}");
    assert_eq!(output["egress"], json!({"reached": [], "refused": []}));
    assert!(output.get("events").is_none());

    assert_eq!(site.result(&Step::container(ECHO_INPUT)), json!({}));
}

#[test]
fn large_numbers_pass_through_unrounded() {
    let body = Step::container(ECHO_INPUT).with("inputs", json!({"n": "NUMBER"})).body.to_string();
    let number = "123456789012345678901234567890";
    let body = body.replace("\"NUMBER\"", number);
    assert_mentions(&Site::start().runner.post_raw(CONTAINER_STEP, body.as_bytes()).text(), number);
}

#[test]
fn stdout_takes_any_one_value_and_no_output_is_null() {
    let site = Site::start();
    assert_eq!(
        site.result(&Step::container("echo log >&2; printf '[\\n 1\\n]\\n\\n'")),
        json!([1])
    );
    assert_eq!(site.run(&Step::container("true")).ok().get("result"), Some(&json!(null)));
    for command in ["echo not json", "echo 1; echo 2", "echo '{\"cut\":'"] {
        site.run(&Step::container(command)).error("INVALID_RESULT");
    }
}

#[test]
fn non_zero_exit_throws_even_after_a_result() {
    let site = Site::start();
    let answer = site.run(&Step::container("echo '{}'; echo the cause >&2; exit 3"));
    assert_mentions(&answer.error("STEP_FAILED"), "the cause");
    let error = &answer.json()["error"];
    assert_eq!((&error["exitCode"], &error["retryable"]), (&json!(3), &json!(false)));
    assert_mentions(&site.artifact(&error["artifactId"]).text(), "the cause");
}

#[test]
fn result_over_the_limit_is_refused() {
    let site = Setup::new().limits("result_bytes = \"4k\"").start();
    let string_of = |length: usize| Step::container(&format!("printf '\"%{length}s\"' ''"));
    assert_eq!(site.result(&string_of(4000)), " ".repeat(4000));
    site.run(&string_of(5000)).error("RESULT_TOO_LARGE");
}

#[test]
fn ndjson_keeps_every_line_and_takes_the_last_result() {
    let lines = r#"printf '%s\n' '{"type":"result","result":1}' '' 'plain text' \
        '{"type":"result","result":2}'; printf '{"type":"progress"}'"#;
    let output = Site::start().run(&Step::container(lines).ndjson()).ok();
    assert_eq!(output["result"], 2);
    let events = json!([
        {"type": "result", "result": 1},
        {"type": "log", "log": "plain text"},
        {"type": "result", "result": 2},
        {"type": "progress"},
    ]);
    assert_eq!(output["events"], events);
}

#[test]
fn ndjson_without_a_result_takes_the_last_event_that_is_not_a_log() {
    let site = Site::start();
    let lines = r#"echo '{"n":1}'; echo '{"n":2}'; echo '{"type":"log","log":"x"}'; echo bye"#;
    assert_eq!(site.result(&Step::container(lines).ndjson()), json!({"n": 2}));
    assert_eq!(site.result(&Step::container("echo only a log").ndjson()), json!(null));
}

#[test]
fn ndjson_events_over_the_limit_are_refused() {
    let site = Setup::new().limits("ndjson_lines = 100").start();
    assert_eq!(site.result(&Step::container("seq 100").ndjson()), 100);
    site.run(&Step::container("seq 101").ndjson()).error("RESULT_TOO_LARGE");
}

#[test]
fn input_too_large_for_a_variable_needs_input_file() {
    let site = Site::start();
    let inputs = |length| json!({"text": "x".repeat(length)});
    let fits = Step::container(ECHO_INPUT).with("inputs", inputs(130_000));
    assert_eq!(site.result(&fits), inputs(130_000));

    let large = Step::container("cat $CONTAINER_STEP_INPUT_FILE").with("inputs", inputs(1 << 20));
    assert_mentions(&site.run(&large).error("INPUT_TOO_LARGE"), "inputFile");
    assert_eq!(site.result(&large.with("inputFile", true)), inputs(1 << 20));
}

#[test]
fn input_file_is_read_only() {
    let overwrite = "f=$CONTAINER_STEP_INPUT_FILE; (echo 0 >$f) 2>/dev/null; cat $f";
    let step = Step::container(overwrite).with("inputs", json!({"n": 1})).with("inputFile", true);
    assert_eq!(Site::start().result(&step), json!({"n": 1}));
}

#[test]
fn workspace_is_empty_unless_a_checkout_is_asked_for_and_nothing_is_kept() {
    let site = Site::start();
    assert_eq!(site.printed(&Step::container("ls -A /workspace")), "");

    let tip = site.remote.commit("topic", &[("README.md", "on topic\n")]);
    let step = Step::container("pwd; cat repo/README.md; echo changed >repo/README.md");
    assert_eq!(site.printed(&step.with("checkout", "topic")), "/workspace\non topic");
    assert_eq!(site.remote.tip("topic"), Some(tip));
}
