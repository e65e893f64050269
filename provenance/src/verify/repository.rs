//! Lists and reads commits with the `git` command.

use std::path::PathBuf;

use super::commit::RawCommit;
use super::error::VerifyError;
use super::program::run;

const MAX_RANGE_COMMITS: usize = 10_000;

/// A git repository on this machine.
pub struct Repository {
    dir: PathBuf,
}

impl Repository {
    /// The repository in or above `dir`.
    pub fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    /// The ids of one commit, or of the commits in a range such as `main..topic`, oldest first.
    pub fn commits(&self, revision: &str) -> Result<Vec<String>, VerifyError> {
        if !revision.contains("..") {
            let commit = format!("{revision}^{{commit}}");
            let id = self.git(revision, &["rev-parse", "--verify", "--end-of-options", &commit])?;
            return Ok(vec![String::from_utf8_lossy(&id).trim().to_owned()]);
        }
        let limit = format!("--max-count={}", MAX_RANGE_COMMITS + 1);
        let arguments =
            ["rev-list", "--parents", "--reverse", &limit, "--end-of-options", revision, "--"];
        let listed = self.git(revision, &arguments)?;
        let listed = String::from_utf8_lossy(&listed);
        match listed.lines().count() {
            0 => Err(VerifyError::EmptyRange(revision.to_owned())),
            1..=MAX_RANGE_COMMITS => listed.lines().map(|line| self.id_if_whole(line)).collect(),
            _ => Err(VerifyError::LongRange(MAX_RANGE_COMMITS)),
        }
    }

    /// `line` has a commit's id and the parents that git followed. A shallow clone or a graft can
    /// make those differ from the commit's own.
    fn id_if_whole(&self, line: &str) -> Result<String, VerifyError> {
        let mut ids = line.split(' ');
        let id = ids.next().unwrap_or_default().to_owned();
        if ids.eq(&self.read(&id)?.parents) { Ok(id) } else { Err(VerifyError::CutHistory(id)) }
    }

    pub(super) fn read(&self, id: &str) -> Result<RawCommit, VerifyError> {
        Ok(RawCommit::parse(&self.git(id, &["cat-file", "commit", id])?))
    }

    fn git(&self, revision: &str, arguments: &[&str]) -> Result<Vec<u8>, VerifyError> {
        // With `git replace`, a signed commit could stand in for an unsigned one.
        let outcome = run("git", b"", |git| {
            git.env("GIT_NO_LAZY_FETCH", "1").arg("--no-replace-objects");
            git.arg("-C").arg(&self.dir).args(arguments)
        })?;
        outcome.map_err(|message| VerifyError::Git { revision: revision.to_owned(), message })
    }
}
