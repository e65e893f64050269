//! A real Gitea, whose pages hold five items.

use sandstep_forge::ForgeError;
use sandstep_policy::{ForgeKind, ForgeLogin};
use sandstep_protocol::PullRequestFields;
use sandstep_testkit::forge::Gitea;
use sandstep_testkit::git::{git, git_command};
use serde_json::{Value, json};

use crate::fixture::{Caller, assert_permanent, labelled, titled};

const SCOPES: [&str; 3] = ["write:repository", "write:issue", "read:organization"];
const BRANCH: &str = "auto/a&b#c+é";

#[test]
fn a_real_gitea_gets_one_pull_request_for_each_branch() {
    let gitea = Gitea::start();
    let token_file = gitea.token_file_with(&SCOPES);
    let mut caller = Caller::new(ForgeKind::Gitea, &gitea.api_url(), Gitea::REPOSITORY, token_file);
    only_a_signed_commit_reaches_a_protected_branch(&gitea);
    opens_and_updates(&gitea, &caller);
    finds_its_own_on_a_later_page_among_those_of_a_fork(&gitea, &caller);
    uses_the_labels_of_an_organization(&gitea, &mut caller);
}

fn only_a_signed_commit_reaches_a_protected_branch(gitea: &Gitea) {
    gitea.require_signed_commits("auto/**");
    let dir = tempfile::tempdir().expect("a directory");
    let dir = dir.path();
    git(dir, &["clone", &gitea.url_with_login(), "."]);
    git(dir, &["push", "origin", "main:empty", "main:next"]);
    std::fs::write(dir.join("file"), "text").expect("write a file");
    git(dir, &["add", "file"]);
    git(dir, &["commit", "--message=Change", "--author", Gitea::AUTHOR]);
    let refspec = format!("HEAD:refs/heads/{BRANCH}");
    let refused = git_command(dir).args(["push", "origin", &refspec]).output().expect("run git");
    let stderr = String::from_utf8_lossy(&refused.stderr);
    assert!(!refused.status.success() && stderr.contains("unverified"), "{stderr}");

    let key = format!("user.signingKey={}", gitea.signing_key_file().display());
    let mut sign = git_command(dir);
    sign.env("GIT_COMMITTER_EMAIL", git(dir, &["log", "-1", "--format=%ae"]));
    sign.args(["-c", "gpg.format=ssh", "-c", &key, "commit", "--amend", "--no-edit", "-S"]);
    sandstep_testkit::stdout_of(&mut sign);
    git(dir, &["push", "origin", &refspec]);
    let signers = format!("gpg.ssh.allowedSignersFile={}", gitea.allowed_signers_file().display());
    git(dir, &["-c", &signers, "verify-commit", "HEAD"]);
    let commit = gitea.get(&format!("/git/commits/{}", git(dir, &["rev-parse", "HEAD"])));
    assert_eq!(commit["commit"]["verification"]["verified"], true);
}

fn opens_and_updates(gitea: &Gitea, caller: &Caller) {
    assert!(matches!(caller.open("empty", &titled("T")), Err(ForgeError::NothingToMerge)));
    assert_permanent(
        &caller.open("absent", &titled("T")).expect_err("no branch"),
        "branches exist",
    );

    for name in ["a", "b", "c", "d", "e", "f", "g"] {
        gitea.api("POST", "/repos/bot/app/labels", &json!({"name": name, "color": "#000000"}));
    }
    let first =
        PullRequestFields { body: Some("Why".into()), draft: Some(true), ..labelled(&["g"]) };
    let opened = caller.open(BRANCH, &first).expect("open");
    assert_eq!(caller.open(BRANCH, &labelled(&["new"])).expect("update"), opened);
    let pull = gitea.get("/pulls/1");
    assert_eq!([&pull["html_url"], &pull["title"], &pull["body"]], [&opened.url, "WIP: T", "Why"]);
    assert_eq!(pull["draft"], true);
    assert_eq!(label_names(&pull), ["g", "new"]);
    assert_eq!(pull["labels"][0]["color"], "000000", "the label that existed was used");

    let ready = PullRequestFields { draft: Some(false), base: Some("next".into()), ..titled("U") };
    caller.open(BRANCH, &ready).expect("update");
    let pull = gitea.get("/pulls/1");
    assert_eq!([&pull["title"], &pull["base"]["ref"]], ["U", "next"]);
    assert_eq!(pull["draft"], false);
}

fn finds_its_own_on_a_later_page_among_those_of_a_fork(gitea: &Gitea, caller: &Caller) {
    gitea.api("POST", "/orgs", &json!({"username": "team"}));
    gitea.api("POST", "/repos/bot/app/forks", &json!({"organization": "team"}));
    for base in ["main", "next", "empty", "b1", "b2"] {
        gitea.try_api("POST", "/repos/bot/app/branches", &json!({"new_branch_name": base}));
        let pull = json!({"head": format!("team:{BRANCH}"), "base": base, "title": "Theirs"});
        gitea.api("POST", "/repos/bot/app/pulls", &pull);
    }
    assert_eq!(caller.open(BRANCH, &titled("T")).expect("update").number, 1);
    gitea.api("PATCH", "/repos/bot/app/pulls/1", &json!({"state": "closed"}));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_eq!(caller.open(BRANCH, &titled("T")).expect("open").number, 7));
        }
    });
}

fn uses_the_labels_of_an_organization(gitea: &Gitea, caller: &mut Caller) {
    let label =
        gitea.api("POST", "/orgs/team/labels", &json!({"name": "ours", "color": "#000000"}));
    caller.forge.repository = "team/app".to_owned();
    let narrow = ForgeLogin::Token(gitea.token_file_with(&["write:repository"]));
    let full = std::mem::replace(&mut caller.forge.login, narrow);
    let error = caller.open(BRANCH, &labelled(&["ours"])).expect_err("too few scopes");
    assert_permanent(&error, "/team/app/pulls/1");
    assert_permanent(&error, "write:issue");

    caller.forge.login = full;
    caller.open(BRANCH, &labelled(&["ours"])).expect("update");
    let pull = gitea.api("GET", "/repos/team/app/pulls/1", &Value::Null);
    assert_eq!(pull["labels"][0]["id"], label["id"]);
}

fn label_names(pull: &Value) -> Vec<&str> {
    let labels = pull["labels"].as_array().into_iter().flatten();
    labels.filter_map(|label| label["name"].as_str()).collect()
}
