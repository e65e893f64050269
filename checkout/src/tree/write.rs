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

use git2::Oid;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, fchmod};

use super::treatment::Treatment;
use super::{
    ATTRIBUTES, Blob, DIRECTORY_MODE, Entry, Filter, Listing, Rules, Stamp, Tree, check_path, give,
    join, mode, open_dir,
};
use crate::cancel::CancelFlag;
use crate::collect::{POINTER_BYTES, is_lfs_pointer};
use crate::content::{Spooler, for_each_chunk};
use crate::context::Context;
use crate::convert::ConvertError;
use crate::crew::{Crew, Queue};
use crate::limits::{CHECKOUT_ENTRIES, RULE_BYTES};
use crate::mirror::{Snapshot, Store};
use crate::objects::{Blobs, Commit, TreeEntries, read_tree};
use crate::remove::remove_at;
use crate::{CheckoutError, Owner, Reason, RefusedPaths};

/// How far files are backdated. Git in the step would otherwise distrust the index, and read every
/// file that was written in the same second as it.
const BACKDATE: Duration = Duration::from_secs(2);

/// The longest name that Linux's file systems take.
const NAME_BYTES: usize = 255;

/// The longest link that Linux makes. With less, a step could commit one that stops all checkouts.
const LINK_BYTES: u64 = 4095;

/// The entries, with a directory counting as many, that make another thread worth its start.
const SHARED_ENTRIES: usize = 256;
const DIRECTORY_WEIGHT: usize = 32;

/// Only a new tree may be paused: what an old one held beyond the pause would be forgotten.
pub(super) fn update(
    tree: &mut Tree,
    context: &Context,
    snapshot: &Snapshot,
    cancel: &CancelFlag,
    pause: &CancelFlag,
) -> Result<(), CheckoutError> {
    let job = Job {
        store: &snapshot.store,
        crew: Crew::new(),
        owner: tree.owner,
        modified: SystemTime::now() - BACKDATE,
        bytes: AtomicU64::new(0),
        count: AtomicUsize::new(0),
        max_bytes: context.settings.checkout_bytes,
        spooler: context.mirror_spooler(cancel),
        pause,
    };
    let mut writer = Writer::new(&job, Rules::default())?;
    let commit = snapshot.tip.map(|tip| Commit::read(&writer.blobs.odb, tip)).transpose()?;
    let id = commit.map(|commit| commit.tree);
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
    spooler: Spooler<'a>,
    pause: &'a CancelFlag,
}

struct Writer<'a> {
    job: &'a Job<'a>,
    blobs: Blobs<'a>,
    rules: Rules,
}

type Entries = Vec<(Box<[u8]>, Entry)>;

/// A tree entry's name, mode and id.
type Wanted = (Box<[u8]>, i32, Oid);

impl<'a> Writer<'a> {
    fn new(job: &'a Job<'a>, rules: Rules) -> Result<Self, git2::Error> {
        Ok(Self { job, blobs: Blobs::open(job.store, job.spooler)?, rules })
    }

