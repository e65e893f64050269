//! The two ways in which `write` replaces one commit's files with another's.
//!
//! In place, an old file is removed. A layer cannot touch the layers below it, so it hides their
//! files in the ways that the kernel's overlay file system defines: a *whiteout* hides one name, and
//! an *opaque* directory hides all that the layers below have in it.

use std::collections::HashMap;
use std::io;
use std::os::fd::BorrowedFd;

use rustix::fs::{AtFlags, FileType, Mode, XattrFlags, fsetxattr, makedev, mknodat};
use sandstep_sandbox::remove_tree_at;

use super::listing::{Entry, Listing, NamedEntry};
use super::permissions::{DIRECTORY_MODE, open_dir, set_owner};
use crate::objects::Tree;
use crate::paths::GITATTRIBUTES;
use crate::settings::Owner;

/// The extended attribute that marks a directory as opaque.
pub(crate) const OPAQUE_ATTRIBUTE: &str = "trusted.overlay.opaque";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Destination {
    /// The directory that holds the old files, if there are any.
    InPlace,
    /// An empty directory, which an overlay will put over the old files.
    ThinLayer,
}

/// The old entries of a directory that are still of use, by name.
pub(super) type KeptEntries<'a> = HashMap<&'a [u8], &'a Entry>;

impl Destination {
    /// Removes the old entries of `dir` that `tree` does not have. What is left is either up to
    /// date, or a directory whose own entries can be updated.
    pub(super) fn remove_outdated<'a>(
        self,
        dir: BorrowedFd<'_>,
        old: &'a Listing,
        tree: &Tree,
    ) -> io::Result<KeptEntries<'a>> {
        // New attributes can change how any file below them is written.
        let same_attributes = tree.get(GITATTRIBUTES) == old.gitattributes;
        let mut kept = HashMap::new();
        for NamedEntry { name, entry } in &old.entries {
            let is_reusable = match entry {
                Entry::Dir(_) => tree.subtree(name).is_some(),
                Entry::Blob(_) | Entry::Submodule { .. } => entry.version() == tree.get(name),
            };
            if is_reusable && same_attributes {
                kept.insert(&**name, entry);
            } else if self == Self::InPlace {
                remove_tree_at(dir, name)?;
            } else if tree.get(name).is_none() {
                // If the tree has the name, the new entry hides the old one.
                mknodat(dir, &**name, FileType::CharacterDevice, Mode::empty(), makedev(0, 0))?;
            }
        }
        Ok(kept)
    }

    /// Makes a directory in which no old entry shows.
    pub(super) fn create_empty_directory(
        self,
        parent: BorrowedFd<'_>,
        name: &[u8],
        owner: Option<Owner>,
    ) -> io::Result<()> {
        create_directory(parent, name, owner)?;
        if self == Self::ThinLayer {
            make_opaque(parent, name)?;
        }
        Ok(())
    }

    /// Gets an old directory ready to have some of its entries replaced.
    pub(super) fn keep_directory(
        self,
        parent: BorrowedFd<'_>,
        name: &[u8],
        owner: Option<Owner>,
    ) -> io::Result<()> {
        match self {
            Self::InPlace => Ok(()),
            Self::ThinLayer => create_directory(parent, name, owner),
        }
    }
}

pub(super) fn make_opaque(parent: BorrowedFd<'_>, name: &[u8]) -> io::Result<()> {
    Ok(fsetxattr(open_dir(parent, name)?, OPAQUE_ATTRIBUTE, b"y", XattrFlags::empty())?)
}

fn create_directory(parent: BorrowedFd<'_>, name: &[u8], owner: Option<Owner>) -> io::Result<()> {
    let permissions = Mode::from_raw_mode(DIRECTORY_MODE);
    rustix::fs::mkdirat(parent, name, permissions)?;
    // This undoes the umask.
    rustix::fs::chmodat(parent, name, permissions, AtFlags::empty())?;
    Ok(set_owner(parent, name, owner)?)
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use git2::Oid;
    use rustix::fs::CWD;

    use super::*;
    use crate::objects::{GitMode, TreeEntry, Version};

    /// Whether a directory that a paused job left unfinished is still there, on the way to `tree`.
    fn keeps_unfinished_directory(gitattributes: Option<Version>, tree: &Tree) -> bool {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("dir")).unwrap();
        let unfinished =
            NamedEntry { name: (*b"dir").into(), entry: Entry::Dir(Default::default()) };
        let old = Listing { entries: vec![unfinished], gitattributes, ..Listing::default() };
        let fd = open_dir(CWD, root.path()).unwrap();
        Destination::InPlace.remove_outdated(fd.as_fd(), &old, tree).unwrap();
        root.path().join("dir").exists()
    }

    #[test]
    fn unfinished_directory_of_a_spare_checkout_is_kept_only_if_the_new_commit_has_it() {
        let version = Version { mode: GitMode::Directory, id: Oid::ZERO_SHA1 };
        let with_it = Tree { entries: vec![TreeEntry { name: (*b"dir").into(), version }] };
        assert!(keeps_unfinished_directory(None, &with_it));
        assert!(!keeps_unfinished_directory(None, &Tree::default()));

        // Its files were converted by attributes that the new commit does not have.
        let attributes = Version { mode: GitMode::File, id: Oid::ZERO_SHA1 };
        assert!(!keeps_unfinished_directory(Some(attributes), &with_it));
    }
}
