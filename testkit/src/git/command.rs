//! Runs `git` and other programs for a fixture, and panics if they fail.

use std::path::Path;
use std::process::Command;

/// A `git` command that reads no configuration of the host and no `GIT_*` variable of the caller.
pub fn git_command(dir: &Path) -> Command {
    let mut command = Command::new("git");
    command
        .current_dir(dir)
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .env("GIT_ATTR_NOSYSTEM", "1")
        .env("GIT_TERMINAL_PROMPT", "0")
        .env("GIT_AUTHOR_NAME", "Fixture")
        .env("GIT_AUTHOR_EMAIL", "fixture@example.com")
        .env("GIT_COMMITTER_NAME", "Fixture")
        .env("GIT_COMMITTER_EMAIL", "fixture@example.com")
        .args(["-c", "safe.directory=*", "-c", "gc.auto=0", "-c", "maintenance.auto=false"]);
    command
}

/// Runs git in `dir` and returns what it printed, without trailing white space.
#[track_caller]
pub fn git(dir: &Path, args: &[&str]) -> String {
    String::from_utf8_lossy(&run(git_command(dir).args(args))).trim_end().to_owned()
}

/// As [`git`], with the filter that `git lfs install` would set up.
#[track_caller]
pub fn git_with_lfs(dir: &Path, args: &[&str]) -> String {
    let filter =
        ["-c", "filter.lfs.process=git-lfs filter-process", "-c", "filter.lfs.required=true"];
    git(dir, &[&filter, args].concat())
}

/// Runs `command`, which must succeed, and returns what it printed.
#[track_caller]
pub(super) fn run(command: &mut Command) -> Vec<u8> {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("cannot start {command:?}: {error}"),
    };
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}
