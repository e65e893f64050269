//! The history that git has inside a checkout. Real git is the judge.

use sandstep_testkit::git::{GitDaemon, Remote, git};
use serde_json::json;

use crate::caller::{Caller, printed_json};
use crate::cli::user::{Run, User};
use crate::delivery::fixture::lands;
use crate::sessions::fixture::Session;
use crate::site::{Setup, Site, assert_mentions, repository};
use crate::step::{BRANCH, Step, git_image};

const COUNT: &str = "git fsck --no-dangling; git rev-list --count HEAD";

fn step(script: &str) -> Step {
    Step::shell(script).image(&git_image())
}

fn tag(remote: &Remote, name: &str, revision: &str) {
    remote.git(&[
        "-c",
        "user.name=x",
        "-c",
        "user.email=x@example.com",
        "tag",
        "-am",
        name,
        name,
        revision,
    ]);
}

/// A site whose `main` has the tag `v1.0` at its first commit, and 120 commits after that.
fn long_history(connection: &str) -> (Site, GitDaemon) {
    let remote = repository();
    tag(&remote, "v1.0", "main");
    remote.add_history("main", 120);
    let server = GitDaemon::serve(&remote);
    (Setup::on(remote).url(server.url()).connection(connection).start(), server)
}

/// The names of the packs in all of the runner's mirrors.
fn mirror_packs(site: &Site) -> Vec<String> {
    let mirrors =
        std::fs::read_dir(site.runner.state_dir().join("git/mirrors")).expect("list the mirrors");
    let packs = mirrors.flatten().flat_map(|mirror| {
        std::fs::read_dir(mirror.path().join("objects/pack")).expect("list the packs")
    });
    let mut names: Vec<_> = packs.flatten().map(|pack| pack.path().display().to_string()).collect();
    names.sort();
    names
}

#[test]
fn history_is_as_deep_as_asked_and_a_full_one_describes_and_blames_as_the_server_does() {
    for connection in ["", "isolate_history = true"] {
        let (site, _server) = long_history(connection);
        let usual_size = || site.printed(&step("cat .git/objects/pack/*.pack | wc -c"));
        let before = usual_size();
        assert_eq!(site.printed(&step(COUNT)), "50");
        assert_eq!(site.printed(&step("git tag")), "");
        for (history, commits) in
            [(json!(1), "1"), (json!(70), "70"), (json!(5000), "121"), (json!("full"), "121")]
        {
            assert_eq!(
                site.printed(&step(COUNT).with("history", history)),
                commits,
                "{connection}"
            );
        }

        let script = "git rev-parse --is-shallow-repository; git describe; git blame -ls README.md";
        let expected = [
            "false".to_owned(),
            site.remote.git(&["describe", "main"]),
            site.remote.git(&["blame", "-ls", "main", "--", "README.md"]),
        ];
        let packs = mirror_packs(&site);
        assert_eq!(site.printed(&step(script).with("history", "full")), expected.join("\n"));
        assert_eq!(mirror_packs(&site), packs, "a second step downloads nothing");
        if connection.is_empty() {
            assert_eq!(usual_size(), before, "other steps get none of that history");
        }

        site.passes(&step("touch new").with("history", "full"));
        assert_eq!(site.printed(&step(COUNT).with("history", "full")), "122");
        assert_eq!(site.printed(&step(COUNT)), "50");
    }
}

#[test]
fn the_base_branch_is_there_with_its_merge_base_however_the_two_have_parted() {
    for connection in ["", "isolate_history = true"] {
        for (ahead, behind) in [(1, 0), (3, 5), (2, 80), (80, 2), (80, 0)] {
            let (site, _server) = long_history(connection);
            site.remote.commit(BRANCH, &[("ours", "")]);
            site.remote.add_empty_commits(BRANCH, ahead - 1, 0);
            site.remote.add_history("main", behind);

            let script = "git fsck --no-dangling; git symbolic-ref refs/remotes/origin/HEAD; git rev-parse origin/main; \
                          git merge-base origin/main HEAD; git diff --name-only origin/main...";
            let expected = [
                "refs/remotes/origin/main".to_owned(),
                site.remote.tip("main").unwrap(),
                site.remote.git(&["merge-base", "main", BRANCH]),
                "ours".to_owned(),
            ];
            for step in [step(script), step(script).with("history", 1)] {
                assert_eq!(
                    site.printed(&step),
                    expected.join("\n"),
                    "{connection} {ahead} {behind}"
                );
            }
            site.passes(&step("touch more"));
        }
    }
}

#[test]
fn a_branch_that_has_merged_its_base_or_shares_nothing_with_it_is_checked_out_whole() {
    let (site, _server) = long_history("");
    site.remote.commit(BRANCH, &[("ours", "")]);
    let merged = site.remote.commit("main", &[("merged", "")]);
    site.remote.commit_with(BRANCH, |work| drop(git(work, &["merge", "-q", "--no-edit", &merged])));
    site.remote.commit("main", &[("later", "")]);
    let script = "git fsck --no-dangling; git merge-base origin/HEAD HEAD; git diff --name-only origin/HEAD...";
    assert_eq!(site.printed(&step(script).with("history", 1)), format!("{merged}\nours"));

    let root = site.remote.git(&[
        "-c",
        "user.name=x",
        "-c",
        "user.email=x@example.com",
        "commit-tree",
        "-m",
        "Root",
        "main^{tree}",
    ]);
    site.remote.git(&["branch", "pages", &root]);
    assert_eq!(site.printed(&step(COUNT).with("branch", "pages")), "1");
}

