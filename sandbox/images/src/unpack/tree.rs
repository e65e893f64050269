//! The tree that an image's layers are applied to, one change at a time.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::iter::successors;
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;

use rustix::fs::{
    AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, chownat, fchmod, fchown,
    futimens, linkat, mkdirat, openat, symlinkat, utimensat,
};
use rustix::io::Errno;
use sandstep_sandbox::remove_tree_at;

use super::budget::Budget;
use super::entry::{Attributes, Change, ImagePath};
use super::walk::{self, Directory, PathKey};
use crate::error::ImageError;

/// For the root, and for a directory that a layer uses without listing it.
const IMPLIED_DIRECTORY: Attributes =
    Attributes { mode: 0o755, uid: 0, gid: 0, modified: Timespec { tv_sec: 0, tv_nsec: 0 } };

pub struct Tree {
    root: Rc<Directory>,
    pub budget: Budget,
    /// Only root can give files away. For any other user, all of the files are that user's own.
    sets_owners: bool,
    /// Applied last, since a directory's mode may forbid filling it, and filling it sets its time.
    directories: HashMap<PathKey, Attributes>,
    /// The devices and FIFOs that were dropped. A hard link to one is dropped too.
    dropped: HashSet<PathKey>,
    /// What the current layer has made, and the directories above that. Its whiteouts spare these.
    made_by_layer: HashSet<PathKey>,
    /// The directories that hold nothing of lower layers, so that no second whiteout walks them.
    cleared_by_layer: HashSet<PathKey>,
}

impl Tree {
    /// Makes the directory `path`. What is put in it may count for up to `limit` bytes.
    pub fn create(path: &Path, limit: u64) -> io::Result<Self> {
        fs::create_dir(path)?;
        Ok(Self {
            root: Directory::open_root(path)?,
            budget: Budget::new(limit, path)?,
            sets_owners: rustix::process::geteuid().is_root(),
            directories: HashMap::new(),
            dropped: HashSet::new(),
            made_by_layer: HashSet::new(),
            cleared_by_layer: HashSet::new(),
        })
    }

    pub fn begin_layer(&mut self) {
        self.made_by_layer.clear();
        self.cleared_by_layer.clear();
    }

    /// `content` is read only for a regular file.
    pub fn apply(&mut self, change: Change, content: impl Read) -> Result<(), ImageError> {
        match change {
            Change::Directory(path, attributes) => self.add_directory(&path, attributes),
            Change::File(path, attributes) => self.add_file(&path, attributes, content),
            Change::SymbolicLink { path, target, attributes } => {
                self.add_symbolic_link(&path, &target, attributes)
            }
            Change::HardLink { path, target } => self.add_hard_link(&path, &target),
            Change::Special(path) => {
                let parent = self.make_way_for(&path)?;
                self.dropped.insert(parent.key_of(&path.name));
                Ok(())
            }
            // A whiteout follows no link, or it would remove a file of another name.
            Change::Whiteout(path) => match walk::without_links(&self.root, &path.parents)? {
                Some(parent) => self.remove_lower(&parent, &path.name),
                None => Ok(()),
            },
            Change::Opaque { directory } => match walk::without_links(&self.root, &directory)? {
                Some(directory) => self.clear_lower(&directory),
                None => Ok(()),
            },
            Change::Nothing => Ok(()),
        }
    }

    /// Gives the directories their attributes, and returns what the tree counts for.
    pub fn finish(self) -> Result<u64, ImageError> {
        self.finish_directory(&self.root)?;
        Ok(self.budget.bytes())
    }

    fn finish_directory(&self, directory: &Rc<Directory>) -> Result<(), ImageError> {
        directory.for_each_name(|name| match directory.child(name)? {
            Some(child) => self.finish_directory(&child),
            None => Ok(()),
        })?;
        let attributes = self.directories.get(&directory.key).unwrap_or(&IMPLIED_DIRECTORY);
        self.set_attributes(directory, *attributes)
    }

    fn add_directory(
        &mut self,
        path: &ImagePath,
        attributes: Attributes,
    ) -> Result<(), ImageError> {
        let parent = self.parent_of(path)?;
        if parent.type_of(&path.name)? != Some(FileType::Directory) {
            remove_tree_at(parent.as_fd(), &path.name)?;
            mkdirat(&parent, &path.name, Mode::RWXU)?;
        }
        self.directories.insert(parent.key_of(&path.name), attributes);
        Ok(())
    }

    fn add_file(
        &mut self,
        path: &ImagePath,
        attributes: Attributes,
        content: impl Read,
    ) -> Result<(), ImageError> {
        let parent = self.make_way_for(path)?;
        // With `EXCL`, the kernel follows no link.
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(openat(&parent, &path.name, flags, Mode::RUSR)?);
        self.budget.copy(content, &file)?;
        self.set_attributes(&file, attributes)
    }

