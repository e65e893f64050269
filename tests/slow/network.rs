//! Each client gets through a real proxy, and trusts the registry only because of `ca_file`.

use sandstep_testkit::Postgres;
use sandstep_testkit::net::isolated;

use crate::company::{Company, DATABASE};
use crate::images::{CURL, PSQL};
use crate::page::ScriptOutput;
use crate::projects;
use crate::site::{assert_mentions, text};

const TUNNEL: &str = "CONNECT packages.example.com:443";

/// `distrust` is how the client says that it does not know a certificate's authority.
fn assert_needs_no_change(
    mut company: Company,
    recipe: fn(&Company) -> ScriptOutput,
    distrust: &str,
) {
    let proxy = company.move_behind_proxy();
    recipe(&company).passed();
    assert_eq!(proxy.asked(), [TUNNEL]);

    company.forget_authority();
    let ran = recipe(&company);
    ran.failed();
    assert_mentions(&ran.stderr, distrust);
}

#[test]
fn curl_works_behind_a_proxy_with_a_private_authority() {
    isolated(|| {
        let company = Company::start("curlimages/curl", &CURL, &[("README.md", "hello\n")]);
        company.packages.publish_wheel("double", &[]);
        assert_mentions(&company.recipe("A private CA").stderr, "double-1.0-py3-none-any.whl");
        assert_needs_no_change(company, |company| company.recipe("A private CA"), "curl: (60)");
    });
}

#[test]
fn npm_works_behind_a_proxy_with_a_private_authority() {
    isolated(|| {
        let mut company = projects::node();
        let proxy = company.move_behind_proxy();
        company.recipe("Node").passed();
        assert_eq!(proxy.asked(), [TUNNEL]);

        // `npm ci` would retry for a minute, and then lose the cause.
        let ask = company.step("npm view double --fetch-retries 0");
        company.site.passes(&ask);
        company.forget_authority();
        assert_mentions(text(&company.site.fails(&ask)["summary"]), "certificate");
    });
}

#[test]
fn pip_works_behind_a_proxy_with_a_private_authority() {
    let distrust = "CERTIFICATE_VERIFY_FAILED";
    isolated(|| {
        assert_needs_no_change(projects::python(), |company| company.recipe("Python"), distrust)
    });
}

#[test]
fn go_works_behind_a_proxy_with_a_private_authority() {
    isolated(|| {
        assert_needs_no_change(projects::go(), |company| company.recipe("Go"), "unknown authority")
    });
}

#[test]
fn cargo_works_behind_a_proxy_with_a_private_authority() {
    isolated(|| assert_needs_no_change(projects::rust(), |company| company.recipe("Rust"), "[60]"));
}

#[test]
fn migration_goes_around_the_proxy() {
    isolated(|| {
        let migration = ("migrations/1.sql", "CREATE TABLE pages AS SELECT 'Home' AS title;\n");
        let mut company = Company::start("postgres:17-alpine", &PSQL, &[migration]);
        let database = Postgres::serve(&format!("{DATABASE}:5432"));
        let proxy = company.move_behind_proxy();
        company.recipe("A database migration").passed();
        assert_eq!(database.query("SELECT title FROM pages"), "Home");
        assert_eq!(proxy.asked(), [""; 0]);
    });
}
