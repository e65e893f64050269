//! Writing the `.git` that lets a step run `git log`, `git diff` and `git commit`.
//!
//! It names no remote and holds no credential. The runner never reads it again, so nothing that a
//! step plants in it has any effect.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, io};

use rustix::fs::CWD;
use sandstep_policy::Author;
use sandstep_sandbox::remove_tree;

use super::listing::BLOCK_BYTES;
use super::permissions::{DIRECTORY_MODE, FILE_MODE, set_mode, set_owner};
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::error::CheckoutError;
use crate::extras::Extras;
use crate::mirror::{RevisionKind, Snapshot, Target};
use crate::objects::{Blobs, HistoryPack};
use crate::settings::Owner;
use crate::store::{MirrorStore, StoredPack};

pub(super) const PACK_DIRECTORY: &str = "objects/pack";
/// The directories that hold files, beginning with `.git` itself.
pub(super) const FILLED_DIRECTORIES: [&str; 3] = ["", "objects", PACK_DIRECTORY];
pub(super) const EMPTY_DIRECTORIES: [&str; 6] =
    ["objects/info", "refs", "refs/heads", "refs/tags", "info", "hooks"];
const PACK_EXTENSIONS: [&str; 2] = ["pack", "idx"];

const SUBMODULES_CONFIG: &str = "[submodule]\n\tactive = .\n";
/// If the image has Git LFS itself, git prefers that. It must not fail for lack of a server then.
const LFS_CONFIG: &str = r#"[filter "lfs"]
	clean = sh \"$(git rev-parse --git-common-dir)/lfs-filter\" clean
	smudge = sh \"$(git rev-parse --git-common-dir)/lfs-filter\" smudge %f
[lfs]
	skipdownloaderrors = true
"#;

/// Writes or updates everything but the index. `old_packs` are those that `git_dir` already has.
pub(super) fn write(
    git_dir: &Path,
    old_packs: &[StoredPack],
    target: &Target,
    snapshot: &Snapshot,
    extras: &Extras,
) -> io::Result<()> {
    create_directories(git_dir, &FILLED_DIRECTORIES)?;
    create_directories(git_dir, &EMPTY_DIRECTORIES)?;
    let packs = snapshot.packs_for(target);
    for pack in old_packs.iter().filter(|pack| !packs.contains(pack)) {
        for extension in PACK_EXTENSIONS {
            fs::remove_file(git_dir.join(PACK_DIRECTORY).join(pack.file_name(extension)))?;
        }
    }
    for pack in packs.iter().filter(|pack| !old_packs.contains(pack)) {
        copy_pack(git_dir, &snapshot.store, pack)?;
    }
    write_refs_and_config(git_dir, target, snapshot, extras)
}

pub(super) fn create_directories(git_dir: &Path, names: &[&str]) -> io::Result<()> {
    for name in names {
        let dir = git_dir.join(name);
        fs::create_dir_all(&dir)?;
        set_mode(&dir, DIRECTORY_MODE)?;
    }
    Ok(())
}

/// Writes the small files that can differ between two steps on the same commit.
pub(super) fn write_refs_and_config(
    git_dir: &Path,
    target: &Target,
    snapshot: &Snapshot,
    extras: &Extras,
) -> io::Result<()> {
    let branch = match snapshot.kind {
        RevisionKind::Branch | RevisionKind::BaseBranch => Some(target.name.as_str()),
        RevisionKind::ListedCommit | RevisionKind::OtherRef | RevisionKind::UnlistedCommit => None,
    };
    let head = match (branch, snapshot.start_commit) {
        (None, Some(commit)) => format!("{commit}\n"),
        _ => format!("ref: refs/heads/{}\n", target.name),
    };
    let shallow: String = snapshot.shown.boundary.iter().map(|id| format!("{id}\n")).collect();
    replace_file(&git_dir.join("HEAD"), &head)?;
    replace_file(&git_dir.join("config"), &config(&target.connection.author, extras))?;
    if extras.lfs {
        replace_file(&git_dir.join("lfs-filter"), include_str!("lfs-filter.sh"))?;
    }
    replace_file(&git_dir.join("packed-refs"), &packed_refs(branch, snapshot))?;
    replace_file(&git_dir.join("shallow"), &shallow)?;

    // A symbolic ref cannot be packed.
    let base = snapshot.shown.base.as_ref();
    let origin_head = base.map(|base| format!("ref: refs/remotes/origin/{}\n", base.name));
    create_directories(git_dir, &["refs", "refs/remotes", "refs/remotes/origin"])?;
    replace_file(&git_dir.join("refs/remotes/origin/HEAD"), &origin_head.unwrap_or_default())
}

