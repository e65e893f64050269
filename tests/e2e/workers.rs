//! The workers in `examples/`, run as a user would run them.

use std::process::Command;

use serde_json::{Value, json};

use crate::site::{Site, assert_mentions};
use crate::step::{BRANCH, Step};

#[test]
fn node_and_python_workers_run_steps_and_report_failures() {
    let site = Site::start();
    for (interpreter, worker) in [("node", "worker.mjs"), ("python3", "worker.py")] {
        let run = |kind: &str, step: Step| {
            let done = Command::new(interpreter)
                .arg(format!("{}/examples/{worker}", env!("CARGO_MANIFEST_DIR")))
                .arg(site.runner.socket())
                .args([kind, &step.body.to_string()])
                .output()
                .unwrap();
            let stderr = String::from_utf8_lossy(&done.stderr).into_owned();
            let answer: Value = serde_json::from_slice(&done.stdout).expect(&stderr);
            (done.status.code(), answer, stderr)
        };
        let (status, answer, stderr) =
            run("shell", Step::shell(&format!("echo é; touch {worker}")));
        assert_eq!((status, stderr.as_str()), (Some(0), "é\n"));
        assert_eq!(answer["committedSha"], site.remote.tip(BRANCH).unwrap());

        let echo = Step::container("echo $CONTAINER_STEP_INPUT").with("inputs", json!({"n": 1}));
        assert_eq!(run("container-step", echo).1["result"], json!({"n": 1}));
        assert_eq!(run("shell", Step::shell("exit 3")).0, Some(1));
        let (status, answer, _) = run("shell", Step::shell("true").with("memory", "lots"));
        assert_eq!(status, Some(1));
        assert_mentions(&answer["error"].to_string(), "INVALID_REQUEST");
    }
}
