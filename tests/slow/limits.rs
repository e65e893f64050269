//! Real toolchains fail at a limit in their own words. The summary still names it.

use serde_json::json;

use crate::images::{GO, NODE, PYTHON, RUST};
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::Step;

#[track_caller]
fn assert_summary_mentions(site: &Site, step: &Step, part: &str) {
    assert_mentions(text(&site.fails(step)["summary"]), part);
}

#[test]
fn node_and_rustc_are_told_of_the_memory_limit() {
    let site = Site::start();
    let heap = "node -e 'a = []; for (n = 0; n < 400; n++) a.push(new Array(1e5).fill(n))'";
    let compile = "cd $TMPDIR; echo 'static A: [u8; 200 << 20] = [1; 200 << 20];
                   fn main() { std::hint::black_box(&A); }' | rustc --emit metadata -";
    for (image, command, memory) in
        [(&NODE, heap, "128m"), (&NODE, heap, "512m"), (&RUST, compile, "128m")]
    {
        let step = Step::shell(command).image(image);
        assert_summary_mentions(&site, &step.clone().with("memory", memory), "raise \"memory\"");
        site.passes(&step.with("memory", "2g"));
    }
}

#[test]
fn python_is_told_of_the_process_limit_though_it_starts_only_threads() {
    let mut site = Setup::new().limits("pids = 16").start();
    let threads = "python -c 'import threading, time
for _ in range(20): threading.Thread(target=time.sleep, args=[600], daemon=True).start()'";
    let step = Step::shell(threads).image(&PYTHON);
    assert_summary_mentions(&site, &step, "limits.pids");
    site.reload("pids = 16", "pids = 32");
    site.passes(&step);
}

#[test]
fn go_in_a_container_step_is_told_that_tmp_is_small() {
    let site = Site::start();
    let build = r#"head -c 40000000 /dev/zero >asset
        printf 'package main\nimport _ "embed"\n//go:embed asset\nvar a string\n' >main.go
        echo 'func main() { println(a) }' >>main.go; go build main.go"#;
    let step = Step::container(build).image(&GO).with("memory", "1g");
    assert_mentions(&site.run(&step).error("STEP_FAILED"), "set HOME and TMPDIR");
    site.result(&step.with("env", json!({"HOME": "/workspace", "TMPDIR": "/workspace"})));
}

#[test]
fn each_client_is_told_that_the_step_has_no_network() {
    let site = Site::start();
    let cargo =
        "CARGO_NET_RETRY=0 cargo install --index sparse+https://packages.example.com/ double";
    for (image, command) in [
        (&NODE, "npm install --fetch-retries 0 --registry https://packages.example.com double"),
        (&PYTHON, "pip install --retries 1 --index-url https://packages.example.com double"),
        (&GO, "GOPROXY=https://packages.example.com go install example.com/double@latest"),
        (&RUST, cargo),
    ] {
        assert_summary_mentions(
            &site,
            &Step::shell(command).image(image),
            "the step has no network",
        );
    }
}
