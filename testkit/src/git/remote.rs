//! A bare repository to run steps against, and a clone to author its commits in.

use std::fmt::Write as _;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tempfile::TempDir;

use super::command::{git, git_command, run};
use super::files::temp_dir;

/// A bare repository whose default branch is `main`. It is deleted on drop.
pub struct Remote {
    dir: TempDir,
}

impl Remote {
    /// A repository with no commit.
    pub fn empty() -> Self {
        let remote = Self { dir: temp_dir() };
        git(remote.root(), &["init", "-q", "--template=", "--bare", "-b", "main", "repo.git"]);
        git(remote.root(), &["init", "-q", "--template=", "-b", "main", "work"]);
        remote
    }

    /// A repository with one commit on `main` that holds these `(path, content)` files.
    pub fn with_files(files: &[(&str, &str)]) -> Self {
        let remote = Self::empty();
        remote.commit("main", files);
        remote
    }

    /// The bare repository.
    pub fn path(&self) -> PathBuf {
        self.root().join("repo.git")
    }

    /// The bare repository's path, as a connection's `url`.
    pub fn url(&self) -> String {
        self.path().display().to_string()
    }

    /// A repository that is not bare, left on the branch that was last committed to.
    pub fn work_tree(&self) -> PathBuf {
        self.root().join("work")
    }

    pub(super) fn root(&self) -> &Path {
        self.dir.path()
    }

