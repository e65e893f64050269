//! With a signing key, git accepts the commit, and its statement says how it was made.

use std::fs;
use std::process::Command;

use sandstep_testkit::git::git_command;
use sandstep_testkit::net::isolated;
use sandstep_testkit::{HOLD, stdout_of};
use serde_json::{Value, json};

use super::fixture::{Key, lands, new_commits, push, sha256, stored};
use crate::egress::interception::fixture::{self, Api};
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{BRANCH, SHELL, Step};

fn git_accepts(site: &Site, key: &Key) -> bool {
    let signers = format!("gpg.ssh.allowedSignersFile={}", key.allowed_signers());
    let mut git = git_command(&site.remote.path());
    git.args(["-c", &signers, "verify-commit", BRANCH]).output().expect("run git").status.success()
}

/// The statement of the commit that `output` names, once its digest is found in that commit.
#[track_caller]
fn statement(site: &Site, output: &Value) -> Value {
    let envelope = site.artifact(&output["provenanceArtifactId"]).json();
    let file = tempfile::NamedTempFile::new().expect("make a file");
    fs::write(&file, text(&envelope["payload"])).expect("write it");
    let payload = stdout_of(Command::new("base64").arg("-d").arg(file.path()));
    let message =
        site.remote.git(&["log", "-1", "--format=%(trailers)", text(&output["committedSha"])]);
    assert_mentions(
        &message,
        &format!("Sandstep-Provenance: sha256:{}", sha256(payload.as_bytes())),
    );
    serde_json::from_str(&payload).expect("a statement")
}

#[test]
fn git_accepts_the_signature_and_the_statement_matches_the_record_and_the_audit_log() {
    let key = Key::new();
    let site = Setup::new().connection(&key.setting()).start();
    let output = site.passes(&Step::shell("echo >new"));
    assert!(git_accepts(&site, &key) && !git_accepts(&site, &Key::new()));
    site.remote.git(&["fsck", "--strict"]);

    let statement = statement(&site, &output);
    let job = site.job(&output["jobId"]);
    let tree = site.remote.git(&["rev-parse", &format!("{BRANCH}^{{tree}}")]);
    assert_eq!(statement["subject"][0]["digest"]["gitTree"], tree);
    let definition = &statement["predicate"]["buildDefinition"];
    assert_eq!(definition["externalParameters"]["command"], "echo >new");
    let dependencies = json!([
        {"name": "image", "digest": {"sha256": text(&job["imageId"])["sha256:".len()..]}},
        {"name": "base", "digest": {"gitCommit": job["baseSha"]}},
        {"name": "parent", "digest": {"gitCommit": job["baseSha"]}},
    ]);
    assert_eq!(definition["resolvedDependencies"], dependencies);
    let started = site.audit().into_iter().find(|entry| entry["event"] == "started").unwrap();
    let internal = &definition["internalParameters"];
    assert_eq!(internal["auditEntry"], json!({"seq": started["seq"], "hash": started["hash"]}));
    assert_eq!(
        (&internal["policySha256"], &internal["caller"]),
        (&job["policyHash"], &job["caller"])
    );
}

#[test]
fn a_rebased_commit_has_only_the_statement_of_the_attempt_that_landed() {
    let key = Key::new();
    let site = Setup::new().connection(&key.setting()).start();
    site.remote.commit(BRANCH, &[("first", "")]);
    let call = site.submit(&Step::shell(&format!("echo >new; {HOLD}")));
    let held = site.runner.held();
    let theirs = site.remote.commit(BRANCH, &[("theirs", "")]);
    held.release();

    let output = call.answer().ok();
    assert!(output["rebased"] == true && git_accepts(&site, &key), "{output}");
    let dependencies =
        &statement(&site, &output)["predicate"]["buildDefinition"]["resolvedDependencies"];
    assert_eq!(dependencies[1]["digest"]["gitCommit"], output["baseSha"]);
    assert_eq!(dependencies[2]["digest"]["gitCommit"], theirs);
}

#[test]
fn a_later_push_attests_its_patch_and_its_approver() {
    let key = Key::new();
    let site = Setup::new().connection(&key.setting()).start();
    let step = stored(&site, "echo >new");
    push(&site, &step, json!({"approver": "a\nSandstep-Job: b"})).error("INVALID_REQUEST");
    let output = push(&site, &step, json!({"approver": "reviewer"})).ok();
    assert!(git_accepts(&site, &key));

    let predicate = &statement(&site, &output)["predicate"];
    assert_eq!(predicate["runDetails"]["metadata"]["invocationId"], step["jobId"]);
    let pushed = &predicate["buildDefinition"]["internalParameters"]["push"];
    assert_eq!(
        (&pushed["approver"], &pushed["patchSha256"]),
        (&json!("reviewer"), &step["patchSha256"])
    );
    assert_eq!(lands(&site, &step)["provenanceArtifactId"], output["provenanceArtifactId"]);
}

#[test]
fn the_commit_of_a_failed_command_says_so() {
    let key = Key::new();
    let site = Setup::new().connection(&key.setting()).start();
    let exit = || site.remote.git(&["log", "-1", "--format=%(trailers:key=Sandstep-Exit)", BRANCH]);
    lands(&site, &site.fails(&Step::shell("echo >one; exit 3")));
    assert_eq!(exit().trim(), "Sandstep-Exit: 3");
    site.passes(&Step::shell("echo >two"));
    assert_eq!(exit().trim(), "");
}

#[test]
fn the_statement_names_the_hosts_that_were_reached_and_only_the_credentials_that_were_used() {
    isolated(|| {
        let key = Key::new();
        let mut api = Api::with_credentials();
        api.world
            .site
            .reload("[connections.site]", &format!("[connections.site]\n{}", key.setting()));
        let step = Step { route: SHELL, ..fixture::step("ask $API/v1/send >answer") };
        let output = api.world.site.passes(&step.with("branch", BRANCH));

        let definition = &statement(&api.world.site, &output)["predicate"]["buildDefinition"];
        assert_eq!(
            definition["internalParameters"]["hostsReached"],
            json!(["api.example.com:443"])
        );
        assert_eq!(definition["internalParameters"]["credentialsUsed"], json!(["API_KEY"]));
        assert!(!definition.to_string().contains(fixture::KEY));
    });
}

#[test]
fn nothing_is_pushed_unsigned_when_the_key_is_unusable() {
    let key = Key::new();
    let site = Setup::new().connection(&key.setting()).start();
    let good = fs::read(key.file()).unwrap();
    let call = site.submit(&Step::shell(&format!("echo >new; {HOLD}")));
    let held = site.runner.held();
    fs::write(key.file(), "not a key at all").unwrap();
    held.release();
    let failed = call.answer().ok();
    assert_mentions(text(&failed["summary"]), "signing_key_file");

    let refusal = site.run(&Step::shell("echo >new")).error("SECRET_UNAVAILABLE");
    assert!(refusal.contains("ssh-keygen") && !refusal.contains("not a key at all"), "{refusal}");
    assert_eq!(new_commits(&site), 0);

    fs::write(key.file(), good).unwrap();
    lands(&site, &failed);
    assert!(git_accepts(&site, &key));
}
