//! The whole way from a command to a pull request that can be merged, against a real Gitea.

use sandstep_testkit::forge::Gitea;
use serde_json::json;

use super::{SPEC, approval_of_edit, end, node, nodes_of, push_of_edit};
use crate::cli::user::{Run, User};
use crate::site::{assert_mentions, text};
use crate::step::busybox;

fn policy(gitea: &Gitea) -> String {
    let connection = format!(
        "team = 'web'\nurl = {:?}\nforge = 'gitea'\ntoken_file = {:?}\nauthor = {:?}\n",
        gitea.url(),
        gitea.token_file(),
        Gitea::AUTHOR,
    );
    format!(
        "version = 1\n[teams.web]\nimages = [{:?}]\n[connections.unsigned]\n{connection}\
         [connections.signed]\n{connection}signing_key_file = {:?}\n",
        busybox(),
        gitea.signing_key_file(),
    )
}

/// Runs the spec up to its question, approves that as `ana`, and gives what `inbox` showed.
fn run_and_approve(user: &User, connection: &str) -> String {
    let flags = ["--policy=policy.toml", "--connection", connection, "--ticket=T-1", "--detach"];
    user.sandstep(&[&["run", SPEC], &flags[..]].concat()).exits(0);
    let shown = user.sandstep(&["inbox"]).exits(0).stdout;
    user.on_latest_run("answer", &["--approve", "--as=ana"]).exits(0);
    shown
}

#[test]
fn approved_diff_becomes_a_pull_request_whose_commit_gitea_and_verify_accept() {
    let gitea = Gitea::start();
    gitea.require_signed_commits("main");
    gitea.require_signed_commits("auto/**");
    // The command writes something new each time, so a second run of it would show.
    let fields = json!({"push": false, "message": "Add a token", "next": "approve"});
    let user = User::with_spec(json!({
        "edit": node("shell", "cat /proc/sys/kernel/random/uuid >token.txt", fields),
        "approve": approval_of_edit(),
        "push": push_of_edit(json!({"pullRequest": {"literal": {"title": "Add a token"}}})),
        "end": end("nodes.push.output"),
    }));
    user.write("policy.toml", policy(&gitea));

    // The control: the branch's protection refuses the same work when it is not signed.
    run_and_approve(&user, "unsigned");
    user.on_latest_run("resume", &[]).exits(1);
    assert_eq!(user.attempts("push"), ["FAILED"]);
    assert_eq!(gitea.get("/pulls"), json!([]));

    let shown = run_and_approve(&user, "signed");
    let pushed = nodes_of(&mut user.on_latest_run("resume", &[]));
    let commit = text(&pushed["committedSha"]);
    let pull = gitea.get(&format!("/pulls/{}", pushed["pullRequest"]["number"]));
    assert_eq!(
        [&pull["title"], &pull["head"]["sha"], &pull["head"]["ref"], &pull["base"]["ref"]],
        ["Add a token", commit, "auto/T-1", "main"]
    );
    let verification = &gitea.get(&format!("/git/commits/{commit}"))["commit"]["verification"];
    assert_eq!(verification["verified"], true, "{verification}");

    let git = |args: &[&str]| user.command("git").args(args).exits(0).stdout;
    git(&["clone", "--quiet", &gitea.url_with_login(), "clone"]);
    let landed = git(&["-C", "clone", "show", &format!("{commit}:token.txt")]);
    assert_mentions(&shown, &format!("> @@ -0,0 +1,1 @@\n  > +{landed}"));

    let mut verify = user.sandstep(&["verify", commit, "--repo=clone", "--allowed-signers"]);
    let attested = verify.arg(gitea.allowed_signers_file()).exits(0).stdout;
    assert!(attested.split(|c: char| !c.is_alphanumeric()).any(|word| word == "ana"), "{attested}");
}
