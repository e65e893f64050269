//! Diffs and commits, as often as a caller likes.

use sandstep_testkit::git::{HttpServer, Remote};
use serde_json::{Value, json};

use super::fixture::{Session, commit_unconverted_file};
use crate::delivery::fixture::{Key, lands, new_commits};
use crate::site::{Setup, Site, assert_mentions, repository, text};
use crate::step::{BRANCH, Step, git_image};

fn open_with_git(site: &Site) -> Session {
    Session::open_with(site, json!({"image": git_image()}))
}

#[track_caller]
fn assert_clean_at(site: &Site, session: &Session, commit: &Value) {
    let state = session
        .run(site, "git status --porcelain; git fsck --no-dangling 2>&1; git rev-parse HEAD");
    assert_eq!(state, text(commit));
    assert_eq!(session.diff(site), "");
}

#[test]
fn each_commit_is_signed_has_only_what_came_since_the_last_and_leaves_git_status_clean() {
    let key = Key::new();
    let site = Setup::new().connection(&key.setting()).start();
    let session = open_with_git(&site);
    assert_eq!(session.commit(&site, json!({})).get("committedSha"), None);

    session.run(&site, "echo new >new; rm README.md; ln -s new link; mv src lib");
    assert_mentions(&session.diff(&site), "deleted file");
    let first = session.commit(&site, json!({"message": "First"}));
    assert_eq!(site.remote.files(BRANCH), ["lib/app.txt", "link", "new"]);
    assert_clean_at(&site, &session, &first["committedSha"]);

    // Each of these puts back what the first checkout had, and so differs only from the last commit.
    session.run(&site, "echo hello >README.md; rm new; mv lib src");
    let second = session.lands(&site);
    assert_eq!(site.remote.files(BRANCH), ["README.md", "link", "src/app.txt"]);
    assert_clean_at(&site, &session, &second["committedSha"]);
    assert_eq!(second["baseSha"], first["committedSha"]);
    assert_eq!(session.run(&site, "git log -1 --format=%s HEAD^"), "First");

    let signers = format!("gpg.ssh.allowedSignersFile={}", key.allowed_signers());
    site.remote.git(&["-c", &signers, "verify-commit", BRANCH, &format!("{BRANCH}^")]);
    assert_mentions(
        &site.remote.git(&["log", "-1", BRANCH]),
        &format!("Sandstep-Session: {}", text(&session.id)),
    );
    assert_eq!(site.job(&second["jobId"])["commitOf"], session.id);
    assert_eq!(session.close(&site).get("patchArtifactId"), None);
}

#[test]
fn a_sessions_own_git_commits_hooks_and_settings_do_not_reach_the_push() {
    let site = Site::start();
    let session = open_with_git(&site);
    let script = "echo new >new; git add .; git -c user.name=x -c user.email=x@example.com commit -qm own; \
                  git checkout -qb other; echo more >more; git add more; touch .git/index.lock";
    session.run(&site, script);
    let output = session.lands(&site);
    assert_eq!(new_commits(&site), 1);
    assert_eq!(output["filesChanged"], json!(["more", "new"]));
    assert_clean_at(&site, &session, &output["committedSha"]);

    let outside = tempfile::tempdir().unwrap();
    session.run(
        &site,
        &format!("rm -rf .git; ln -s {} .git; echo last >last", outside.path().display()),
    );
    session.lands(&site);
    assert_eq!(std::fs::read_dir(&outside).unwrap().count(), 0);
    assert_eq!(site.remote.read(BRANCH, "last").trim(), "last");
}

#[test]
fn a_commit_follows_the_push_rules_in_force_and_a_refusal_loses_nothing() {
    let mut site =
        Setup::new().team("protected_paths = ['ci/**']\npush_branches = ['auto/*']").start();
    let session = Session::open(&site);
    let refusal = |site: &Site| {
        let output = session.commit(site, json!({}));
        assert_eq!(output["passed"], false, "{output}");
        text(&output["summary"]).to_owned()
    };
    session.run(&site, "mkdir ci; echo x >ci/run; echo x >fine");
    assert_mentions(&refusal(&site), "ci/run");
    session.run(&site, "rm -r ci");
    site.reload("'auto/*'", "'other'");
    assert_mentions(&refusal(&site), "push_branches");
    assert_eq!(site.remote.tip(BRANCH), None);

    site.reload("'other'", "'auto/*'");
    assert_eq!(session.lands(&site)["filesChanged"], json!(["fine"]));
}

