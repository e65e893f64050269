//! Each toolchain's recipe passes on a sound project, and fails once the project is broken.

use sandstep_testkit::net::isolated;
use serde_json::json;

use crate::company::Company;
use crate::page::ScriptOutput;
use crate::projects::{self, FORMATTED, UNFORMATTED};
use crate::site::assert_mentions;

fn break_project(company: &Company, branch: &str, file: &str) {
    let remote = &company.site.remote;
    remote.commit(branch, &[(file, &remote.read("main", file).replace("(21)", "(20)"))]);
}

/// It installed `double` from the registry, ran the tests, and left nothing in the repository.
#[track_caller]
fn assert_clean_pass(company: &Company, ran: &ScriptOutput, report: &str) {
    assert_eq!(ran.passed()["filesChanged"], json!([]));
    assert_mentions(&ran.stderr, report);
    assert_mentions(&company.packages.take_downloads().concat(), "/double/");
}

#[track_caller]
fn assert_tests_failed(ran: &ScriptOutput, report: &str) {
    ran.failed();
    assert_mentions(&ran.stderr, report);
}

#[test]
fn npm_installs_and_tests_and_the_formatters_changes_are_pushed() {
    isolated(|| {
        let company = projects::node();
        let remote = &company.site.remote;
        let ran = company.recipe("Node");
        assert_eq!(ran.passed()["filesChanged"], json!(["app.js"]));
        assert_mentions(&ran.stderr, "pass 1");
        assert_eq!(remote.read("auto/format", "app.js"), FORMATTED);
        assert_eq!(remote.read("main", "app.js"), UNFORMATTED);

        break_project(&company, "auto/format", "app.js");
        let tip = remote.tip("auto/format");
        assert_tests_failed(&company.recipe("Node"), "fail 1");
        assert_eq!(remote.tip("auto/format"), tip);
    });
}

#[test]
fn npm_installs_a_global_tool_under_a_prefix_and_is_told_why_not_elsewhere() {
    isolated(|| {
        let company = projects::node();
        let ran = company.recipe("A tool that the image lacks");
        assert_eq!(ran.passed()["filesChanged"], json!([]));
        assert_mentions(&ran.stderr, "\nv");
        let refused = company.site.fails(&company.step("npm install --global double"));
        assert_mentions(&refused["summary"].to_string(), "the image's files cannot be changed");
    });
}

#[test]
fn pip_installs_and_pytest_runs_with_or_without_a_virtual_environment() {
    isolated(|| {
        let company = projects::python();
        assert_clean_pass(&company, &company.recipe("Python"), "1 passed");
        assert_clean_pass(&company, &company.recipe("Python in a virtual environment"), "1 passed");
        break_project(&company, "main", "app.py");
        assert_tests_failed(&company.recipe("Python"), "assert 40 == 42");
    });
}

#[test]
fn go_tests_and_installs_though_the_images_gopath_is_read_only() {
    isolated(|| {
        let company = projects::go();
        assert_clean_pass(&company, &company.recipe("Go"), "ok  \texample.com/site");
        let install = company.step("go install example.com/double/tool@latest && tool");
        assert_mentions(&company.site.printed(&install), "the tool ran");

        let unmoved = company.step("go test ./...").with("env", json!({"GOPATH": "/go"}));
        let summary = company.site.fails(&unmoved)["summary"].to_string();
        assert_mentions(&summary, "the image's files cannot be changed");

        break_project(&company, "main", "app.go");
        assert_tests_failed(&company.recipe("Go"), "--- FAIL: TestAnswer");
    });
}

#[test]
fn cargo_tests_and_installs_though_the_images_cargo_home_is_read_only() {
    isolated(|| {
        let company = projects::rust();
        assert_clean_pass(&company, &company.recipe("Rust"), "test answer ... ok");
        let install = company.step("cargo install --registry company double && tool");
        assert_mentions(&company.site.printed(&install), "the tool ran");
        break_project(&company, "main", "src/lib.rs");
        assert_tests_failed(&company.recipe("Rust"), "test answer ... FAILED");
    });
}
