//! The repository that the shell steps edit, and its server.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};

use sandstep_testkit::git::{GitDaemon, Remote, git_command};
use sandstep_testkit::stdout_of;

use crate::measure::Samples;

const COMMITS: usize = 60;
const LINES_IN_A_FILE: usize = 28;

/// Files of about 1 KB, a hundred to a directory, served over `git://`.
pub struct Repository {
    server: GitDaemon,
    remote: Remote,
}

impl Repository {
    pub fn with_files(count: usize) -> Self {
        let remote = Remote::empty();
        let script = import_script(count).expect("write the import script");
        stdout_of(git_command(&remote.path()).args(["fast-import", "--quiet"]).stdin(script));
        remote.add_history("main", COMMITS - 1);
        remote.git(&["repack", "-adq"]);
        Self { server: GitDaemon::serve(&remote), remote }
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    pub fn tip(&self) -> String {
        self.remote.tip("main").expect("a commit")
    }

    /// Times the walk with which the server checks a pushed commit, here for the latest one. It
    /// reads every directory of the commit's parent, however little was changed.
    pub fn time_connectivity_check(&self, rounds: usize) -> Samples {
        let mut samples = Samples::default();
        for _ in 0..rounds {
            samples.time(|| self.remote.git(&["rev-list", "--objects", "--quiet", "main^!"]));
        }
        samples
    }
}

/// The first commit, for `git fast-import`, which is much quicker than adding the files from disk.
fn import_script(files: usize) -> io::Result<File> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut script = BufWriter::new(tempfile::tempfile()?);
    writeln!(script, "feature date-format=now\ncommit refs/heads/main")?;
    writeln!(script, "committer Fixture <fixture@example.com> now\ndata <<END\nAdd files\nEND")?;
    for n in 0..files {
        writeln!(script, "M 644 inline d{}/d{}/f{n}.txt\ndata <<END", n / 2000, n / 100)?;
        for _ in 0..LINES_IN_A_FILE {
            writeln!(script, "let value_{} = compute({}, {n});", rng.u16(..), rng.u8(..))?;
        }
        writeln!(script, "END")?;
    }
    let mut file = script.into_inner()?;
    file.rewind()?;
    Ok(file)
}
