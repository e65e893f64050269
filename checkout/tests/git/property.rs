//! Random changes give the tree that `git add -A` gives, as a commit and as a patch.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use sandstep_checkout::{Settings, remove_tree};
use sandstep_policy::SecretMatcher;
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

    fn existing(&mut self) -> Option<PathBuf> {
        let mut paths = Vec::new();
        walk(&self.root, &mut paths);
        paths.sort();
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
        match (self.rng.u8(..12), &existing, file) {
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
            (5, Some(path), _) => {
                // This fails, harmlessly, when one path is inside the other.
                let _ = fs::rename(path, self.vacancy());
            }
            (6, ..) => {
                let target = self.pick(&["a", "../src", "/nowhere", "one\n"]);
                symlink(target, self.vacancy()).unwrap();
            }
            (7, ..) => self.rules(".gitignore", IGNORES),
            _ => fs::write(self.vacancy(), self.pick(CONTENTS)).unwrap(),
        }
    }

    /// Makes every file differ from the index by its time. Git would otherwise convert one that
    /// was only moved or made executable, or not, depending on when the second ticked.
    fn touch_all(&self) {
        let mut paths = Vec::new();
        walk(&self.root, &mut paths);
        for path in paths.iter().filter(|path| path.symlink_metadata().unwrap().is_file()) {
            File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        }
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

async fn agrees_with_git(seed: u64, attributes: bool) {
    let remote = Remote::empty();
    let mut chaos = Chaos { rng: Rng::with_seed(seed), root: remote.work_tree() };
    // This commit takes ignored files too, so some files are both tracked and ignored.
    remote.commit_with("main", |_| chaos.make_changes(40));
    let daemon = GitDaemon::serve(&remote);
    let runner = Runner::with(connection(&daemon.url()), Settings::default());
    for round in 0..5 {
        let step = runner.step("main").await;
        let copy = runner.step("main").await;
        chaos.root.clone_from(&step.dir);
        chaos.make_changes(12);
        if attributes {
            chaos.rules(".gitattributes", ATTRIBUTES);
            chaos.touch_all();
        }
        let changes = step.changes().await;
        let context = format!("seed {seed}, round {round}");
        let expected = step.tree_by_git();
        if !changes.is_empty() {
            changes.push("A step").await.expect(&context);
            let patch = copy.dir.join(".git/patch");
            changes.write_patch(&patch, &SecretMatcher::default()).await.unwrap();
            copy.git(&["apply", "--cached", patch.to_str().unwrap()]);
        }
        assert_eq!(tree(&remote, "main"), expected, "commit of {context}");
        assert_eq!(copy.git(&["write-tree"]), expected, "patch of {context}");
    }
    remote.git(&["fsck", "--strict"]);
}

#[tokio::test]
async fn random_changes_give_the_tree_of_git_add() {
    for seed in 0..10 {
        agrees_with_git(seed, false).await;
    }
}

#[tokio::test]
async fn random_changes_under_attributes_give_the_tree_of_git_add() {
    for seed in 1000..1010 {
        agrees_with_git(seed, true).await;
    }
}