    fn directory(
        &mut self,
        dir: BorrowedFd<'_>,
        path: &[u8],
        depth: usize,
        old: Listing,
        id: Option<Oid>,
    ) -> Result<Listing, CheckoutError> {
        let wanted = self.read_tree(path, id)?;
        // New attributes can change how any file below is written.
        let attributes = wanted.get(ATTRIBUTES);
        let same_rules =
            attributes == old.position(ATTRIBUTES).and_then(|i| old.entries[i].1.object());
        let mut kept = HashMap::new();
        for (name, entry) in old.entries {
            let keep = match (&entry, wanted.get(&name)) {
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
            if self.blobs.size(id)? > RULE_BYTES as u64 {
                return Err(refuse(Reason::Rules));
            }
            self.rules.push_attributes(path, self.blobs.odb.read(id)?.data()).map_err(refuse)?;
        }
        let weight = |(_, mode, _): &Wanted| if *mode == mode::DIR { DIRECTORY_WEIGHT } else { 1 };
        let TreeEntries(wanted) = wanted;
        let mut entries = Vec::new();
        if kept.is_empty()
            && wanted.iter().map(weight).sum::<usize>() >= SHARED_ENTRIES
            && let Some(rules) = self.rules.attributes_in_force()
        {
            entries = self.share_out(dir, path, depth, &wanted, rules)?;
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
        rules: impl Fn() -> Rules + Sync,
    ) -> Result<Entries, CheckoutError> {
        let job = self.job;
        let queue = Queue::new(wanted);
        let work = |writer: &mut Writer<'_>| -> Result<Entries, CheckoutError> {
            let mut entries = Vec::new();
            while let Some(wanted) = queue.next().filter(|_| !job.pause.is_set()) {
                let entry = writer.entry(dir, path, depth, wanted, None);
                entries.push((wanted.0.clone(), entry.inspect_err(|_| queue.close())?));
            }
            Ok(entries)
        };
        let help = || work(&mut Writer::new(job, rules())?);
        let mut entries = Vec::with_capacity(wanted.len());
        for share in job.crew.run(|| work(self), help) {
            entries.extend(share?);
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }

    fn read_tree(&self, path: &[u8], id: Option<Oid>) -> Result<TreeEntries, CheckoutError> {
        let entries = read_tree(&self.blobs.odb, id)?;
        match entries.repeated_name() {
            Some(name) => Err(refused(&join(path, name), Reason::ReservedName)),
            None => Ok(entries),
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
        self.job.spooler.cancel.check()?;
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
            let permissions = Mode::from_raw_mode(DIRECTORY_MODE);
            rustix::fs::mkdirat(dir, name, permissions)?;
            rustix::fs::chmodat(dir, name, permissions, AtFlags::empty())?;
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
        let size = self.blobs.size(id)?;
        self.spend(size, 0)?;
        if mode == mode::LINK {
            let stamp = self.link(dir, path, name, id, size)?;
            return Ok(Blob { id, on_disk: id, mode, lfs: false, stamp });
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let permissions = Mode::from_raw_mode(mode as u32 & 0o777);
        let mut file = File::from(rustix::fs::openat(dir, name, flags, permissions)?);
        fchmod(&file, permissions)?;

        let Treatment { filter, conversion } = self.rules.treatment(path)?;
        let may_be_pointer = filter == Some(Filter::Lfs) && size < POINTER_BYTES;
        let lfs = may_be_pointer && is_lfs_pointer(&self.blobs.content(id)?)?;
        let mut on_disk = id;
        if conversion.affects_checkout() {
            let stored = self.blobs.content(id)?;
            let spooler = Spooler { max_bytes: self.job.max_bytes, ..self.job.spooler };
            let converted = conversion.to_working_tree(id, stored, spooler);
            let converted = converted.map_err(|error| match error {
                ConvertError::Refused(reason) => refused(path, reason),
                ConvertError::TooLarge => self.too_many_bytes(),
                ConvertError::Io(error) => error.into(),
            })?;
            self.spend(converted.size().saturating_sub(size), 0)?;
            on_disk = converted.blob_id()?;
            for_each_chunk(converted.reader(), |chunk| file.write_all(chunk))?;
        } else {
            self.blobs.copy(id, size, &mut file)?;
        }
        file.set_modified(self.job.modified)?;
        if let Some(Owner { uid, gid }) = self.job.owner {
            std::os::unix::fs::fchown(&file, Some(uid), Some(gid))?;
        }
        Ok(Blob { id, on_disk, mode, lfs, stamp: Stamp::of(&rustix::fs::fstat(&file)?) })
    }

    fn link(
        &self,
        dir: BorrowedFd<'_>,
        path: &[u8],
        name: &[u8],
        id: Oid,
        size: u64,
    ) -> Result<Stamp, CheckoutError> {
        let mut target = Vec::new();
        if size <= LINK_BYTES {
            self.blobs.copy(id, size, &mut target)?;
        }
        if target.is_empty() || target.contains(&0) {
            return Err(refused(path, Reason::SpecialFile));
        }
        rustix::fs::symlinkat(target, dir, name)?;
        give(dir, name, self.job.owner)?;
        Ok(Stamp::at(dir, name)?)
    }

    fn too_many_bytes(&self) -> CheckoutError {
        CheckoutError::TooLarge { limit: self.job.max_bytes, unit: "bytes" }
    }

    fn spend(&self, bytes: u64, count: usize) -> Result<(), CheckoutError> {
        let job = self.job;
        let limit = job.max_bytes;
        if job.bytes.fetch_add(bytes, Ordering::Relaxed).saturating_add(bytes) > limit {
            return Err(self.too_many_bytes());
        }
        if job.count.fetch_add(count, Ordering::Relaxed) + count > CHECKOUT_ENTRIES {
            return Err(CheckoutError::TooLarge { limit: CHECKOUT_ENTRIES as u64, unit: "files" });
        }
        Ok(())
    }
}

fn refused(path: &[u8], reason: Reason) -> CheckoutError {
    CheckoutError::Refused(RefusedPaths::of(path, reason))
}
