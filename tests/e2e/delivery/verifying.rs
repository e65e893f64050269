//! `sandstep verify`, which has only a repository and the allowed signers.

use std::fs;
use std::process::Command;

use sandstep_testkit::git::git;
use serde_json::{Value, json};

use super::fixture::Key;
use crate::cli::user::{Run, User};
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{BRANCH, Step};

/// A branch with two signed commits, whose statements are in the user's files `1` and `2`.
struct Signed {
    key: Key,
    site: Site,
    user: User,
}

impl Signed {
    fn new() -> Self {
        let key = Key::new();
        let site = Setup::new().connection(&key.setting()).start();
        let user = User::new();
        for name in ["1", "2"] {
            let output = site.passes(&Step::shell(&format!("echo >{name} # \x1b[2J")));
            user.write(name, site.artifact(&output["provenanceArtifactId"]).body);
        }
        Self { key, site, user }
    }

    fn verify(&self, revision: &str, more: &[&str]) -> Command {
        let repo = self.site.remote.url();
        let signers = self.key.allowed_signers();
        let args = ["verify", revision, "--repo", &repo, "--allowed-signers", &signers];
        self.user.sandstep(&[&args, more].concat())
    }

    #[track_caller]
    fn assert_rejected(&self, revision: &str, more: &[&str], reason: &str) {
        assert_mentions(&self.verify(revision, more).exits(1).stdout, reason);
    }

    /// A commit in place of the branch's tip, which git signs with `key`.
    fn signed_by_git(&self, key: &Key, tree: &str, message: &str) -> String {
        let key = format!("-S{}", key.file().display());
        let tree = format!("{tree}^{{tree}}");
        let parent = format!("{BRANCH}^");
        self.site.remote.git(&[
            "-c",
            "gpg.format=ssh",
            "commit-tree",
            &key,
            "-p",
            &parent,
            "-m",
            message,
            &tree,
        ])
    }

    /// A copy of the branch's tip, with `from` replaced in its bytes.
    fn altered(&self, from: &str, to: &str) -> String {
        let commit = self.site.remote.git(&["cat-file", "commit", BRANCH]) + "\n";
        assert_mentions(&commit, from);
        self.user.write("commit", commit.replacen(from, to, 1));
        let file = self.user.path("commit").display().to_string();
        self.site.remote.git(&["hash-object", "-t", "commit", "-w", &file])
    }
}

#[test]
fn a_commit_and_a_range_are_accepted_and_what_they_attest_is_printed() {
    let signed = Signed::new();
    let job = &signed.site.jobs()[0];
    let printed = signed.verify(BRANCH, &[]).exits(0).stdout;
    for fact in
        ["runner@example.com", text(&job["id"]), text(&job["imageId"]), text(&job["policyHash"])]
    {
        assert_mentions(&printed, fact);
    }

    let range = format!("main..{BRANCH}");
    let both = ["--statement", "1", "--statement", "2"];
    let printed = signed.verify(&range, &both).exits(0).stdout;
    assert!(printed.contains("echo >1") && !printed.contains('\x1b'), "{printed}");
    let findings = signed.verify(&range, &[&both[..], &["--json"]].concat()).exits(0).json();
    assert_eq!(findings[1]["statement"]["command"], job["command"]);
    assert_eq!(findings[1]["trailers"]["Sandstep-Job"], job["id"]);
}

