//! `sandstep container`: each flag reaches the step.

use std::fs::File;

use sandstep_testkit::Image;
use sandstep_testkit::Limit;
use serde_json::json;

use super::user::{Run, User};
use crate::site::{Site, assert_mentions};
use crate::step::busybox;

const ECHO_INPUT: &str = r#"printf %s "$CONTAINER_STEP_INPUT""#;

#[test]
fn container_needs_no_repository() {
    let user = User::new();
    let input = r#"{"n": 123456789012345678901234567890}"#;
    let printed =
        user.on_private_runner("container", &["--input", input, "--", ECHO_INPUT]).exits(0);
    assert_mentions(&printed.stdout, r#""result":{"n":123456789012345678901234567890}"#);
    user.assert_no_temporary_files();
}

#[test]
fn private_runner_allows_only_the_images_that_were_named() {
    let user = User::new();
    let refused = user.sandstep(&["container", "--image", busybox(), "--", "echo 1"]).exits(1);
    assert_eq!(refused.json()["error"]["code"], "IMAGE_NOT_ALLOWED");
    assert_mentions(&refused.stderr, &format!("--allow-image {}", busybox()));
    assert_eq!(user.on_private_runner("container", &["--", "echo 1"]).exits(0).json()["result"], 1);
}

#[test]
fn input_comes_from_a_file_or_stdin_however_it_was_saved() {
    let user = User::new();
    let site = Site::start();
    user.write("in.json", "\u{feff}{\r\n  \"text\": \"é\"\r\n}\r\n");
    for source in ["@in.json", "@-"] {
        let mut command =
            user.on_standing_runner(&site, "container", &["--input", source, "--", ECHO_INPUT]);
        let output = command.stdin(File::open(user.path("in.json")).unwrap()).exits(0).json();
        assert_eq!(output["result"], json!({"text": "é"}));
    }
}

#[test]
fn large_input_needs_the_file_flag() {
    let user = User::new();
    let site = Site::start();
    let input = json!({"text": "x".repeat(200_000)});
    user.write("in.json", input.to_string());
    let step = || user.on_standing_runner(&site, "container", &["--quiet", "--input", "@in.json"]);
    let cat = ["--", "cat $CONTAINER_STEP_INPUT_FILE"];
    assert_eq!(step().args(cat).exits(2).json()["error"]["code"], "INPUT_TOO_LARGE");
    let printed = step().arg("--input-file").args(cat).exits(0);
    assert_eq!((&printed.json()["result"], printed.stderr.as_str()), (&input, ""));
}

#[test]
fn variables_labels_and_checkout_reach_the_step() {
    let user = User::new();
    let site = Site::start();
    let flags = ["-e", "A=b=c", "--env", "MINE", "--label", "ticket=7", "--checkout", "main", "--"];
    let script = r#"echo "\"$A $MINE $(cat repo/README.md)$OTHER\"""#;
    let mut command = user.on_standing_runner(&site, "container", &flags);
    let output = command.arg(script).envs([("MINE", "mine"), ("OTHER", "!")]).exits(0).json();
    assert_eq!(output["result"], "b=c mine hello");
    assert_eq!(site.job(&output["jobId"])["labels"], json!({"ticket": "7"}));
}

#[test]
fn limits_reach_the_container() {
    let user = User::new();
    let site = Site::start();
    let script = format!("echo started >&2; {}; echo 1", sandstep_testkit::HOLD);
    let flags = ["--memory", "64M", "--cpus", "0.5", "--", &script];
    let running =
        user.on_standing_runner(&site, "container", &flags).in_background_until_line("started");
    let held = site.runner.held();
    assert_eq!(held.container.limit(Limit::MemoryBytes), 64 << 20);
    assert_eq!(held.container.limit(Limit::CpuQuota), 50_000);
    held.release();
    running.exits(0);
}

#[test]
fn ndjson_and_sidecar_transports_return_their_results() {
    let user = User::new();
    let site = Site::start();
    let events = r#"echo working; echo '{"type":"result","result":5}'"#;
    let mut ndjson =
        user.on_standing_runner(&site, "container", &["--transport", "ndjson", "--", events]);
    assert_eq!(ndjson.exits(0).json()["result"], 5);

    let echo = "#!/bin/sh\nprintf 'Content-Type: application/json\\r\\n\\r\\n'\n\
                head -c $CONTENT_LENGTH";
    let image = Image::busybox().script("/srv/cgi-bin/echo", echo).file("/srv/up", "");
    let image = image.entrypoint(&["httpd", "-f", "-p", "8080", "-h", "/srv"]).build("cli-sidecar");
    let mut sidecar =
        user.with_socket(&site, "container", &["--connection", "site", "--image", &image]);
    sidecar.args(["--sidecar-port", "8080", "--request-path", "/cgi-bin/echo"]);
    sidecar.args(["--readiness-path", "/up", "--ready-timeout", "2m", "--input", r#"{"n":1}"#]);
    assert_eq!(sidecar.exits(0).json()["result"], json!({"n": 1}));
}

#[test]
fn failed_container_step_prints_the_error_as_json() {
    let user = User::new();
    let site = Site::start();
    let output = user.on_standing_runner(&site, "container", &["--", "exit 3"]).exits(1).json();
    assert_eq!(output["error"]["code"], "STEP_FAILED");
    assert_eq!(output["error"]["exitCode"], 3);
}
