//! The client in `clients/typescript`. Its tests are compiled in a project that has the package in
//! `node_modules`, as a user has it, and Node runs them against a real runner.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sandstep_testkit::net::isolated;
use serde_json::json;
use tempfile::TempDir;

use crate::egress::interception::fixture::{Api, CREDENTIALS};
use crate::step::busybox;

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// A client that fails to hang up leaves its test waiting, so the whole run has a limit.
const GIVE_UP_AFTER: &str = "5m";

fn script(name: &str) -> Command {
    Command::new(format!("{REPOSITORY}/clients/typescript/scripts/{name}"))
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().expect("start the program");
    let report = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&report));
}

fn compiled_tests(project: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(project.join("test/built")).expect("list the compiled tests");
    let files = entries.map(|entry| entry.expect("an entry").path());
    files.filter(|file| file.to_string_lossy().ends_with(".test.js")).collect()
}

#[test]
fn the_installed_package_passes_its_tests() {
    // This may have to download Node's types, which it cannot do in the isolated network.
    succeed(&mut script("node-types"));
    isolated(|| {
        let project = TempDir::new().expect("make a directory");
        succeed(script("build-consumer").arg(project.path()));
        let api = Api::start(&format!("caches = true\n{CREDENTIALS}"));
        succeed(
            Command::new("timeout")
                .args([GIVE_UP_AFTER, "node", "--test"])
                .args(compiled_tests(project.path()))
                .current_dir(&project)
                .env("TEST_SOCKET", api.world.site.runner.socket())
                .env("TEST_IMAGE", busybox())
                .env("TEST_REPOSITORY", REPOSITORY),
        );

        let requests = api.server.take_requests();
        let streamed = requests.iter().find(|request| request["method"] == "DELETE");
        let streamed = streamed.expect("the request that forward.test.ts streams");
        assert_eq!(
            json!([streamed["url"], streamed["body"]]),
            json!(["/echo?q=%C3%A9%20%E2%82%AC%41", "in pieces"])
        );
    });
}
