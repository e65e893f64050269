//! Lists and removes images at the operator's word, for `sandstep image`.

use std::io;

use sandstep_policy::ImageRef;

use super::evict::Entry;
use super::layout::{Locked, Store};
use super::names::Name;

/// What a pruning did.
#[derive(Default)]
pub struct Pruned {
    /// The images whose files are gone.
    pub removed: Vec<Entry>,
    /// The images that were to go, and stay because a sandbox uses them.
    pub in_use: Vec<Entry>,
    /// The names that were asked for, and that the store did not know.
    pub unknown: Vec<ImageRef>,
}

/// Which images to remove.
pub enum Prune {
    /// Those that can be fetched again.
    Fetchable,
    /// Those, and the loaded ones too.
    All,
    /// Forgets these names, and removes each image that is left with no name.
    Named(Vec<ImageRef>),
}

impl Store {
    /// Lists the images, with the least recently used first.
    pub fn list(&self) -> io::Result<Vec<Entry>> {
        self.entries(&self.lock()?)
    }

    pub fn prune(&self, which: &Prune) -> io::Result<Pruned> {
        self.clear_leftovers()?;
        let trash = self.new_scratch("pruned")?;
        let locked = self.lock()?;
        let mut pruned = Pruned::default();
        let mut entries = self.entries(&locked)?;
        match which {
            Prune::Fetchable => entries.retain(|entry| !entry.is_loaded()),
            Prune::All => {}
            Prune::Named(names) => {
                let mut forgotten = Vec::new();
                for name in names {
                    match self.forget(&locked, name)? {
                        Some(name) => forgotten.push(name.id),
                        None => pruned.unknown.push(name.clone()),
                    }
                }
                let left = self.all_names(&locked)?;
                entries.retain(|entry| forgotten.contains(&entry.id));
                entries.retain(|entry| left.iter().all(|name| name.id != entry.id));
            }
        }
        for entry in entries {
            if self.remove(&locked, &entry, &trash)? {
                pruned.removed.push(entry);
            } else {
                pruned.in_use.push(entry);
            }
        }
        if !matches!(which, Prune::Named(_)) {
            self.forget_names_of_no_image(&locked)?;
        }
        Ok(pruned)
    }

    fn forget_names_of_no_image(&self, locked: &Locked) -> io::Result<()> {
        for name in self.all_names(locked)? {
            if !self.record_path(name.id).try_exists()? {
                self.remove_name(locked, &name)?;
            }
        }
        Ok(())
    }

    /// As in Docker, an image's digests go with its last tag.
    fn forget(&self, locked: &Locked, name: &ImageRef) -> io::Result<Option<Name>> {
        let Some(known) = self.name(name)? else { return Ok(None) };
        self.remove_name(locked, &known)?;
        let mut others = self.all_names(locked)?;
        others.retain(|other| other.id == known.id);
        if !known.is_digest() && others.iter().all(Name::is_digest) {
            others.iter().try_for_each(|other| self.remove_name(locked, other))?;
        }
        Ok(Some(known))
    }
}
