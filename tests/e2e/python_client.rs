//! The Python package's own tests, run on its installed wheel and against a real runner.

use std::fs;
use std::process::Command;

use sandstep_testkit::git::Authority;
use sandstep_testkit::net::{Dns, isolated};
use sandstep_testkit::{ApiServer, python_with_client};

use crate::site::Setup;
use crate::step::busybox;

const TEAM: &str = "
    caches = true
    egress = ['api.example.com']
    credentials.API_KEY = { file = 'key', hosts = ['api.example.com'] }";

#[test]
fn python_package_passes_its_tests() {
    // This needs the machine's own network.
    let python = python_with_client("python-client", "");
    isolated(|| {
        let authority = Authority::generate();
        let server = ApiServer::start("11.0.0.1", &authority);
        let dns = Dns::serve("127.0.0.1:0");
        dns.set("api.example.com", &["11.0.0.1"]);
        let setup = Setup::new().team(TEAM).tables("[network]\nca_file = 'ca.pem'");
        let site = setup.start_with(|launch| {
            launch
                .file("ca.pem", fs::read(authority.ca_file()).expect("read the authority"))
                .file("key", ApiServer::KEY)
                .arg(format!("--dns-upstream={}", dns.address()))
        });

        let output = Command::new(&python)
            .args(["-m", "pytest", "--quiet", "--tb=short", "tests"])
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/clients/python"))
            .env("SANDSTEP_SOCKET", site.runner.socket())
            .env("SANDSTEP_TEST_IMAGE", busybox())
            .output()
            .expect("run pytest");
        let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success() && !report.contains("skipped"), "{report}");

        let with_key = format!("Bearer {}", ApiServer::KEY);
        assert_eq!(server.take_header("authorization"), [with_key.as_str(); 2]);
        site.runner.assert_nothing_left();
    });
}
