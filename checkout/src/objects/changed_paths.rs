//! Listing the paths that differ between two trees of a mirror.
//!
//! This reports what an earlier push changed, when a retry finds that push's commit. The trees are
//! hostile: a few small ones can refer to each other so often that they describe billions of files.

use std::collections::BTreeSet;

use git2::{Odb, Oid};

use super::tree::Tree;
use crate::error::CheckoutError;
use crate::limits::{MAX_CHECKOUT_ENTRIES, MAX_EARLIER_PATHS_BYTES, MAX_PATH_DEPTH};
use crate::paths::join;

/// The files, links and submodules that differ, sorted. `None` stands for an empty tree.
pub(crate) fn changed_paths(
    odb: &Odb<'_>,
    before: Option<Oid>,
    after: Option<Oid>,
) -> Result<Vec<Vec<u8>>, CheckoutError> {
    let mut comparison = Comparison { odb, paths: Vec::new(), entries_seen: 0, paths_bytes: 0 };
    comparison.compare_directory(b"", 0, before, after)?;
    comparison.paths.sort_unstable();
    Ok(comparison.paths)
}

struct Comparison<'a> {
    odb: &'a Odb<'a>,
    paths: Vec<Vec<u8>>,
    entries_seen: usize,
    /// The memory that `paths` takes.
    paths_bytes: usize,
}

impl Comparison<'_> {
    fn compare_directory(
        &mut self,
        dir: &[u8],
        depth: usize,
        before: Option<Oid>,
        after: Option<Oid>,
    ) -> Result<(), CheckoutError> {
        if before == after {
            return Ok(());
        }
        check_limit(depth, MAX_PATH_DEPTH, "directories above a file")?;
        let before = Tree::read(self.odb, before)?;
        let after = Tree::read(self.odb, after)?;
        let entries = before.entries.iter().chain(&after.entries);
        let names: BTreeSet<&[u8]> = entries.map(|entry| &*entry.name).collect();
        self.entries_seen += names.len();
        check_limit(self.entries_seen, MAX_CHECKOUT_ENTRIES, "files")?;

        for name in names {
            let path = join(dir, name);
            self.compare_directory(&path, depth + 1, before.subtree(name), after.subtree(name))?;
            if before.leaf(name) != after.leaf(name) {
                self.paths_bytes += path.len() + size_of_val(&path);
                let unit = "bytes of paths in one commit";
                check_limit(self.paths_bytes, MAX_EARLIER_PATHS_BYTES, unit)?;
                self.paths.push(path);
            }
        }
        Ok(())
    }
}

fn check_limit(amount: usize, limit: usize, unit: &'static str) -> Result<(), CheckoutError> {
    if amount > limit {
        return Err(CheckoutError::TooLarge { limit: limit as u64, unit });
    }
    Ok(())
}
