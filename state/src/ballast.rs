//! Disk space that the runner holds for its own records, in case steps fill the disk.
//!
//! The *ballast* is a directory of files that have no content, only allocated blocks. Whoever is
//! about to write to the audit log or the job records calls [`make_room`] first. On a full disk that
//! deletes a few of the files, which frees inodes too. It gives up little at a time, because a step
//! that still runs can take what it frees. Everything here blocks.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::statvfs::statvfs;

const DIRECTORY: &str = "ballast";
const PIECES: u64 = 16;
const PIECE_BYTES: u64 = 1 << 20;
/// With less than this free, the ballast gives some room up.
const ROOM_FOR_A_RECORD: u64 = 2 * PIECE_BYTES;
/// What the ballast gives up stays below this, so no step can start in that room.
const ROOM_FOR_A_STEP: u64 = 2 * ROOM_FOR_A_RECORD;
/// The ballast is taken only where steps still have more room afterwards than they must leave.
const FREE_BYTES_TO_TAKE: u64 = 64 << 20;
const FREE_INODES_TO_TAKE: u64 = 1024;

/// Gives `state_dir` a ballast from now on, and takes as much of it as the disk allows.
pub fn create(state_dir: &Path) -> io::Result<()> {
    let directory = state_dir.join(DIRECTORY);
    fs::create_dir_all(&directory)?;
    adjust(&directory)
}

/// Makes sure that a record can be written to `path`, which is directly in the state directory.
/// If the disk has room again, it takes back what was given up.
pub fn make_room(path: &Path) {
    // The write that follows reports a disk that does not work.
    let _ = adjust(&path.with_file_name(DIRECTORY));
}

/// Whether all the room that the disk of `directory` has left is needed for records.
pub fn only_records_fit(directory: &Path) -> bool {
    Free::of(directory).is_ok_and(|free| free.bytes < ROOM_FOR_A_STEP)
}

fn adjust(directory: &Path) -> io::Result<()> {
    // Two writers that both saw a full disk would give up enough room for a step.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let free = Free::of(directory)?;
    if free.bytes < ROOM_FOR_A_RECORD || free.inodes == 0 {
        give_up(directory, ROOM_FOR_A_RECORD.saturating_sub(free.bytes).max(1));
    } else if free.bytes >= FREE_BYTES_TO_TAKE && free.inodes >= FREE_INODES_TO_TAKE {
        take(directory)?;
    }
    Ok(())
}

/// The last piece is given up first and taken last. So if it is there, they all are.
fn give_up(directory: &Path, bytes: u64) {
    let deleted = (0..PIECES).rev().filter(|&n| fs::remove_file(piece(directory, n)).is_ok());
    let count = deleted.take(bytes.div_ceil(PIECE_BYTES) as usize).count();
    if count > 0 {
        tracing::warn!(mib = count, "the disk is full, so the records get room from the ballast");
    }
}

fn take(directory: &Path) -> io::Result<()> {
    let is_whole = |path: &Path| fs::metadata(path).is_ok_and(|file| file.len() == PIECE_BYTES);
    if is_whole(&piece(directory, PIECES - 1)) {
        return Ok(());
    }
    for path in (0..PIECES).map(|number| piece(directory, number)) {
        if !is_whole(&path) {
            fallocate(File::create(path)?, FallocateFlags::empty(), 0, PIECE_BYTES as i64)?;
        }
    }
    Ok(())
}

fn piece(directory: &Path, number: u64) -> PathBuf {
    directory.join(number.to_string())
}

struct Free {
    bytes: u64,
    inodes: u64,
}

impl Free {
    fn of(directory: &Path) -> io::Result<Self> {
        let disk = statvfs(directory)?;
        // A file system that does not count its inodes reports a total of 0.
        let inodes = if disk.files() == 0 { u64::MAX } else { disk.files_available() };
        Ok(Self { bytes: disk.blocks_available().saturating_mul(disk.fragment_size()), inodes })
    }
}
