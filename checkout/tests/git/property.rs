//! Random changes give the tree that `git add -A` gives, as a commit and as a patch.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use sandstep_checkout::Settings;
use sandstep_policy::SecretMatcher;
use sandstep_sandbox::remove_tree;
use sandstep_testkit::git::{GitDaemon, Remote};

use crate::fixture::{ChangesExt, Runner, connection, tree};

const NAMES: &[&[u8]] = &[
    b"a",
    b"a.b",
    b"a-b",
    b"A",
    b"b.txt",
    b"c.log",
    b"keep.log",
    b"d.bat",
    b"e.id",
    b"build",
    b"two words",
    b"-n",
    b"tab\t",
    b"new\nline",
    b"q\"uo\\te",
    b"*",
    b"#x",
    b"\xff\xfe",
    b"caf\xc3\xa9",
    b".hidden",
    b".gitx",
];
const DIRS: &[&[u8]] = &[b"a", b"build", b"src", b"two words", b"c.log"];
const CONTENTS: &[&[u8]] = &[
    b"",
    b"one\n",
    b"two\n",
    b"no newline",
    b"one\r\ntwo\r\n",
    b"mixed\r\nends\n",
    b"lone\rcr\n",
    b"\0binary\r\n",
    b"\xff\xfe\n",
    b"$Id$\n",
    b"1\n2\n3\n4\n5\n6\n7\n8\n9\n",
];
const IGNORES: &[&str] = &[
    "*.log",
    "!keep.log",
    "build/",
    "/a",
    "!a",
    "src/**",
    "!src/b.txt",
    "**/a/*",
    "two words",
    "\\#x",
    "#x",
    "[a-b].*",
    ".*",
    "*.txt\r",
    "\\*",
    "A ",
];
const ATTRIBUTES: &[&str] = &[
    "* text=auto",
    "*.txt text",
    "*.bat text eol=crlf",
    "*.log -text",
    "a* binary",
    "*.id ident",
    "src/** eol=lf",
    "A text=auto eol=crlf",
    "\"two words\" text",
    "*.txt !text",
];

/// Makes random changes to the files under `root`.
struct Chaos {
    rng: Rng,
    root: PathBuf,
}

impl Chaos {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    /// A directory, made in place of whatever was in its way.
    fn directory(&mut self) -> PathBuf {
        let mut dir = self.root.clone();
        for _ in 0..self.rng.usize(..3) {
            dir.push(OsStr::from_bytes(self.pick(DIRS)));
            if !dir.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                remove_tree(&dir).unwrap();
                fs::create_dir(&dir).unwrap();
            }
        }
        dir
    }

    /// A path with nothing at it.
    fn vacancy(&mut self) -> PathBuf {
        let path = self.directory().join(OsStr::from_bytes(self.pick(NAMES)));
        remove_tree(&path).unwrap();
        path
    }

    fn paths(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        walk(&self.root, &mut paths);
        paths.sort();
        paths
    }

    fn existing(&mut self) -> Option<PathBuf> {
        let paths = self.paths();
        self.rng.choice(paths)
    }

    fn rules(&mut self, name: &str, lines: &[&str]) {
        let text: String = (0..3).map(|_| format!("{}\n", self.pick(lines))).collect();
        fs::write(self.directory().join(name), text).unwrap();
    }

    fn make_changes(&mut self, count: usize) {
        for _ in 0..count {
            self.change();
        }
    }

    fn change(&mut self) {
        let existing = self.existing();
        let file = existing.as_ref().filter(|path| path.symlink_metadata().unwrap().is_file());
        match (self.rng.u8(..17), &existing, file) {
            (0, Some(path), _) => remove_tree(path).unwrap(),
            (1, _, Some(file)) => {
                let mode = self.pick(&[0o644, 0o755, 0o700, 0o655, 0o600]);
                fs::set_permissions(file, Permissions::from_mode(mode)).unwrap();
            }
            (2 | 3, _, Some(file)) => fs::write(file, self.pick(CONTENTS)).unwrap(),
            (4, _, Some(file)) => {
                let mut same_size = fs::read(file).unwrap();
                same_size.reverse();
                fs::write(file, same_size).unwrap();
            }
            (5, Some(path), _) => rename(path, &self.vacancy()),
            (6, ..) => {
                let target = self.pick(&["a", "../src", "/nowhere", "one\n"]);
                symlink(target, self.vacancy()).unwrap();
            }
            (7, ..) => self.rules(".gitignore", IGNORES),
            (8, ..) => self.move_directory(),
            (9, ..) => self.swap_directories(),
            (10, _, Some(file)) => {
                // This fails, harmlessly, if making the vacancy removes the file.
                let _ = fs::hard_link(file, self.vacancy());
            }
            (11, _, Some(file)) => touch(file),
            _ => fs::write(self.vacancy(), self.pick(CONTENTS)).unwrap(),
        }
    }

    fn existing_directory(&mut self) -> Option<PathBuf> {
        let mut paths = self.paths();
        paths.retain(|path| path.symlink_metadata().unwrap().is_dir());
        self.rng.choice(paths)
    }

    /// Moves a directory away, makes another change, and may then move it back.
    fn move_directory(&mut self) {
        let Some(from) = self.existing_directory() else { return };
        let to = self.vacancy();
        rename(&from, &to);
        self.change();
        // That change may have put a link on the way to either place.
        let has_no_link = |path: &Path| path.ancestors().all(|path| !path.is_symlink());
        if self.rng.bool() && has_no_link(&from) && has_no_link(&to) {
            rename(&to, &from);
        }
    }

    fn swap_directories(&mut self) {
        let Some(one) = self.existing_directory() else { return };
        let Some(other) = self.existing_directory() else { return };
        if !one.starts_with(&other) && !other.starts_with(&one) {
            let aside = self.root.join("aside");
            fs::rename(&one, &aside).unwrap();
            fs::rename(&other, &one).unwrap();
            fs::rename(&aside, &other).unwrap();
        }
    }

    /// Each regular file, with the parts of its status that any change alters.
    fn stamps(&self) -> HashSet<(PathBuf, u64, u32, [i64; 4])> {
        let mut stamps = HashSet::new();
        for path in self.paths() {
            let file = path.symlink_metadata().unwrap();
            if file.is_file() {
                let times = [file.ctime(), file.ctime_nsec(), file.mtime(), file.mtime_nsec()];
                stamps.insert((path, file.ino(), file.mode(), times));
            }
        }
        stamps
    }

    /// Makes changes, and changes the attributes of files that it leaves alone.
    fn make_changes_and_attributes(&mut self, count: usize) {
        let before = self.stamps();
        self.make_changes(count);
        self.rules(".gitattributes", ATTRIBUTES);
        // Each changed file must differ from the index by its time. Git would otherwise convert one
        // that was only moved or made executable, or not, depending on when the second ticked.
        for (path, ..) in self.stamps().difference(&before) {
            touch(path);
        }
    }
}

