//! Writing one file or link of a checkout. `write` has already checked its name.
//!
//! Each is created exclusively, so this fails if anything has that name already.

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::fchown;
use std::time::{SystemTime, UNIX_EPOCH};

use git2::Oid;
use rustix::fs::{AtFlags, Mode, OFlags, Timespec, Timestamps, fchmod, utimensat};

use super::budget::Budget;
use super::listing::WrittenBlob;
use super::permissions::set_owner;
use super::stamp::Stamp;
use crate::content::{Spooler, copy_chunks};
use crate::convert::{Conversion, ConvertError, could_be_lfs_pointer, is_lfs_pointer};
use crate::error::CheckoutError;
use crate::objects::{Blobs, Version};
use crate::refusal::Reason;
use crate::rules::{FileAttributes, Filter};
use crate::settings::Owner;

/// The longest link target that Linux allows. With a lower limit here, a step could commit a link
/// that stops every later checkout.
pub(super) const MAX_LINK_BYTES: u64 = 4095;

/// One file or link that is to be written.
pub(super) struct BlobWriter<'a> {
    pub(super) dir: BorrowedFd<'a>,
    pub(super) name: &'a [u8],
    /// The whole path, for error messages.
    pub(super) path: &'a [u8],
    pub(super) version: Version,
    pub(super) owner: Option<Owner>,
    pub(super) blobs: &'a Blobs<'a>,
    pub(super) budget: &'a Budget,
}

impl BlobWriter<'_> {
    /// The link may point anywhere, because the runner never follows it.
    pub(super) fn write_link(&self, mtime: SystemTime) -> Result<WrittenBlob, CheckoutError> {
        let id = self.version.id;
        let size = self.spend_size()?;
        let mut target = Vec::new();
        if size <= MAX_LINK_BYTES {
            self.blobs.copy(id, size, &mut target)?;
        }
        if target.is_empty() || target.contains(&0) {
            return Err(CheckoutError::refused(self.path, Reason::SpecialFile));
        }
        rustix::fs::symlinkat(target, self.dir, self.name)?;
        let seconds = mtime.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let time = Timespec { tv_sec: seconds as i64, tv_nsec: 0 };
        let times = Timestamps { last_access: time, last_modification: time };
        utimensat(self.dir, self.name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        set_owner(self.dir, self.name, self.owner)?;
        let stamp = Stamp::of_entry(self.dir, self.name)?;
        Ok(WrittenBlob { version: self.version, id_on_disk: id, is_lfs_pointer: false, stamp })
    }

    pub(super) fn write_file(
        &self,
        attributes: &FileAttributes,
        mtime: SystemTime,
    ) -> Result<WrittenBlob, CheckoutError> {
        let id = self.version.id;
        let size = self.spend_size()?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let permissions = Mode::from_raw_mode(self.version.mode.bits() & 0o777);
        let mut file = File::from(rustix::fs::openat(self.dir, self.name, flags, permissions)?);
        // This undoes the umask.
        fchmod(&file, permissions)?;

        let is_lfs_pointer = attributes.filter == Some(Filter::Lfs)
            && could_be_lfs_pointer(size)
            && is_lfs_pointer(&self.blobs.content(id)?)?;
        let id_on_disk = if attributes.conversion.affects_checkout() {
            self.write_converted(&attributes.conversion, &mut file)?
        } else {
            self.blobs.copy(id, size, &mut file)?;
            id
        };
        file.set_modified(mtime)?;
        if let Some(owner) = self.owner {
            fchown(&file, Some(owner.uid), Some(owner.gid))?;
        }
        let stamp = Stamp::of_open_file(&file)?;
        Ok(WrittenBlob { version: self.version, id_on_disk, is_lfs_pointer, stamp })
    }

    /// Returns the blob id of the bytes that were written.
    fn write_converted(
        &self,
        conversion: &Conversion,
        file: &mut File,
    ) -> Result<Oid, CheckoutError> {
        let stored = self.blobs.content(self.version.id)?;
        let stored_size = stored.size();
        let spooler = Spooler { max_bytes: self.budget.max_bytes, ..self.blobs.spooler };
        let converted = match conversion.to_checkout(self.version.id, stored, spooler) {
            Ok(converted) => converted,
            Err(ConvertError::Refused(reason)) => {
                return Err(CheckoutError::refused(self.path, reason));
            }
            Err(ConvertError::TooLarge) => return Err(self.budget.too_many_bytes()),
            Err(ConvertError::Io(error)) => return Err(error.into()),
        };
        self.budget.spend_bytes(converted.size().saturating_sub(stored_size))?;
        copy_chunks(converted.reader(), file)?;
        Ok(converted.blob_id()?)
    }

    /// Takes the blob's size out of the budget, before the blob is read. Returns that size.
    fn spend_size(&self) -> Result<u64, CheckoutError> {
        let size = self.blobs.size(self.version.id)?;
        self.budget.spend_bytes(size)?;
        Ok(size)
    }
}