    fn add_symbolic_link(
        &mut self,
        path: &ImagePath,
        target: &[u8],
        attributes: Attributes,
    ) -> Result<(), ImageError> {
        let parent = self.make_way_for(path)?;
        symlinkat(target, &parent, &path.name)?;
        utimensat(&parent, &path.name, &times_of(attributes), AtFlags::SYMLINK_NOFOLLOW)?;
        if self.sets_owners {
            let uid = Some(Uid::from_raw(attributes.uid));
            let gid = Some(Gid::from_raw(attributes.gid));
            chownat(&parent, &path.name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)
                .map_err(|error| cannot_give_away(attributes, error))?;
        }
        Ok(())
    }

    fn add_hard_link(&mut self, path: &ImagePath, target: &ImagePath) -> Result<(), ImageError> {
        let no_target = || path.refuse("is a hard link to no file of the image");
        let parent = self.make_way_for(path)?;
        let target_parent = walk::follow(&self.root, &target.parents, |_, _| Err(no_target()))?;
        match target_parent.type_of(&target.name)? {
            None if self.dropped.contains(&target_parent.key_of(&target.name)) => return Ok(()),
            None | Some(FileType::Directory) => return Err(no_target()),
            Some(_) => {}
        }
        // Without `SYMLINK_FOLLOW`, a target that is a symbolic link is itself linked.
        match linkat(&target_parent, &target.name, &parent, &path.name, AtFlags::empty()) {
            Err(Errno::MLINK) => Err(path.refuse("is one hard link too many")),
            outcome => Ok(outcome?),
        }
    }

    /// Opens the parent of `path`, and removes whatever has its name there.
    fn make_way_for(&mut self, path: &ImagePath) -> Result<Rc<Directory>, ImageError> {
        let parent = self.parent_of(path)?;
        remove_tree_at(parent.as_fd(), &path.name)?;
        Ok(parent)
    }

    /// Opens the parent of `path`, making it if need be, and notes the path as the current layer's.
    fn parent_of(&mut self, path: &ImagePath) -> Result<Rc<Directory>, ImageError> {
        let parent = walk::follow(&self.root, &path.parents, |directory, name| {
            self.budget.charge_entry()?;
            self.directories.remove(&directory.key_of(name));
            note_with_parents(&mut self.made_by_layer, directory, name);
            Ok(mkdirat(directory, name, Mode::RWXU)?)
        })?;
        note_with_parents(&mut self.made_by_layer, &parent, &path.name);
        Ok(parent)
    }

    /// Removes what lower layers have at `name`, wherever in its layer the whiteout comes.
    fn remove_lower(&mut self, parent: &Rc<Directory>, name: &[u8]) -> Result<(), ImageError> {
        if !self.made_by_layer.contains(&parent.key_of(name)) {
            return Ok(remove_tree_at(parent.as_fd(), name)?);
        }
        match parent.child(name)? {
            Some(directory) => self.clear_lower(&directory),
            None => Ok(()),
        }
    }

    fn clear_lower(&mut self, directory: &Rc<Directory>) -> Result<(), ImageError> {
        if !self.cleared_by_layer.insert(directory.key) {
            return Ok(());
        }
        directory.for_each_name(|name| self.remove_lower(directory, name))
    }

    fn set_attributes(&self, file: impl AsFd, attributes: Attributes) -> Result<(), ImageError> {
        futimens(&file, &times_of(attributes))?;
        fchmod(&file, Mode::from_raw_mode(attributes.mode))?;
        if self.sets_owners {
            fchown(&file, Some(Uid::from_raw(attributes.uid)), Some(Gid::from_raw(attributes.gid)))
                .map_err(|error| cannot_give_away(attributes, error))?;
        }
        Ok(())
    }
}

fn note_with_parents(paths: &mut HashSet<PathKey>, parent: &Directory, name: &[u8]) {
    paths.insert(parent.key_of(name));
    let parents = successors(Some(parent), |directory| directory.parent.as_deref());
    paths.extend(parents.map(|directory| directory.key));
}

fn times_of(attributes: Attributes) -> Timestamps {
    Timestamps { last_access: attributes.modified, last_modification: attributes.modified }
}

fn cannot_give_away(Attributes { uid, gid, .. }: Attributes, error: Errno) -> ImageError {
    match error {
        Errno::INVAL => ImageError::invalid(format!(
            "a file belongs to {uid}:{gid}, which the runner's user namespace does not map"
        )),
        _ => error.into(),
    }
}
