//! Paths that cannot go into a commit, each with its reason.

use std::fmt;

use bstr::ByteSlice;
use sandstep_policy::quote;

use crate::limits::{
    ATTRIBUTE_NAMES, DOUBLE_STARS, FILE_BYTES, PATH_BYTES, RULE_BYTES, RULE_WORDS, TREE_DEPTH,
};

/// How many refused paths are named. The rest are only counted.
const NAMED: usize = 10;

/// Why one path is refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    /// A new directory has a `.git` of its own.
    #[error("is a nested repository (remove its .git, or ignore it)")]
    NestedRepository,
    /// Something was written in a submodule's directory.
    #[error("is a submodule (change it through a connection of its own)")]
    Submodule,
    /// Real content was written where Git LFS wants a pointer.
    #[error("is stored with Git LFS, whose content the runner cannot upload")]
    Lfs,
    /// New content was written where a filter, which the runner does not have, would encrypt it.
    #[error("is encrypted by the filter {:?}, which the runner cannot run", quote(.0))]
    Encrypted(String),
    /// The name means `.git` on some file system, or is otherwise one that git refuses.
    #[error("has a name that git reserves (rename it)")]
    ReservedName,
    /// A tracked file became a FIFO, a socket or a device.
    #[error("is no longer a file or a link")]
    SpecialFile,
    /// One file is past [`FILE_BYTES`].
    #[error("is larger than {} MiB, the limit for one file", FILE_BYTES >> 20)]
    TooLarge,
    /// The path is past [`TREE_DEPTH`] or [`PATH_BYTES`].
    #[error("is more than {TREE_DEPTH} directories deep or {PATH_BYTES} bytes long")]
    TooDeep,
    /// A rule file is past one of its limits, so its directory cannot be judged.
    #[error(
        "has more than {} MiB of rules, {RULE_WORDS} patterns and attributes or {ATTRIBUTE_NAMES} \
         different attributes, or a pattern with more than {DOUBLE_STARS} \"**/\"",
        RULE_BYTES >> 20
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
    pub(crate) fn of(path: &[u8], reason: Reason) -> Self {
        let mut refusal = Self::default();
        refusal.add(path, reason);
        refusal
    }

    pub(crate) fn add(&mut self, path: &[u8], reason: Reason) {
        self.count += 1;
        self.named.push((path.to_str_lossy().into_owned(), reason));
        self.named.sort_by(|a, b| a.0.cmp(&b.0));
        self.named.truncate(NAMED);
    }

    /// The same refusal with `mask` applied to each path. A message cuts a long path, and a secret
    /// that was cut in two would no longer be recognised.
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
