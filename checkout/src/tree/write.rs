//! Writing a commit's files over those of another, touching only what differs.
//!
//! Everything is created exclusively and relative to its parent's descriptor, so no entry of a
//! crafted tree can be written through a link that another entry made. A large new
//! directory's entries are shared out among threads.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use git2::{ErrorClass, ObjectType, Odb, Oid, Repository};
use rustix::fs::{CWD, Mode, OFlags};

use super::{
    ATTRIBUTES, Blob, Entry, Listing, Rules, Stamp, Tree, check_path, give, join, mode, open_dir,
};
use crate::crew::{Crew, Queue};
use crate::limits::{CHECKOUT_ENTRIES, RULE_BYTES, large_file_turn};
use crate::mirror::{Snapshot, Store};
use crate::remove::remove_at;
use crate::task::Cancel;
use crate::{CheckoutError, Owner, Reason, Refusal};

/// How far files are backdated. Git in the step would otherwise distrust the index, and read every
/// file that was written in the same second as it.
const BACKDATE: Duration = Duration::from_secs(2);

/// The longest name that Linux's file systems take.
const NAME_BYTES: usize = 255;

/// The longest link that Linux makes. With less, a step could commit one that stops all checkouts.
const LINK_BYTES: usize = 4095;

/// The entries, with a directory counting as many, that make another thread worth its start.
const SHARED_ENTRIES: usize = 256;
const DIRECTORY_WEIGHT: usize = 32;

/// Only a new tree may be paused: what an old one held beyond the pause would be forgotten.
pub(super) fn update(
    tree: &mut Tree,
    snapshot: &Snapshot,
    max_bytes: u64,
    cancel: &Cancel,
    pause: &Cancel,
) -> Result<(), CheckoutError> {
    let repo = snapshot.store.open()?;
    let id = snapshot.tip.map(|tip| repo.find_commit(tip).map(|c| c.tree_id())).transpose()?;
    let job = Job {
        store: &snapshot.store,
        crew: Crew::new(),
        owner: tree.owner,
        modified: SystemTime::now() - BACKDATE,
        bytes: AtomicU64::new(0),
        count: AtomicUsize::new(0),
        max_bytes,
        cancel,
        pause,
    };
    let mut writer = Writer { job: &job, repo: &repo, odb: repo.odb()?, rules: Rules::default() };
    let root = open_dir(CWD, tree.dir.path())?;
    tree.listing = writer.directory(root.as_fd(), b"", 0, std::mem::take(&mut tree.listing), id)?;
    Ok(())
}

/// What the threads that write one tree share.
struct Job<'a> {
    store: &'a Store,
    crew: Crew,
    owner: Option<Owner>,
    modified: SystemTime,
    /// Totals so far, counted on the way: a few small trees can name each other into billions.
    bytes: AtomicU64,
    count: AtomicUsize,
    max_bytes: u64,
    cancel: &'a Cancel,
    pause: &'a Cancel,
}

struct Writer<'a> {
    job: &'a Job<'a>,
    repo: &'a Repository,
    odb: Odb<'a>,
    rules: Rules,
}

type Entries = Vec<(Box<[u8]>, Entry)>;

/// A tree entry's name, mode and id.
type Wanted = (Box<[u8]>, i32, Oid);