#[test]
fn what_others_pushed_meanwhile_arrives_in_the_session_and_is_never_undone() {
    let site = Site::start();
    let session = open_with_git(&site);
    site.remote.commit(BRANCH, &[("theirs/new", "theirs\n"), ("README.md", "changed\n")]);
    session.run(&site, "echo ours >ours");
    let output = session.lands(&site);
    assert_eq!(session.run(&site, "cat theirs/new README.md ours"), "theirs\nchanged\nours");
    assert_clean_at(&site, &session, &output["committedSha"]);

    site.remote.commit(BRANCH, &[("ours", "now theirs\n")]);
    session.run(&site, "echo still ours >ours");
    let conflict = session.commit(&site, json!({}));
    assert_eq!(conflict["passed"], false, "{conflict}");
    assert_eq!(site.remote.read(BRANCH, "ours").trim(), "now theirs");
    assert_eq!(session.run(&site, "cat ours"), "still ours");
}

#[test]
fn a_patch_that_is_approved_later_is_not_committed_twice() {
    let site = Site::start();
    let session = open_with_git(&site);
    session.run(&site, "echo 1 >one");
    let stored = session.commit(&site, json!({"push": false}));
    assert_eq!(site.remote.tip(BRANCH), None);
    assert_mentions(&session.diff(&site), "+1");
    lands(&site, &stored);

    session.run(&site, "echo 11 >one; echo 2 >two");
    let output = session.lands(&site);
    assert_eq!(new_commits(&site), 2);
    assert_eq!(site.remote.read(BRANCH, "one").trim(), "11");
    assert_clean_at(&site, &session, &output["committedSha"]);
}

#[test]
fn a_session_that_never_pushes_can_have_one_patch_after_another_approved() {
    let site = Site::start();
    let session = Session::open_with(&site, json!({"push": false}));
    for round in 1..=2 {
        session.run(&site, &format!("echo {round} >>log"));
        site.remote.commit(BRANCH, &[("theirs", &round.to_string())]);
        lands(&site, &session.commit(&site, json!({})));
    }
    session.run(&site, "echo 3 >>log");
    let job = session.close(&site);
    assert_eq!(lands(&site, &job["result"])["filesChanged"], json!(["log"]));
    assert_eq!(site.remote.read(BRANCH, "log").trim(), "1\n2\n3");
}

#[test]
fn a_file_of_others_that_could_not_be_updated_blocks_commits_and_is_left_out_of_the_last_patch() {
    let site = Site::start();
    let session = open_with_git(&site);
    session.run(&site, "echo >ours; chmod 555 src");
    site.remote.commit(BRANCH, &[("src/theirs", "")]);
    assert_eq!(session.lands(&site)["notUpdated"], json!(["src/theirs"]));
    session.run(&site, "echo >more");
    assert_mentions(text(&session.commit(&site, json!({}))["summary"]), "src/theirs");
    session.run(&site, "chmod 755 src; git restore src/theirs; chmod 555 src");

    site.remote.commit(BRANCH, &[("src/also-theirs", "")]);
    session.lands(&site);
    session.run(&site, "echo >last");
    assert_eq!(session.close(&site)["result"]["filesChanged"], json!(["last"]));
}

#[test]
fn a_commit_brings_in_only_the_history_of_its_own_branch_and_converts_no_file_that_it_did_not_touch()
 {
    let remote = repository();
    remote.commit("main", &[(".gitattributes", "crlf text")]);
    remote.add_history("main", 60);
    let site = Setup::on(remote).start();
    let session = open_with_git(&site);
    site.passes(&Step::shell("head -c 3000000 /dev/urandom >large").with("branch", "other"));
    commit_unconverted_file(&site.remote, BRANCH);

    for round in 0..3 {
        session.run(&site, &format!("echo {round} >ours"));
        assert_eq!(session.lands(&site)["filesChanged"], json!(["ours"]));
        site.remote.add_empty_commits(BRANCH, 30, 0);
    }
    session.run(&site, "[ $(du -sk .git | cut -f1) -lt 1000 ]; git log -p --all >/dev/null; git fsck --no-dangling");
}

