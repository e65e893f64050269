//! A step that fails at a limit is told which, and the remedy that it is told works.

use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::Step;

const USE_MEMORY: &str = "dd if=/dev/zero of=/dev/null bs=40M count=1";

fn summary(site: &Site, step: &Step) -> String {
    text(&site.fails(step)["summary"]).to_owned()
}

fn fill(directory: &str, megabytes: u32) -> String {
    format!("dd if=/dev/zero of={directory}/large bs=1M count={megabytes} status=none")
}

#[test]
fn memory_limit_names_the_setting_that_can_be_raised() {
    let mut site = Setup::new().team("max_memory = '32m'").start();
    let step = Step::shell(USE_MEMORY).with("memory", "32m");
    assert_mentions(&summary(&site, &step), "limit of 32m (raise the team's max_memory");
    site.reload("32m", "128m");
    assert_mentions(&summary(&site, &step), "32m (raise \"memory\", which may be up to 128m)");
    site.passes(&step.with("memory", "128m"));
}

#[test]
fn process_limit_names_its_setting() {
    let mut site = Setup::new().limits("pids = 16").start();
    let step = Step::shell("for n in $(seq 20); do sleep 600 & done");
    let told = summary(&site, &step);
    assert_mentions(&told, "limit of 16 processes and threads");
    assert_mentions(&told, "limits.pids");
    site.reload("pids = 16", "pids = 32");
    site.passes(&step);
}

#[test]
fn full_tmp_is_named_even_if_the_step_is_silent_or_tidies_up() {
    let site = Site::start();
    let told = |command: String| summary(&site, &Step::shell(&command));
    let silent = told(fill("/tmp", 65) + " 2>/dev/null");
    assert_mentions(&silent, "/tmp is full at its limit of 64m (write under $TMPDIR");
    let shared = told(fill("/dev/shm", 17) + " 2>/dev/null");
    assert_mentions(&shared, "/dev/shm is full at its limit of 16m");
    // As test runners do, it reports on stdout, which the summary does not quote here.
    let tidy = told(fill("/tmp", 65) + " 2>&1; rm /tmp/large; echo failed >&2; exit 1");
    assert_mentions(&tidy, "lack of space: /tmp holds 64m");
    site.passes(&Step::shell(&fill("$TMPDIR", 65)));

    let step = Step::container(&fill("$TMPDIR", 65));
    assert_mentions(&site.run(&step).error("STEP_FAILED"), "set HOME and TMPDIR");
    site.result(&step.with("env", serde_json::json!({"TMPDIR": "/workspace"})));
}

#[test]
fn read_only_root_and_missing_network_are_named_and_other_failures_get_no_advice() {
    let site = Site::start();
    let told = summary(&site, &Step::shell("mkdir /bin/tool"));
    assert_mentions(&told, "the image's files cannot be changed (point the tool at $HOME");
    site.passes(&Step::shell("mkdir $HOME/tool"));

    let as_node = |path: &str| {
        let words = format!("ENOENT: no such file or directory, mkdir '{path}'");
        summary(&site, &Step::shell(&format!("echo \"{words}\"; exit 1")))
    };
    assert_mentions(&as_node("/usr/local/lib/tool"), "the image's files cannot be changed");
    assert!(!as_node("/workspace/repo/a/b").contains("the image's"));

    let told = summary(&site, &Step::shell("wget -q http://packages.example.com/"));
    assert_mentions(&told, "the step has no network (set \"network\" to \"egress\"");

    let plain = Step::shell("touch /tmp/small; echo 2 tests failed >&2; exit 1");
    assert_eq!(summary(&site, &plain), "shell step failed (exit 1): 2 tests failed");
}