/// Writes a pack of just what the refs of `snapshot` reach, if the connection isolates history. Returns
/// the disk space that it takes. This blocks.
pub(super) fn write_own_pack(
    context: &Context,
    git_dir: &Path,
    target: &Target,
    snapshot: &Snapshot,
    cancel: &CancelFlag,
) -> Result<u64, CheckoutError> {
    if !target.connection.isolate_history || snapshot.start_commit.is_none() {
        return Ok(0);
    }
    let blobs = Blobs::open(&snapshot.store, context.mirror_spooler(cancel))?;
    let mut pack = HistoryPack::of_commits(
        &blobs.odb,
        &snapshot.shown.commits,
        &HashSet::new(),
        None,
        cancel,
    )?;
    for tag in &snapshot.shown.tags {
        pack.add_tag(tag.id)?;
    }
    create_directories(git_dir, &FILLED_DIRECTORIES)?;
    let path =
        |name: &str, extension| git_dir.join(PACK_DIRECTORY).join(format!("{name}.{extension}"));
    let sum = pack.write(
        &blobs,
        context.settings.checkout_bytes,
        &path("new", "pack"),
        &path("new", "idx"),
    )?;

    let mut bytes = 0;
    for extension in PACK_EXTENSIONS {
        let file = path(&format!("pack-{sum}"), extension);
        fs::rename(path("new", extension), &file)?;
        set_mode(&file, FILE_MODE)?;
        bytes += file.metadata()?.len().next_multiple_of(BLOCK_BYTES);
    }
    Ok(bytes)
}

pub(super) fn copy_pack(git_dir: &Path, store: &MirrorStore, pack: &StoredPack) -> io::Result<()> {
    for extension in PACK_EXTENSIONS {
        let name = pack.file_name(extension);
        let copy = git_dir.join(PACK_DIRECTORY).join(&name);
        // Through a hard link, the step could rewrite the mirror. So this must be a copy.
        fs::copy(store.pack_dir().join(&name), &copy)?;
        set_mode(&copy, FILE_MODE)?;
    }
    Ok(())
}

/// The disk space that copies of `packs` take, with their indexes.
pub(super) fn disk_bytes_of(packs: &[StoredPack]) -> u64 {
    let on_disk = |bytes: u64| bytes.next_multiple_of(BLOCK_BYTES);
    packs.iter().map(|pack| on_disk(pack.bytes) + on_disk(pack.index_bytes)).sum()
}

fn replace_file(path: &Path, content: &str) -> io::Result<()> {
    // Overwriting would be slower, because ext4 then flushes the file to disk.
    remove_tree(path)?;
    // Git treats a repository as shallow even if its `shallow` file is empty.
    if content.is_empty() {
        return Ok(());
    }
    fs::write(path, content)?;
    set_mode(path, FILE_MODE)
}

pub(super) fn set_owner_recursively(dir: &Path, owner: Option<Owner>) -> io::Result<()> {
    if owner.is_none() {
        return Ok(());
    }
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            set_owner_recursively(&entry.path(), owner)?;
        } else {
            set_owner(CWD, entry.path(), owner)?;
        }
    }
    Ok(set_owner(CWD, dir, owner)?)
}

fn config(author: &Author, extras: &Extras) -> String {
    let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!(
        "[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n\tbare = false\n\
         [gc]\n\tauto = 0\n\
         [maintenance]\n\tauto = false\n\
         [user]\n\tname = \"{}\"\n\temail = \"{}\"\n{}{}",
        escape(&author.name),
        escape(&author.email),
        if extras.lfs { LFS_CONFIG } else { "" },
        if extras.submodules.is_empty() { "" } else { SUBMODULES_CONFIG },
    )
}

/// `branch` is the branch that `HEAD` is on. A tag or a commit is checked out on none.
fn packed_refs(branch: Option<&str>, snapshot: &Snapshot) -> String {
    let mut refs = String::new();
    if let Some(branch) = branch
        && let Some(commit) = snapshot.start_commit
    {
        refs += &format!("{commit} refs/heads/{branch}\n");
        let is_base =
            |name: &String| snapshot.shown.base.as_ref().is_some_and(|base| base.name == *name);
        if let Some(remote_branch) = snapshot.start_branch.as_ref().filter(|name| !is_base(name)) {
            refs += &format!("{commit} refs/remotes/origin/{remote_branch}\n");
        }
    }
    if let Some(base) = &snapshot.shown.base {
        refs += &format!("{} refs/remotes/origin/{}\n", base.tip, base.name);
    }
    for tag in &snapshot.shown.tags {
        refs += &format!("{} {}\n", tag.id, tag.full_name);
    }
    refs
}
