//! Landlock rules: a second barrier, behind the read-only mounts and the namespaces.
//!
//! A sandbox may write files only where its mounts are meant to allow that, and may create no file
//! for a device. From Linux 6.12 it also cannot signal a process outside, or connect to an abstract
//! socket of one. No promise depends on these rules, since a kernel can be without Landlock.

use std::io;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use sandstep_init::layout::WORKSPACE;

/// Where a step may create, change and delete files.
const WRITABLE_DIRECTORIES: [&str; 4] = [WORKSPACE, "/tmp", "/dev/shm", "/dev/mqueue"];
/// Where a step may write to the files that are there.
const DIRECTORIES_OF_WRITABLE_FILES: [&str; 2] = ["/dev", "/proc"];

/// Applies as many of the rules as the kernel knows, which may be none.
pub fn apply(data_directories: &[PathBuf]) -> io::Result<()> {
    let all_writes = AccessFs::from_write(ABI::V3);
    let mut rules = Ruleset::default()
        // The first version of Landlock forbids moving a file to another directory, and no rule
        // can allow it. So a kernel before 5.19 gets no rules at all.
        .set_compatibility(CompatLevel::SoftRequirement)
        .handle_access(AccessFs::Refer)
        .map(|rules| rules.set_compatibility(CompatLevel::BestEffort))
        .and_then(|rules| rules.handle_access(all_writes))
        .and_then(|rules| rules.scope(Scope::from_all(ABI::V6)))
        .and_then(Ruleset::create)
        .map_err(io::Error::other)?;

    let all_but_devices = all_writes & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    let existing_files = AccessFs::WriteFile | AccessFs::Truncate;
    let allowed = WRITABLE_DIRECTORIES
        .iter()
        .map(Path::new)
        .chain(data_directories.iter().map(PathBuf::as_path))
        .map(|path| (path, all_but_devices))
        .chain(DIRECTORIES_OF_WRITABLE_FILES.map(|path| (Path::new(path), existing_files)));
    for (path, access) in allowed {
        let directory = PathFd::new(path).map_err(io::Error::other)?;
        rules = rules.add_rule(PathBeneath::new(directory, access)).map_err(io::Error::other)?;
    }
    rules.restrict_self().map(drop).map_err(io::Error::other)
}
