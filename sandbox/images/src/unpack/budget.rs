//! Limits how much one image may write, and keeps it from filling the store's disk.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

use rustix::fs::fstatvfs;
use sandstep_policy::quote;
use sandstep_sandbox::RESERVE;

use crate::error::ImageError;

/// How many entries an image's layers may have in all, with the directories that they imply.
const MAX_ENTRIES: u64 = 1_000_000;
/// What an entry counts for, beside its content. So a flood of empty files reaches the limit too.
pub const ENTRY_BYTES: u64 = 4096;
/// How many bytes are written between two looks at the disk's free space.
const FREE_SPACE_INTERVAL: u64 = 8 << 20;
/// The inodes that are left for others. It is twice as many as can go between two looks.
const INODE_RESERVE: u64 = 2 * FREE_SPACE_INTERVAL / ENTRY_BYTES;

pub struct Budget {
    limit: u64,
    bytes: u64,
    entries: u64,
    next_look_at: u64,
    /// Any directory on the store's disk.
    disk: File,
}

impl Budget {
    pub fn new(limit: u64, directory: &Path) -> io::Result<Self> {
        let disk = File::open(directory)?;
        Ok(Self { limit, bytes: 0, entries: 0, next_look_at: FREE_SPACE_INTERVAL, disk })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn charge_entry(&mut self) -> Result<(), ImageError> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES {
            return Err(ImageError::invalid(format!("it has more than {MAX_ENTRIES} files")));
        }
        self.charge(ENTRY_BYTES)
    }

    /// Fails if `bytes` more would pass the limit. It charges nothing.
    pub fn check_room_for(&self, bytes: u64) -> Result<(), ImageError> {
        if self.bytes.saturating_add(bytes) > self.limit {
            return Err(ImageError::TooLarge(self.limit));
        }
        Ok(())
    }

    pub fn charge(&mut self, bytes: u64) -> Result<(), ImageError> {
        self.check_room_for(bytes)?;
        self.bytes += bytes;
        if self.bytes >= self.next_look_at {
            self.next_look_at = self.bytes + FREE_SPACE_INTERVAL;
            self.check_free_space()?;
        }
        Ok(())
    }

    /// The disk may hold the runner's records too, which need the reserve.
    fn check_free_space(&self) -> io::Result<()> {
        let disk = fstatvfs(&self.disk)?;
        if disk.f_bavail.saturating_mul(disk.f_frsize) < RESERVE + FREE_SPACE_INTERVAL {
            return Err(io::Error::new(ErrorKind::StorageFull, "its disk is nearly full"));
        }
        // Some file systems have no fixed number of inodes, and report none.
        if disk.f_files > 0 && disk.f_favail < INODE_RESERVE {
            return Err(io::Error::new(ErrorKind::StorageFull, "its disk is nearly out of inodes"));
        }
        Ok(())
    }

    /// Copies all of `source`, charging for each piece before it is written. Returns the length.
    pub fn copy(&mut self, mut source: impl Read, mut sink: impl Write) -> Result<u64, ImageError> {
        let mut buffer = [0; 32 << 10];
        let mut length = 0;
        loop {
            let count = match source.read(&mut buffer) {
                Ok(0) => return Ok(length),
                Ok(count) => count,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(unreadable(error)),
            };
            self.charge(count as u64)?;
            sink.write_all(&buffer[..count])?;
            length += count as u64;
        }
    }
}

/// The error for an archive or a layer that cannot be read. The cause may repeat hostile text.
pub fn unreadable(cause: io::Error) -> ImageError {
    ImageError::invalid(format!("its archive cannot be read: {}", quote(cause)))
}