fn touch(file: &Path) {
    File::open(file).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
}

/// This may fail, harmlessly: one path may be gone, be taken, or be inside the other.
fn rename(from: &Path, to: &Path) {
    if let Err(error) = fs::rename(from, to) {
        assert_ne!(error.kind(), ErrorKind::CrossesDevices);
    }
}

fn walk(dir: &Path, paths: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        if entry.file_name() != ".git" && entry.file_name() != ".gitattributes" {
            if entry.file_type().unwrap().is_dir() {
                walk(&entry.path(), paths);
            }
            paths.push(entry.path());
        }
    }
}

/// Each round starts from the commit of the one before. On an overlay, each adds a thin layer.
async fn agrees_with_git(seed: u64, rounds: usize, attributes: bool) {
    let remote = Remote::empty();
    let mut chaos = Chaos { rng: Rng::with_seed(seed), root: remote.work_tree() };
    // This commit takes ignored files too, so some files are both tracked and ignored.
    remote.commit_with("main", |_| chaos.make_changes(40));
    let daemon = GitDaemon::serve(&remote);
    let runner = Runner::with(connection(&daemon.url()), Settings::default());
    for round in 0..rounds {
        let step = runner.step("main").await;
        let copy = runner.step("main").await;
        chaos.root.clone_from(&step.dir);
        let context = format!("seed {seed}, round {round}");
        assert_eq!(step.git(&["status", "--porcelain", "--ignored"]), "", "status of {context}");
        if attributes {
            chaos.make_changes_and_attributes(12);
        } else {
            chaos.make_changes(12);
        }
        let changes = step.changes().await;
        let expected = step.tree_by_git();
        if !changes.is_empty() {
            // Every second commit is built from the stored patch, as after an approval.
            let to_push = match round % 2 {
                0 => changes.clone(),
                _ => runner.restore("main", runner.store(&step).await).await.expect(&context),
            };
            to_push.push("A step").await.expect(&context);
            let patch = copy.dir.join(".git/patch");
            changes.write_patch(&patch, &SecretMatcher::default()).await.unwrap();
            copy.git(&["apply", "--cached", patch.to_str().unwrap()]);
        }
        assert_eq!(tree(&remote, "main"), expected, "commit of {context}");
        assert_eq!(copy.git(&["write-tree"]), expected, "patch of {context}");
    }
    remote.git(&["fsck", "--strict"]);

    let updated = runner.step("main").await;
    let other_runner = runner.other();
    let written_at_once = other_runner.step("main").await;
    updated.sh(&format!("diff -r --no-dereference -x .git . {}", written_at_once.dir.display()));
}

#[tokio::test]
async fn random_changes_give_the_tree_of_git_add() {
    for seed in 0..10 {
        agrees_with_git(seed, 5, false).await;
    }
}

#[tokio::test]
async fn random_changes_under_attributes_give_the_tree_of_git_add() {
    for seed in 1000..1010 {
        agrees_with_git(seed, 5, true).await;
    }
}

/// This many commits fill a stack of layers, and have it flattened, more than once.
#[tokio::test]
async fn long_run_of_random_changes_gives_the_tree_of_git_add() {
    agrees_with_git(2000, 20, false).await;
    agrees_with_git(2001, 20, true).await;
}
