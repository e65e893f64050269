//! With a cache, each toolchain's second run downloads no package.

use sandstep_testkit::net::isolated;

use crate::company::Company;
use crate::site::assert_mentions;
use crate::{page, projects};

fn with_cache(recipe: &str, name: &str) -> String {
    recipe.replacen("--network egress", &format!("--network egress --cache {name}"), 1)
}

/// Gives what the second run printed.
#[track_caller]
fn assert_downloads_once(company: &Company, script: &str) -> String {
    let first = company.run(script).passed();
    assert_eq!(first["cache"]["saved"], true, "{first}");
    assert_mentions(&company.packages.take_downloads().concat(), "/double/");

    let second = company.run(script);
    assert_eq!(second.passed()["cache"]["restoredFrom"]["jobId"], first["jobId"]);
    assert_eq!(company.packages.take_downloads(), [""; 0]);
    second.stderr
}

#[test]
fn second_npm_ci_downloads_nothing_until_the_cache_is_cleared() {
    isolated(|| {
        let company = projects::node();
        let printed = assert_downloads_once(&company, page::block("Caching dependencies"));
        assert_mentions(&printed, "pass 1");

        assert_mentions(&company.recipe("Starting a cache afresh").stderr, "copies removed: 1");
        company.recipe("Caching dependencies").passed();
        assert_mentions(&company.packages.take_downloads().concat(), "/double/");
    });
}

#[test]
fn second_pip_install_downloads_nothing_and_only_a_virtual_environment_forgets_a_package() {
    isolated(|| {
        let company = projects::python();
        let plain = with_cache(page::block("Python"), "pip");
        let fresh = with_cache(page::block("Python in a virtual environment"), "venv");
        assert_mentions(&assert_downloads_once(&company, &plain), "already satisfied: double");
        assert_mentions(&assert_downloads_once(&company, &fresh), "Using cached");

        company.site.remote.commit("main", &[("requirements.txt", "pytest\n")]);
        company.run(&plain).passed();
        assert_mentions(&company.run(&fresh).stderr, "No module named 'double'");
    });
}

#[test]
fn second_go_test_downloads_nothing() {
    isolated(|| {
        let printed = assert_downloads_once(&projects::go(), &with_cache(page::block("Go"), "go"));
        assert_mentions(&printed, "ok  \texample.com/site");
    });
}

#[test]
fn second_cargo_test_downloads_nothing() {
    isolated(|| {
        let recipe = with_cache(page::block("Rust"), "cargo");
        assert_mentions(&assert_downloads_once(&projects::rust(), &recipe), "test answer ... ok");
    });
}
