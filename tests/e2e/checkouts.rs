//! A checkout is the same whatever the runner inherited, and whatever it fetched before.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use sandstep_testkit::{HOLD, stdout_of};

use crate::site::{Setup, assert_mentions, repository, text};
use crate::step::{BRANCH, Step};

#[test]
fn checkout_has_the_modes_644_and_755_under_a_umask_of_077() {
    let remote = repository();
    remote.commit_with("main", |work| {
        fs::write(work.join("tool"), "").unwrap();
        fs::set_permissions(work.join("tool"), fs::Permissions::from_mode(0o755)).unwrap();
    });
    let site = Setup::on(remote).start_with(|launch| launch.umask(0o077));

    let unusual =
        "find . -type d ! -perm 755; find . -type f ! -perm 644 -exec stat -c '%a %n' {} +";
    // The later steps get a spare checkout, which was brought to a new tip.
    for _ in 0..3 {
        assert_eq!(
            site.printed(&Step::shell(&format!("{unusual}; echo >>README.md"))),
            "755 ./tool"
        );
    }
    let mode = |path: std::path::PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(site.runner.state_dir().to_owned()), 0o700);
    let pushed_ref = site.remote.path().join("refs/heads").join(BRANCH);
    assert_eq!(mode(pushed_ref), 0o644, "others must still be able to read a local repository");
}

#[test]
fn step_is_not_charged_for_other_branches() {
    let site = Setup::new().limits("workspace_bytes = '10m'").start();
    for index in 0..4 {
        let branch = format!("large/{index}");
        site.remote.commit_with(&branch, |work| {
            let write = "head -c 3000000 /dev/urandom >large";
            stdout_of(Command::new("sh").args(["-c", write]).current_dir(work));
        });
        site.run(&Step::container("echo 1").with("checkout", &*branch));
        site.remote.git(&["branch", "-D", &branch]);
    }
    let output = site.run_until_measured(&Step::shell(HOLD)).ok();
    assert_eq!(output["passed"], true, "{output}");

    let hoard = "head -c 12000000 /dev/zero >.git/objects/pack/pack-own.pack; sleep 600";
    assert_mentions(text(&site.fails(&Step::shell(hoard))["summary"]), "workspace");
}