#[test]
fn an_unsigned_commit_an_altered_one_and_one_of_another_key_are_rejected() {
    let signed = Signed::new();
    let remote = &signed.site.remote;
    signed.assert_rejected("main", &[], "it is not signed");
    let [tree, other_tree] =
        [BRANCH, "main"].map(|at| remote.git(&["rev-parse", &format!("{at}^{{tree}}")]));
    signed.verify(&signed.altered("shell", "shell"), &[]).exits(0);
    for (from, to) in [
        ("shell", "shelL"),
        (&tree, &other_tree),
        ("Sandstep-Image", "Sandstep-Approver"),
        ("END SSH SIGNATURE-----", "END SSH SIGNATURE-----\n unsigned"),
    ] {
        signed.assert_rejected(&signed.altered(from, to), &[], "it was altered");
    }
    signed.assert_rejected(&signed.altered("BEGIN SSH", "BEGIN PGP"), &[], "one SSH signature");
    signed.assert_rejected(
        &signed.signed_by_git(&Key::new(), BRANCH, "Mine"),
        &[],
        "allowed signers",
    );

    let by_git = signed.signed_by_git(&signed.key, BRANCH, "Mine");
    assert_mentions(&signed.verify(&by_git, &[]).exits(0).stdout, "it has no provenance");
    signed.assert_rejected(&by_git, &["--require-provenance"], "has no provenance");
}

#[test]
fn a_range_cannot_hide_an_unsigned_commit() {
    let signed = Signed::new();
    let remote = &signed.site.remote;
    let good = remote.tip(BRANCH).unwrap();
    let unsigned = remote.commit(BRANCH, &[("sneaked", "")]);
    signed.site.passes(&Step::shell("echo >3"));
    let range = format!("main..{BRANCH}");
    remote.git(&["replace", &unsigned, &good]);
    assert_mentions(&signed.verify(&range, &[]).exits(1).stderr, "3 of 4 commits verified");
    assert_mentions(&signed.verify("main..main", &[]).exits(2).stderr, "no commits");

    let url = format!("file://{}", remote.url());
    git(
        &signed.user.path(""),
        &["clone", "-q", "--bare", "--depth=1", "--no-single-branch", &url, "shallow"],
    );
    let signers = signed.key.allowed_signers();
    let shallow = ["verify", &range, "--repo", "shallow", "--allowed-signers", &signers];
    assert_mentions(&signed.user.sandstep(&shallow).exits(2).stderr, "--unshallow");
}

#[test]
fn a_statement_must_be_the_commits_own_with_its_signature() {
    let signed = Signed::new();
    signed.verify(BRANCH, &["--statement", "2"]).exits(0);
    signed.assert_rejected(BRANCH, &["--statement", "1"], "no statement that was given");

    let read =
        |name| serde_json::from_slice::<Value>(&fs::read(signed.user.path(name)).unwrap()).unwrap();
    let mut envelope = read("2");
    envelope["signatures"] = read("1")["signatures"].take();
    signed.user.write("mixed", format!("{envelope:#}"));
    signed.assert_rejected(BRANCH, &["--statement", "mixed"], "statement is not signed");

    let message = signed.site.remote.git(&["log", "-1", "--format=%B", BRANCH]);
    let moved = signed.signed_by_git(&signed.key, "main", &message);
    signed.assert_rejected(&moved, &[], "another tree");
    let tree = |at: &str| signed.site.remote.git(&["rev-parse", &format!("{at}^{{tree}}")]);
    let relabelled = message.replace(&tree(BRANCH), &tree("main"));
    let moved = signed.signed_by_git(&signed.key, "main", &relabelled);
    signed.assert_rejected(&moved, &["--statement", "2"], "another tree");

    signed.user.write("other", json!({"payload": 1}).to_string());
    assert_mentions(
        &signed.verify(BRANCH, &["--statement", "other"]).exits(2).stderr,
        "not a signed statement",
    );
}

#[test]
fn the_list_of_signers_is_read_as_ssh_reads_it_however_it_was_saved() {
    let signed = Signed::new();
    let list = signed.key.allowed_signers();
    let line = fs::read_to_string(&list).unwrap();
    fs::write(&list, format!("\u{feff} {} \r\n\r\n", line.trim())).unwrap();
    signed.verify(BRANCH, &[]).exits(0);
    for (option, status) in [
        ("namespaces=\"git\"", 0),
        ("namespaces=\"file\"", 1),
        ("valid-before=\"20200101\"", 1),
        ("misspelt", 1),
    ] {
        fs::write(&list, line.replacen(' ', &format!(" {option} "), 1)).unwrap();
        signed.verify(BRANCH, &["--statement", "2"]).exits(status);
    }
}
