//! Paths that cannot be checked out or committed, each with its reason.
//!
//! A step or a commit chose these paths, so a message names only a few, and quotes each.

use std::fmt;

use bstr::ByteSlice;
use sandstep_policy::quote;

use crate::limits::{
    MAX_ATTRIBUTE_NAMES, MAX_CHANGED_FILE_BYTES, MAX_CHANGED_LFS_FILE_BYTES, MAX_DOUBLE_STARS,
    MAX_PATH_BYTES, MAX_PATH_DEPTH, MAX_RULE_BYTES, MAX_RULE_WORDS,
};

/// How many refused paths are named. The rest are only counted.
const MAX_NAMED_PATHS: usize = 10;

/// Why one path is refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    /// A new directory has a `.git` of its own.
    #[error("is a nested repository (remove its .git, or ignore it)")]
    NestedRepository,
    /// Something was written in the directory of a submodule that was not checked out.
    #[error("is a submodule (change it through a connection of its own)")]
    Submodule,
    /// Real content was written where Git LFS wants a pointer.
    #[error("is stored with Git LFS (set \"lfs\": true to have its content uploaded)")]
    Lfs,
    /// A commit has a pointer of Git LFS that needs an extension, or that is damaged.
    #[error("is a Git LFS pointer that the runner cannot read")]
    LfsPointer,
    /// A `.gitmodules` is too large, or is not in git's format for settings.
    #[error("cannot be read: {}", quote(.0))]
    Gitmodules(String),
    /// New content was written where a filter, which the runner does not have, would encrypt it.
    #[error("is encrypted by the filter {:?}, which the runner cannot run", quote(.0))]
    Encrypted(String),
    /// The name means `.git` on some file system, or is otherwise one that git refuses.
    #[error("has a name that git reserves (rename it)")]
    ReservedName,
    /// A tracked file became a FIFO, a socket or a device, or a commit has a link that cannot
    /// exist.
    #[error("is no longer a file or a link")]
    SpecialFile,
    /// The file is larger than a changed file may be.
    #[error("is larger than {} MiB, the limit for one file", MAX_CHANGED_FILE_BYTES >> 20)]
    TooLarge,
    /// The same, for a file that goes to Git LFS.
    #[error("is larger than {} GiB, the limit for one LFS file", MAX_CHANGED_LFS_FILE_BYTES >> 30)]
    TooLargeForLfs,
    /// The path is too deep or too long.
    #[error("is more than {MAX_PATH_DEPTH} directories deep or {MAX_PATH_BYTES} bytes long")]
    TooDeep,
    /// A `.gitignore` or `.gitattributes` is beyond one of its limits, so its rules are unknown.
    #[error(
        "has more than {} MiB of rules, {MAX_RULE_WORDS} patterns and attributes or \
         {MAX_ATTRIBUTE_NAMES} different attributes, or a pattern with more than \
         {MAX_DOUBLE_STARS} \"**/\"",
        MAX_RULE_BYTES >> 20
    )]
    Rules,
    /// The file is not text in the encoding that `.gitattributes` gives it.
    #[error("is not valid in its working-tree-encoding, {:?}", quote(.0))]
    Encoding(String),
    /// `.gitattributes` gives the file an encoding that the runner or its host does not have.
    #[error("has the working-tree-encoding {:?}, which the runner cannot convert", quote(.0))]
    UnknownEncoding(String),
}

/// One or more refused paths.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RefusedPaths {
    /// The first ten paths in sorted order, each with its reason.
    pub named: Vec<(String, Reason)>,
    /// How many paths were refused in all.
    pub count: usize,
}

impl RefusedPaths {
    pub(crate) fn add(&mut self, path: &[u8], reason: Reason) {
        self.count += 1;
        self.named.push((path.to_str_lossy().into_owned(), reason));
        self.named.sort_by(|(a, _), (b, _)| a.cmp(b));
        self.named.truncate(MAX_NAMED_PATHS);
    }

    /// The same list with `mask` applied to each path.
    ///
    /// Masking the finished message would be too late. It shortens a long path, and the mask does
    /// not recognise a secret that has been cut in two.
    #[must_use]
    pub fn masked(&self, mask: impl Fn(&str) -> String) -> Self {
        let named = self.named.iter().map(|(path, reason)| (mask(path), reason.clone()));
        Self { named: named.collect(), count: self.count }
    }
}

impl fmt::Display for RefusedPaths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (path, reason)) in self.named.iter().enumerate() {
            let separator = if index == 0 { "" } else { "; " };
            write!(f, "{separator}{:?} {reason}", quote(path))?;
        }
        match self.count - self.named.len() {
            0 => Ok(()),
            more => write!(f, "; and {more} more"),
        }
    }
}