#[test]
fn git_inside_gets_every_object_after_reverts_and_after_an_update_that_failed() {
    let site = Site::start();
    let session = open_with_git(&site);
    session.run(&site, "echo >first; chmod 555 .git/objects/pack");
    session.lands(&site);
    session.run(&site, "chmod 755 .git/objects/pack; echo >second");
    for round in 0..8 {
        site.remote.commit(BRANCH, &[(&format!("new-{round}"), &round.to_string()), ("flip", "a")]);
        site.remote.commit(BRANCH, &[("flip", "b")]);
        site.remote.commit(BRANCH, &[("flip", "a")]);
    }
    let output = session.lands(&site);
    assert_clean_at(&site, &session, &output["committedSha"]);
}

#[test]
fn a_push_whose_answer_was_lost_lands_once() {
    let remote = repository();
    let server = HttpServer::http(&remote);
    let login = format!("token_file = {:?}", server.token_file());
    let site = Setup::on(remote).url(server.url()).connection(&login).start();
    let session = open_with_git(&site);
    session.run(&site, "echo 1 >one");
    server.lose_next_push_answer();
    session.commit(&site, json!({}));
    session.commit(&site, json!({}));
    assert_eq!(new_commits(&site), 1);
    assert_clean_at(&site, &session, &json!(site.remote.tip(BRANCH)));
}

#[test]
fn a_session_makes_the_first_commits_of_an_empty_repository() {
    let site = Setup::on(Remote::empty()).start();
    let session = open_with_git(&site);
    for name in ["one", "two"] {
        session.run(&site, &format!("echo >{name}"));
        let output = session.lands(&site);
        assert_clean_at(&site, &session, &output["committedSha"]);
    }
    assert_eq!(site.remote.files(BRANCH), ["one", "two"]);
}

#[test]
fn paths_choose_what_is_committed_and_a_session_with_no_branch_has_nothing_to_commit() {
    let site = Site::start();
    let session = Session::open_with(&site, json!({"paths": ["src/**"]}));
    session.run(&site, "echo two >src/app.txt; echo >scratch");
    let output = session.lands(&site);
    assert_eq!(
        (&output["filesChanged"], &output["notCommitted"]),
        (&json!(["src/app.txt"]), &json!(["scratch"]))
    );

    let bare = Session::open_with(&site, json!({"branch": null}));
    assert_eq!(bare.run(&site, "pwd"), "/workspace");
    site.runner.get(&bare.route("/diff")).error("NO_CHECKOUT");
    site.runner.post(&bare.route("/commit"), &json!({})).error("NO_CHECKOUT");
}

#[test]
fn any_series_of_changes_and_commits_leaves_the_branch_equal_to_the_sessions_files() {
    const NAMES: [&str; 6] = ["README.md", "src", "src/app.txt", "src/sub", "lib", "lib/app.txt"];
    let site = Site::start();
    let session = open_with_git(&site);
    let mut rng = fastrand::Rng::with_seed(19);
    for round in 0..12 {
        let change = |_| {
            let path = NAMES[rng.usize(..NAMES.len())];
            let other = NAMES[rng.usize(..NAMES.len())];
            match rng.usize(..7) {
                0 => format!("rm -rf {path}"),
                1 => format!("rm -rf {path}; mkdir -p {path}; echo one >{path}/app.txt"),
                2 => format!("rm -rf {path}; ln -s nowhere {path}"),
                3 => format!("mv {path} {other}"),
                4 => format!("chmod +x {path}"),
                5 => format!("rm -rf {path}; echo one >{path}"),
                _ => format!("echo {round} >>{path}"),
            }
        };
        let script = (0..3).map(change).collect::<Vec<_>>().join("\n");
        session.exec(&site, json!({"command": script}));
        let output = session.commit(&site, json!({}));
        assert_eq!(output["passed"], true, "{script}\n{output}");
        let tree = session.run(
            &site,
            "export GIT_INDEX_FILE=/tmp/index; rm -f /tmp/index; git add -A; git write-tree",
        );
        let tip = site.remote.tip(BRANCH).or(site.remote.tip("main")).unwrap();
        assert_eq!(tree, site.remote.git(&["rev-parse", &format!("{tip}^{{tree}}")]), "{script}");
        assert_clean_at(&site, &session, &json!(tip));
    }
}