    /// Runs git in the bare repository.
    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        git(&self.path(), args)
    }

    /// Commits these files to `branch` (started from `main` if new) and returns the commit's id.
    pub fn commit(&self, branch: &str, files: &[(&str, &str)]) -> String {
        self.commit_with(branch, |work| {
            for (path, content) in files {
                let path = work.join(path);
                fs::create_dir_all(path.parent().expect("a parent")).expect("create directories");
                fs::write(path, content).expect("write a file");
            }
        })
    }

    /// Commits whatever `edit` does to a work tree of `branch`, ignored files included.
    pub fn commit_with(&self, branch: &str, edit: impl FnOnce(&Path)) -> String {
        let work = self.work_tree();
        let url = self.url();
        if let Some(start) = [branch, "main"].into_iter().find(|name| self.tip(name).is_some()) {
            git(&work, &["fetch", "-q", "--no-tags", &url, &format!("refs/heads/{start}")]);
            git(&work, &["checkout", "-q", "-f", "-B", branch, "FETCH_HEAD"]);
        }
        edit(&work);
        git(&work, &["add", "-A", "-f"]);
        git(&work, &["commit", "-q", "--allow-empty", "-m", "Fixture commit"]);
        // Fetched rather than pushed, so that a hook under test does not run for the fixture's commit.
        let refspec = format!("+HEAD:refs/heads/{branch}");
        self.git(&["fetch", "-q", "--no-tags", "../work", &refspec]);
        git(&work, &["rev-parse", "HEAD"])
    }

    /// Commits to `main` a submodule at `path`, which is `commit` of the repository at `url`.
    pub fn set_submodule(&self, path: &str, url: &str, commit: &str) -> String {
        self.commit_with("main", |work| {
            fs::create_dir_all(work.join(path)).expect("create the submodule's directory");
            git(work, &["update-index", "--add", "--cacheinfo", "160000", commit, path]);
            for (key, value) in [("path", path), ("url", url)] {
                git(
                    work,
                    &["config", "-f", ".gitmodules", &format!("submodule.{path}.{key}"), value],
                );
            }
        })
    }

    /// Adds `count` commits to an existing branch, quickly. Each rewrites `counter.txt`.
    pub fn add_history(&self, branch: &str, count: usize) {
        let mut script = String::from("feature date-format=now\n");
        for n in 0..count {
            let _ = writeln!(script, "commit refs/heads/{branch}");
            let _ = writeln!(script, "committer Fixture <fixture@example.com> now");
            let _ = writeln!(script, "data <<END\nCommit {n}\nEND");
            if n == 0 {
                let _ = writeln!(script, "from refs/heads/{branch}^0");
            }
            let _ = writeln!(script, "M 644 inline counter.txt\ndata <<END\n{n}\nEND");
        }
        self.import(&script);
    }

    /// Adds `count` commits that change nothing, dated `hours_ago`, to an existing branch.
    pub fn add_empty_commits(&self, branch: &str, count: usize, hours_ago: u64) {
        let now = SystemTime::UNIX_EPOCH.elapsed().expect("a clock past 1970").as_secs();
        let time = now - hours_ago * 3600;
        let commit = format!(
            "commit refs/heads/{branch}\n\
             committer Fixture <fixture@example.com> {time} +0000\ndata 6\nEmpty\n"
        );
        let start = format!("reset refs/heads/{branch}\nfrom refs/heads/{branch}^0\n");
        self.import(&format!("feature date-format=raw\n{start}{}", commit.repeat(count)));
    }

    fn import(&self, script: &str) {
        let file = self.root().join("import");
        fs::write(&file, script).expect("write the import script");
        run(git_command(&self.path())
            .args(["fast-import", "--quiet"])
            .stdin(fs::File::open(file).expect("open the import script")));
    }

    /// The commit that `branch` is at, if it exists.
    pub fn tip(&self, branch: &str) -> Option<String> {
        let name = format!("refs/heads/{branch}");
        let output =
            git_command(&self.path()).args(["rev-parse", "-q", "--verify", &name]).output();
        let output = output.expect("run git");
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    /// The exact content of `path` at `revision`.
    #[track_caller]
    pub fn read(&self, revision: &str, path: &str) -> String {
        let object = format!("{revision}:{path}");
        let content = run(git_command(&self.path()).args(["cat-file", "blob", &object]));
        String::from_utf8_lossy(&content).into_owned()
    }

    /// Every path at `revision`, in git's order.
    #[track_caller]
    pub fn files(&self, revision: &str) -> Vec<String> {
        let listing = self.git(&["ls-tree", "-r", "-z", "--name-only", revision]);
        listing.split_terminator('\0').map(str::to_owned).collect()
    }

    /// Installs a hook such as `pre-receive`; `script` is its body, run by `sh`.
    pub fn set_hook(&self, name: &str, script: &str) {
        let hooks = self.path().join("hooks");
        fs::create_dir_all(&hooks).expect("create the hooks directory");
        let draft = hooks.join("draft");
        fs::write(&draft, format!("#!/bin/sh\n{script}\n")).expect("write the hook");
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).expect("chmod the hook");
        // A file that this process wrote can stay open in another thread's forked child, and
        // running it then fails with "Text file busy". A copy made by `cp` cannot.
        run(std::process::Command::new("cp").arg(draft).arg(hooks.join(name)));
    }

    /// From now on, the server takes each push and then hangs up with no answer, before it has moved
    /// the branch. [`Remote::apply_first_postponed_push`] finishes the first of them.
    pub fn postpone_pushes(&self) {
        // This hook runs once the objects are stored. Its parent is the server's `git receive-pack`.
        self.set_hook("update", r#"echo "$1 $3 $2" >>postponed; kill -9 $PPID"#);
    }

    /// Moves the branch as that push asked, and lets later pushes work again. Returns its commit.
    #[track_caller]
    pub fn apply_first_postponed_push(&self) -> String {
        self.remove_hook("update");
        let pushes = fs::read_to_string(self.path().join("postponed")).expect("a push has come");
        let first: Vec<&str> = pushes.split_whitespace().take(3).collect();
        self.git(&[&["update-ref"], &first[..]].concat());
        first[1].to_owned()
    }

    /// Removes a hook that [`Remote::set_hook`] installed.
    pub fn remove_hook(&self, name: &str) {
        fs::remove_file(self.path().join("hooks").join(name)).expect("remove the hook");
    }
}
