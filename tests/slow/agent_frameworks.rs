//! The Python package's adapters, under the conformance suites of Inspect and LangChain.

use std::process::Command;

use sandstep_testkit::net::isolated;
use sandstep_testkit::{Image, python_with_client};

use crate::site::{Site, assert_mentions};

/// A directory of `testkit` with pinned requirements, and the package's extras that those satisfy.
type Versions = (&'static str, &'static str);

const CURRENT: Versions = ("agent-frameworks", "[inspect,deepagents]");
const DEEPAGENTS_0_6: Versions = ("deepagents-0.6", "[deepagents]");

fn python((name, extras): Versions) -> Command {
    let mut command = Command::new(python_with_client(name, extras));
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/clients/python"));
    command
}

/// Deep Agents needs GNU grep, and the shell of busybox would run its own.
fn image() -> String {
    let tools = Image::python().program("bash").program("grep").program("dash");
    tools.link("/bin/sh", "/usr/bin/dash").build("agent-frameworks")
}

#[track_caller]
fn report_of(command: &mut Command) -> String {
    let output = command.output().expect("run Python");
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{report}");
    report
}

/// Runs a file of `framework-tests`, whose summary must have exactly these counts.
/// The frameworks can reach nothing but the runner.
fn assert_counts(versions: Versions, file: &str, counts: &str, expected_failures: &[&str]) {
    // This needs the machine's own network.
    let mut pytest = python(versions);
    isolated(|| {
        let site = Site::start();
        let home = tempfile::tempdir().expect("make a directory");
        pytest
            .args(["-m", "pytest", "--quiet", "--tb=short", "-rx", "--asyncio-mode=auto"])
            .args(["-p", "no:warnings", &format!("framework-tests/{file}")])
            .env("XDG_DATA_HOME", home.path())
            .env("XDG_CACHE_HOME", home.path())
            .env("SANDSTEP_SOCKET", site.runner.socket())
            .env("SANDSTEP_TEST_IMAGE", image());
        let report = report_of(&mut pytest);
        assert_mentions(&report, &format!("\n{counts} in "));
        let lines = report.lines().filter_map(|line| line.strip_prefix("XFAIL "));
        let mut failed: Vec<_> =
            lines.filter_map(|line| line.split(' ').next()?.rsplit("::").next()).collect();
        failed.sort_unstable();
        assert_eq!(failed, expected_failures);
        site.runner.assert_nothing_left();
    });
}

#[test]
fn inspects_self_check_passes_but_for_the_checks_that_need_another_user() {
    let need_root = ["test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"];
    assert_counts(CURRENT, "test_inspect_conformance.py", "47 passed, 3 xfailed", &need_root);
}

#[test]
fn langchains_sandbox_tests_all_pass_with_the_deepagents_that_they_describe() {
    assert_counts(DEEPAGENTS_0_6, "test_deepagents_conformance.py", "86 passed", &[]);
}

#[test]
fn langchains_sandbox_tests_pass_but_for_those_that_the_current_deepagents_contradicts() {
    let outdated = [
        "test_glob",
        "test_glob_basic_pattern",
        "test_glob_hidden_files_explicitly",
        "test_glob_with_character_class",
        "test_glob_with_directories",
        "test_glob_with_question_mark",
        "test_write_existing_file_fails",
    ];
    assert_counts(CURRENT, "test_deepagents_conformance.py", "79 passed, 7 xfailed", &outdated);
}

#[test]
fn adapters_work_inside_their_frameworks() {
    assert_counts(CURRENT, "test_adapters.py", "11 passed", &[]);
}

#[test]
fn adapters_pass_the_type_check() {
    let cache = concat!("--cache-dir=", env!("CARGO_TARGET_TMPDIR"), "/mypy-agent-frameworks");
    report_of(python(CURRENT).args(["-m", "mypy", cache, "src", "framework-tests"]));
}