#[test]
fn a_connection_that_isolates_history_gives_a_step_nothing_of_other_branches_or_removed_commits() {
    let (mut site, _server) = long_history("isolate_history = false");
    let other = site.remote.commit("other", &[("private", "of another branch")]);
    let removed = site.remote.commit(BRANCH, &[("leak", "pushed by mistake")]);
    let can_read = |site: &Site| {
        site.passes(&step("true").with("branch", "other"));
        site.remote.git(&["branch", "-f", BRANCH, &removed]);
        site.passes(&step("true"));
        site.remote.git(&["branch", "-f", BRANCH, "main"]);
        let all = site.printed(&step("git cat-file --batch-all-objects --batch"));
        [other.as_str(), &removed, "of another branch", "pushed by mistake"]
            .map(|part| all.contains(part))
    };
    assert_eq!(can_read(&site), [true; 4]);
    site.reload("isolate_history = false", "isolate_history = true");
    assert_eq!(can_read(&site), [false; 4]);
    assert_eq!(site.printed(&step("git fsck --unreachable; git status --porcelain")), "");

    let session = Session::open_with(&site, json!({"image": git_image(), "history": 1}));
    session.run(&site, "touch new");
    session.lands(&site);
    assert_eq!(session.run(&site, "git fsck --unreachable; git rev-list --count HEAD"), "2");
}

#[test]
fn sessions_container_steps_workflow_nodes_and_the_command_line_take_history_too() {
    let (site, _server) = long_history("isolate_history = true");
    let session = Session::open_with(&site, json!({"image": git_image(), "history": "full"}));
    session.run(&site, "touch new");
    session.lands(&site);
    assert_eq!(session.run(&site, COUNT), "122");
    assert_eq!(session.run(&site, "git describe"), site.remote.git(&["describe", BRANCH]));

    let container = Step::container("git -C repo rev-list --count HEAD")
        .image(&git_image())
        .with("history", 60);
    assert_mentions(&site.run(&container).error("INVALID_REQUEST"), "needs a checkout");
    assert_eq!(site.result(&container.with("checkout", "main")), 60);
    assert_mentions(
        &site.run(&step("true").with("history", 0)).error("INVALID_REQUEST"),
        "history",
    );

    let image = git_image();
    let flags =
        ["--connection", "site", "--image", &image, "--history", "full", "--", "git describe"];
    assert_mentions(&User::new().with_socket(&site, "shell", &flags).exits(0).stderr, "v1.0-120-g");

    let nodes = json!({
        "shell": {"type": "shell", "image": image, "command": "git describe", "history": "full", "next": "count"},
        "count": {"type": "step", "step": "count", "next": "end"},
    });
    let catalog = format!(
        "[steps.count]\ntype = 'containerStep'\nimage = {image:?}\ncheckout = true\nhistory = 7\n\
         command = 'git -C repo rev-list --count HEAD'"
    );
    let run = printed_json(&mut Caller::for_site(&site).run(nodes, &catalog));
    assert_eq!(run["result"]["nodes"]["shell"]["output"]["passed"], true, "{run}");
    assert_eq!(run["result"]["nodes"]["count"]["output"], 7, "{run}");
}

#[test]
fn an_old_side_branch_that_either_side_has_merged_does_not_pass_for_the_merge_base() {
    for long_side in ["main", BRANCH] {
        let (site, _server) = long_history("");
        site.remote.git(&["branch", "side", "main~5"]);
        site.remote.commit("side", &[("side", "")]);
        let fork = site.remote.tip("main").unwrap();
        site.remote.commit(BRANCH, &[("ours", "")]);
        site.remote.add_empty_commits(long_side, 60, 0);
        site.remote.add_empty_commits("main", 1, 0);
        let side = site.remote.tip("side").unwrap();
        site.remote
            .commit_with(long_side, |work| drop(git(work, &["merge", "-q", "--no-edit", &side])));

        let failed = site.fails(&step("exit 1"));
        assert_eq!(site.printed(&step("git merge-base origin/HEAD HEAD")), fork);
        site.remote.add_empty_commits(BRANCH, 1, 0);
        assert_eq!(
            Session::from_job(&site, &failed["jobId"])
                .run(&site, "git merge-base origin/HEAD HEAD"),
            fork
        );
    }
}

#[test]
fn a_deep_steps_patch_can_be_pushed_when_only_its_own_mirror_still_has_its_base() {
    let (site, _server) = long_history("");
    site.remote.commit(BRANCH, &[("removed", "")]);
    let stored = site.passes(&step("touch new").with("history", "full").with("push", false));
    site.remote.git(&["branch", "-f", BRANCH, "main"]);
    lands(&site, &stored);
    assert!(!site.remote.files(BRANCH).contains(&"removed".to_owned()));
}

#[test]
fn a_small_branch_is_checked_out_beside_a_base_that_is_too_large_to_download() {
    let remote = repository();
    remote.commit(BRANCH, &[("ours", "")]);
    let mut large = vec![0; 3 << 20];
    fastrand::Rng::with_seed(1).fill(&mut large);
    remote.commit_with("main", |work| std::fs::write(work.join("large"), large).unwrap());
    let site = Setup::on(remote).limits("workspace_bytes = '2m'").start();
    assert_eq!(
        site.printed(&step("git branch -r --format='%(refname)'")),
        format!("refs/remotes/origin/{BRANCH}")
    );
    site.run(&step("true").with("branch", "main")).error("CHECKOUT_FAILED");
}
