//! Nothing that a step leaves in its workspace makes the runner run code, read elsewhere or hang.

use std::fs;
use std::path::Path;

use serde_json::json;
use tempfile::TempDir;

use crate::site::{Setup, Site, repository};
use crate::step::{BRANCH, Step, git_image};

/// A directory of the host with one file, which no step may get into a commit.
fn outside() -> TempDir {
    let directory = TempDir::new().expect("make a directory");
    fs::write(directory.path().join("app.txt"), "host-only\n").expect("write the file");
    directory
}

#[test]
fn planted_hook_does_not_run() {
    let site = Site::start();
    let decoy = repository();
    // A path that can be written both on the host and in the sandbox's own /tmp.
    let marker = format!("/tmp/sandstep-hook-ran-{}", fastrand::u64(..));
    let plant = format!(
        "set -e; mkdir -p .git/hooks; hook=.git/hooks/pre-commit
         printf '#!/bin/sh\\ntouch {marker}\\n' >$hook; chmod +x $hook
         git commit --quiet --allow-empty --message control; test -e {marker}
         for name in post-commit pre-push reference-transaction; do cp $hook .git/hooks/$name; done
         git config core.fsmonitor 'touch {marker}'
         git config filter.planted.clean 'touch {marker}'
         git config remote.origin.pushurl {}
         echo '* filter=planted' >.gitattributes; echo edited >README.md",
        decoy.url()
    );
    site.passes(&Step::shell(&plant).image(&git_image()));
    site.passes(&Step::shell("test ! -e .git/hooks/pre-push && touch next"));

    assert!(!Path::new(&marker).exists());
    assert_eq!(decoy.tip(BRANCH), None);
    assert_eq!(site.remote.read(BRANCH, "README.md"), "edited\n");
}

#[test]
fn link_out_of_the_tree_is_committed_as_a_link() {
    let site = Site::start();
    let outside = outside();
    let target = outside.path().to_str().unwrap();
    site.passes(&Step::shell(&format!("rm -r src; ln -s {target} src; ln -s {target}/app.txt f")));
    assert_eq!(site.remote.files(BRANCH), ["README.md", "f", "src"]);
    assert_eq!(site.remote.read(BRANCH, "f"), format!("{target}/app.txt"));

    site.runner.assert_nothing_left();
    assert!(outside.path().join("app.txt").exists(), "clean-up followed the link");
}

#[test]
fn checkout_replaced_by_a_link_is_not_followed() {
    let site = Site::start();
    let outside = outside();
    // A checkout that is an overlay cannot even be moved.
    let swap = format!("cd /workspace; mv repo moved && ln -s {} repo", outside.path().display());
    let output = site.fails(&Step::shell(&swap));
    assert_eq!(output["filesChanged"], json!([]));
    assert_eq!(site.remote.tip(BRANCH), None);

    site.runner.assert_nothing_left();
    assert!(outside.path().join("app.txt").exists(), "clean-up followed the link");
}

#[test]
fn pipes_and_a_wrecked_git_directory_do_not_hang_the_runner() {
    let wreck = "rm -rf .git; mkfifo .git .gitignore .gitattributes src/pipe; touch new";
    assert_eq!(Site::start().passes(&Step::shell(wreck))["filesChanged"], json!(["new"]));
}

#[test]
fn locked_and_deep_directories_are_cleaned_up_without_root() {
    let site = Setup::new().start_with(|launch| launch.ordinary_user());
    let litter = "set -e; mkdir -p locked/inner; touch locked/inner/file setuid; chmod 4755 setuid
        chmod 000 locked/inner locked
        deep=$(printf 'd/%.0s' $(seq 1000)); mkdir -p a/$deep b/$deep c/$deep
        mv c b/$deep; mv b a/$deep; chmod 000 /workspace";
    site.run(&Step::container(litter)).ok();
    site.runner.assert_nothing_left();
}