impl Writer<'_> {
    fn directory(
        &mut self,
        dir: BorrowedFd<'_>,
        path: &[u8],
        depth: usize,
        old: Listing,
        id: Option<Oid>,
    ) -> Result<Listing, CheckoutError> {
        let wanted = self.read_tree(path, id)?;
        let find = |name: &[u8]| {
            let index = wanted.binary_search_by(|(other, ..)| (**other).cmp(name)).ok()?;
            Some((wanted[index].1, wanted[index].2))
        };
        // New attributes can change how any file below is written.
        let attributes = find(ATTRIBUTES);
        let same_rules =
            attributes == old.position(ATTRIBUTES).and_then(|i| old.entries[i].1.object());
        let mut kept = HashMap::new();
        for (name, entry) in old.entries {
            let keep = match (&entry, find(&name)) {
                (Entry::Dir(_), Some((mode::DIR, _))) => true,
                (entry, wanted) => entry.object() == wanted,
            };
            if keep && same_rules {
                kept.insert(name, entry);
            } else {
                remove_at(dir, &name)?;
            }
        }

        let attributes = attributes.filter(|(m, _)| matches!(*m, mode::FILE | mode::EXECUTABLE));
        if let Some((_, id)) = attributes {
            let refuse = |reason| refused(&join(path, ATTRIBUTES), reason);
            if self.odb.read_header(id)?.0 > RULE_BYTES {
                return Err(refuse(Reason::Rules));
            }
            self.rules.push_attributes(path, self.odb.read(id)?.data()).map_err(refuse)?;
        }
        let weight = |(_, mode, _): &Wanted| if *mode == mode::DIR { DIRECTORY_WEIGHT } else { 1 };
        let mut entries = Vec::new();
        if kept.is_empty() && wanted.iter().map(weight).sum::<usize>() >= SHARED_ENTRIES {
            entries = self.share_out(dir, path, depth, &wanted)?;
        } else {
            entries.reserve_exact(wanted.len());
            for wanted in wanted.into_iter().take_while(|_| !self.job.pause.is_set()) {
                let entry = self.entry(dir, path, depth, &wanted, kept.remove(&wanted.0))?;
                entries.push((wanted.0, entry));
            }
        }
        if attributes.is_some() {
            self.rules.pop_attributes();
        }
        let id = id.filter(|_| !self.job.pause.is_set());
        Ok(Listing::new(id, Stamp::of(&rustix::fs::fstat(dir)?), entries))
    }

    /// Writes new entries, with the help of whatever threads are free.
    fn share_out(
        &mut self,
        dir: BorrowedFd<'_>,
        path: &[u8],
        depth: usize,
        wanted: &[Wanted],
    ) -> Result<Entries, CheckoutError> {
        let (job, rules, queue) = (self.job, self.rules.attributes_in_force(), Queue::new(wanted));
        let work = |writer: &mut Writer<'_>| -> Result<Entries, CheckoutError> {
            let mut entries = Vec::new();
            while let Some(wanted) = queue.next().filter(|_| !job.pause.is_set()) {
                let entry = writer.entry(dir, path, depth, wanted, None);
                entries.push((wanted.0.clone(), entry.inspect_err(|_| queue.close())?));
            }
            Ok(entries)
        };
        let help = || {
            let repo = job.store.open()?;
            work(&mut Writer { job, repo: &repo, odb: repo.odb()?, rules: rules() })
        };
        let mut entries = Vec::with_capacity(wanted.len());
        for share in job.crew.run(|| work(self), help) {
            entries.extend(share?);
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }

    fn read_tree(&self, path: &[u8], id: Option<Oid>) -> Result<Vec<Wanted>, CheckoutError> {
        let Some(id) = id else { return Ok(Vec::new()) };
        // A malformed tree is the repository's fault, and a new mirror would not mend it.
        let tree = self.repo.find_tree(id).map_err(|error| match error.class() {
            ErrorClass::Tree => refused(path, Reason::ReservedName),
            _ => error.into(),
        })?;
        let mut wanted: Vec<Wanted> =
            tree.iter().map(|e| (e.name_bytes().into(), e.filemode(), e.id())).collect();
        wanted.sort_by(|a, b| a.0.cmp(&b.0));
        match wanted.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(twice) => Err(refused(&join(path, &twice[0].0), Reason::ReservedName)),
            None => Ok(wanted),
        }
    }

    fn entry(
        &mut self,
        dir: BorrowedFd<'_>,
        parent: &[u8],
        depth: usize,
        (name, mode, id): &Wanted,
        kept: Option<Entry>,
    ) -> Result<Entry, CheckoutError> {
        let (name, mode, id) = (&**name, *mode, *id);
        self.job.cancel.check()?;
        self.spend(0, 1)?;
        let old = match kept {
            Some(Entry::Dir(old)) if old.id != Some(id) => Some(old),
            Some(entry) => {
                let (bytes, count) = entry.weight();
                self.spend(bytes, count)?;
                return Ok(entry);
            }
            None => None,
        };
        let path = join(parent, name);
        check_path(&path, name, depth, mode == mode::LINK).map_err(|why| refused(&path, why))?;
        if name.len() > NAME_BYTES {
            return Err(refused(&path, Reason::ReservedName));
        }
        if !matches!(mode, mode::DIR | mode::SUBMODULE) {
            return Ok(Entry::Blob(self.blob(dir, &path, name, mode, id)?));
        }
        if old.is_none() {
            rustix::fs::mkdirat(dir, name, Mode::from_raw_mode(0o755))?;
            give(dir, name, self.job.owner)?;
        }
        if mode == mode::SUBMODULE {
            return Ok(Entry::Submodule(id));
        }
        let (inner, old) = (open_dir(dir, name)?, old.unwrap_or_default());
        Ok(Entry::Dir(self.directory(inner.as_fd(), &path, depth + 1, old, Some(id))?))
    }

    fn blob(
        &mut self,
        dir: BorrowedFd<'_>,
        path: &[u8],
        name: &[u8],
        mode: i32,
        id: Oid,
    ) -> Result<Blob, CheckoutError> {
        let size = self.odb.read_header(id)?.0 as u64;
        self.spend(size, 0)?;
        let _turn = large_file_turn(size);
        let object = self.odb.read(id)?;
        let stored = object.data();
        let mut on_disk = id;
        let mut lfs = false;
        let stamp = if mode == mode::LINK {
            if stored.is_empty() || stored.len() > LINK_BYTES || stored.contains(&0) {
                return Err(refused(path, Reason::SpecialFile));
            }
            rustix::fs::symlinkat(stored, dir, name)?;
            give(dir, name, self.job.owner)?;
            Stamp::at(dir, name)?
        } else {
            let how = self.rules.treatment(path)?;
            lfs = how.lfs && crate::collect::is_lfs_pointer(stored);
            let converted = self.rules.smudge(path, how, stored);
            if let Some(converted) = &converted {
                on_disk = Oid::hash_object(ObjectType::Blob, converted)?;
            }
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let permissions = Mode::from_raw_mode(mode as u32 & 0o777);
            let mut file = File::from(rustix::fs::openat(dir, name, flags, permissions)?);
            file.write_all(converted.as_deref().unwrap_or(stored))?;
            file.set_modified(self.job.modified)?;
            if let Some((uid, gid)) = self.job.owner {
                std::os::unix::fs::fchown(&file, Some(uid), Some(gid))?;
            }
            Stamp::of(&rustix::fs::fstat(&file)?)
        };
        self.spend(stamp.size.saturating_sub(size), 0)?;
        Ok(Blob { id, on_disk, mode, lfs, stamp })
    }

    fn spend(&self, bytes: u64, count: usize) -> Result<(), CheckoutError> {
        let (job, limit) = (self.job, self.job.max_bytes);
        if job.bytes.fetch_add(bytes, Ordering::Relaxed).saturating_add(bytes) > limit {
            return Err(CheckoutError::TooLarge { limit, unit: "bytes" });
        }
        if job.count.fetch_add(count, Ordering::Relaxed) + count > CHECKOUT_ENTRIES {
            return Err(CheckoutError::TooLarge { limit: CHECKOUT_ENTRIES as u64, unit: "files" });
        }
        Ok(())
    }
}

fn refused(path: &[u8], reason: Reason) -> CheckoutError {
    CheckoutError::Refused(Refusal::of(path, reason))
}
