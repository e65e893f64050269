//! A shell step's answer, and the commit behind it.

use std::fs;

use serde_json::json;

use crate::site::{Setup, Site, assert_mentions, repository, text};
use crate::step::{BRANCH, Step, git_image};

#[test]
fn changes_land_as_one_commit_on_a_new_branch() {
    let site = Setup::new().connection("author = \"Site Bot <bot@example.com>\"").start();
    let base = site.remote.tip("main").unwrap();
    let command = "sed -i s/hello/goodbye/ README.md; rm src/app.txt; echo x >run; chmod +x run";
    let output = site.passes(&Step::shell(command));

    assert_eq!(output["exitCode"], 0);
    assert_eq!(output["persisted"], true);
    assert_eq!(output["summary"], "shell step passed (exit 0; 3 files changed)");
    assert_eq!(output["filesChanged"], json!(["README.md", "run", "src/app.txt"]));
    assert_eq!(output["committedSha"], site.remote.tip(BRANCH).unwrap());
    assert_eq!(output["egress"], json!({"reached": [], "refused": []}));
    for absent in ["signal", "artifactId", "patchArtifactId"] {
        assert!(output.get(absent).is_none(), "{output}");
    }

    let commit = site.remote.git(&["log", "-1", "--format=%P%n%an <%ae>%n%s", BRANCH]);
    assert_eq!(commit, format!("{base}\nSite Bot <bot@example.com>\nauto: shell step {command}"));
    assert_eq!(site.remote.files(BRANCH), ["README.md", "run"]);
    assert_eq!(site.remote.read(BRANCH, "README.md"), "goodbye\n");
    assert!(site.remote.git(&["ls-tree", BRANCH, "run"]).starts_with("100755"));
    assert_eq!(site.remote.tip("main"), Some(base));
    site.runner.assert_nothing_left();
}

#[test]
fn commit_subject_is_one_line_of_80_characters_of_the_command() {
    let site = Site::start();
    site.passes(&Step::shell(&format!("touch new\n: {}", "é".repeat(100))));
    let subject = site.remote.git(&["log", "-1", "--format=%B", BRANCH]);
    let expected = format!("auto: shell step touch new : {}", "é".repeat(68));
    assert_eq!(subject.lines().next().unwrap(), expected);
}

#[test]
fn each_step_starts_from_the_tip_of_its_branch() {
    let site = Site::start();
    site.passes(&Step::shell("echo first >>log"));
    site.remote.commit(BRANCH, &[("log", "first\nby hand\n")]);
    site.passes(&Step::shell("echo second >>log"));
    assert_eq!(site.remote.read(BRANCH, "log"), "first\nby hand\nsecond\n");
}

#[test]
fn new_branch_starts_from_the_base_branch_of_the_connection() {
    let remote = repository();
    remote.commit("develop", &[("README.md", "in development\n")]);
    let site = Setup::on(remote).connection("base_branch = \"develop\"").start();
    assert_eq!(site.printed(&Step::shell("cat README.md")), "in development");
}

#[test]
fn no_change_pushes_nothing_and_makes_no_branch() {
    let site = Site::start();
    let output = site.passes(&Step::shell("touch README.md /workspace/outside $HOME/cache"));
    assert_eq!(output["summary"], "shell step passed (exit 0; 0 files changed)");
    assert_eq!((&output["persisted"], &output["filesChanged"]), (&json!(true), &json!([])));
    assert!(output.get("committedSha").is_none());
    assert_eq!(site.remote.tip(BRANCH), None);
}

#[test]
fn failed_command_commits_nothing_and_its_summary_prefers_stderr() {
    let site = Site::start();
    let output = site.fails(&Step::shell("touch new; echo out; printf err >&2; exit 3"));
    assert_eq!(output["summary"], "shell step failed (exit 3): err");
    assert_eq!((&output["exitCode"], &output["persisted"]), (&json!(3), &json!(true)));
    assert_eq!(output["filesChanged"], json!([]));
    assert_eq!(site.remote.tip(BRANCH), None);

    let output = site.fails(&Step::shell("printf out; exit 4"));
    assert_eq!(output["summary"], "shell step failed (exit 4): out");
}

#[test]
fn long_summary_keeps_the_first_and_last_2000_bytes() {
    let print = "for c in a b c; do printf %2000s | tr ' ' $c; done; exit 1";
    let output = Site::start().fails(&Step::shell(print));
    let quoted = text(&output["summary"]).strip_prefix("shell step failed (exit 1): ").unwrap();
    assert!(quoted.starts_with(&"a".repeat(2000)) && quoted.ends_with(&"c".repeat(2000)));
    assert!(!quoted.contains("bb"), "{quoted}");
}

#[test]
fn push_false_stores_a_patch_that_git_applies() {
    let site = Site::start();
    let command = "echo more >>README.md; rm src/app.txt; printf '\\0\\377' >blob; ln -s blob link";
    let output = site.passes(&Step::shell(command).with("push", false));
    assert_eq!(output["persisted"], true);
    assert!(output.get("committedSha").is_none());
    assert_eq!(site.remote.tip(BRANCH), None);

    let clone = site.patched_clone(&output, "main");
    assert_eq!(fs::read(clone.path().join("README.md")).unwrap(), b"hello\nmore\n");
    assert_eq!(fs::read(clone.path().join("link")).unwrap(), b"\0\xff");
    assert!(!clone.path().join("src/app.txt").exists());
}

#[test]
fn git_works_inside_on_50_commits_and_their_tags() {
    let site = Site::start();
    site.remote.add_history("main", 60);
    site.remote.git(&["tag", "--annotate", "--message", "First", "v1", "main~2"]);
    let look = "git rev-list --count HEAD; git describe --abbrev=0; git branch --show-current
        git status --porcelain; echo more >>README.md; git diff --name-only";
    let printed = site.printed(&Step::shell(look).image(&git_image()));
    assert_eq!(printed, format!("50\nv1\n{BRANCH}\nREADME.md"));
}

#[test]
fn commits_that_the_command_made_land_as_one() {
    let site = Site::start();
    let command = "set -e; for f in a b; do touch $f; git add $f; git commit -qm $f; done; touch c";
    let output = site.passes(&Step::shell(command).image(&git_image()));
    assert_eq!(output["filesChanged"], json!(["a", "b", "c"]));
    assert_eq!(site.remote.git(&["rev-list", "--count", &format!("main..{BRANCH}")]), "1");
}

#[test]
fn answer_names_the_submodules_and_lfs_content_left_out() {
    let site = Site::start();
    let pointer =
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{:064}\nsize 9\n", 1);
    site.remote.commit_with("main", |tree| {
        fs::write(tree.join(".gitattributes"), "*.bin filter=lfs -text\n").unwrap();
        fs::write(tree.join("model.bin"), pointer).unwrap();
        sandstep_testkit::git::git(tree, &["clone", "--quiet", &site.remote.url(), "vendor"]);
    });
    let output = site.passes(&Step::shell("touch new"));
    assert_eq!(output["filesChanged"], json!(["new"]));
    for path in ["model.bin", "vendor"] {
        assert_mentions(&output["leftOut"].to_string(), path);
    }
}
