//! The recipes under `images/`, built by their own script and run as steps.

use std::process::Command;
use std::sync::LazyLock;

use sandstep_testkit::TEST_LABEL;
use serde_json::json;

use crate::site::Site;
use crate::step::Step;

/// Under the tests' own prefix, so that a user's `sandstep/base` is never replaced.
fn built(recipe: &str) -> String {
    static PREFIX: LazyLock<&str> = LazyLock::new(|| {
        let prefix = "sandstep-test/recipes";
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/images/build");
        let output = Command::new(script).args(["-p", prefix, "-l", TEST_LABEL]).output();
        let output = output.expect("run the script");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        prefix
    });
    format!("{}/{recipe}:latest", *PREFIX)
}

fn example(transport: &str) -> Step {
    Step::entrypoint_of(&built(&format!("example-{transport}"))).with("inputs", json!({"n": 1}))
}

#[test]
fn base_image_and_example_steps_work() {
    let site = Site::start();
    site.passes(&Step::shell("/usr/bin/env sed -i s/hello/hi/ README.md").image(&built("base")));

    let measured = json!({"bytes": 7, "input": {"n": 1}});
    assert_eq!(site.result(&example("stdout")), measured);
    assert_eq!(site.result(&example("stdout").with("inputFile", true)), measured);
    assert_eq!(site.result(&example("sidecar").sidecar(json!({"port": 8080}))), measured);

    let output = site.run(&example("ndjson").ndjson()).ok();
    assert_eq!(output["result"], json!({"input": {"n": 1}}));
    assert_eq!(output["events"].as_array().unwrap().len(), 5);
}
