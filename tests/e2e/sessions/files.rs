//! Reading, writing and listing a session's files.

use sandstep_testkit::Call;
use serde_json::json;

use super::fixture::Session;
use crate::delivery::fixture::sha256;
use crate::site::{Site, assert_mentions};

#[test]
fn a_file_goes_in_and_out_byte_for_byte_and_belongs_to_the_steps_user() {
    let site = Site::start();
    let session = Session::open(&site);
    let bytes: Vec<u8> = (0..=255).collect();
    assert_eq!(session.write(&site, "new/dir/a%20b%0A%C3%A9", &bytes).ok()["bytes"], 256);
    assert_eq!(session.read(&site, "/workspace/repo/new/dir/a%20b%0A%C3%A9").body, bytes);
    session.run(
        &site,
        "[ $(stat -c %u new/dir/a*) = $(id -u) ]; chmod +x README.md; ln -s README.md link",
    );

    session.write(&site, "link", b"x").ok();
    assert_eq!(session.run(&site, "[ -x README.md ]; cat README.md"), "x");
    let listed = site.runner.get(&session.route("/directory?path=.")).ok();
    let entries = listed["entries"].as_array().unwrap();
    let kinds: Vec<_> = entries.iter().map(|entry| json!([entry["name"], entry["kind"]])).collect();
    let expected = json!([
        [".git", "directory"],
        ["README.md", "file"],
        ["link", "link"],
        ["new", "directory"],
        ["src", "directory"]
    ]);
    assert_eq!(json!(kinds), expected);
}

#[test]
fn a_path_leads_only_where_a_command_could_go() {
    let site = Site::start();
    let session = Session::open(&site);
    let host_file = site.runner.policy_file().display().to_string();
    session.run(
        &site,
        &format!(
            "ln -s {host_file} out; mkfifo pipe; touch closed; chmod 0 closed; ln -s src/app.txt in"
        ),
    );
    assert_eq!(session.read(&site, "in").text(), "one\n");

    for path in ["out", &host_file, &format!("../../../../..{host_file}"), "missing"] {
        session.read(&site, path).error("FILE_NOT_FOUND");
    }
    session.read(&site, "closed").error("FILE_NOT_PERMITTED");
    session.write(&site, "/bin/new", b"").error("FILE_NOT_PERMITTED");
    session.read(&site, "src").error("IS_A_DIRECTORY");
    session.write(&site, "src", b"").error("IS_A_DIRECTORY");
    session.write(&site, "README.md/new", b"").error("NOT_A_DIRECTORY");
    for special in ["pipe", "/dev/zero", "/proc/self/status"] {
        assert_mentions(&session.read(&site, special).error("FILE_FAILED"), special);
    }
    session.write(&site, "/proc/self/mem", b"x").error("FILE_NOT_PERMITTED");
    session.read(&site, "a%00b").error("INVALID_REQUEST");
}

#[test]
fn an_upload_that_is_cut_off_or_does_not_fit_changes_nothing() {
    let site = Site::start();
    let session = Session::open(&site);
    let route = session.route("/files?path=README.md");
    let half = format!("PUT {route} HTTP/1.1\r\nHost: x\r\nContent-Length: 8\r\n\r\nhalf");
    let upload = Call::send_raw(&site.runner.socket(), half.as_bytes());
    session.wait_until(&site, "[ -s /workspace/.upload-* ]");
    drop(upload);
    session.wait_until(&site, "[ ! -e /workspace/.upload-* ]");
    assert_eq!(session.read(&site, "README.md").text(), "hello\n");

    session.write(&site, "/dev/shm/file", b"old").ok();
    assert_mentions(
        &session.write(&site, "/dev/shm/file", &vec![1; 17 << 20]).error("FILE_FAILED"),
        "No space",
    );
    assert_eq!(session.read(&site, "/dev/shm/file").text(), "old");
}

#[test]
fn a_file_of_100_mib_goes_in_and_out_with_flat_memory() {
    let site = Site::start();
    let session = Session::open_with(&site, json!({"branch": null}));
    let mut block = vec![0; 1 << 20];
    fastrand::Rng::with_seed(1).fill(&mut block);
    session.write(&site, "small", &block).ok();
    session.read(&site, "small");
    let before = site.runner.peak_memory();

    let large = block.repeat(100);
    session.write(&site, "large", &large).ok();
    assert!(session.read(&site, "large").body == large);
    assert_eq!(session.run(&site, "tail -c 1048576 large | sha256sum")[..64], sha256(&block));
    // The figure leaves out the program's resident pages, so it can fall when more of those are mapped.
    let grown = site.runner.peak_memory().saturating_sub(before);
    assert!(grown < 16 << 20, "the runner grew by {grown} bytes");
}
