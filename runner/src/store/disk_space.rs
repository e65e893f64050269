//! Frees disk space when the runner starts on a full disk.
//!
//! The retention limits may be larger than the disk, and then the steps' logs can fill it. As a
//! last resort, start-up deletes the oldest logs early. It never deletes patches, records or the
//! audit log. Every function here blocks, which does no harm before the runner serves anyone.

use std::io;
use std::path::Path;

use nix::sys::statvfs::statvfs;
use sandstep_sandbox::RESERVE;
use sandstep_state::{Artifacts, with_path};
use uuid::Uuid;

/// Enough free space to open the records, and to install and try a sandbox's init.
const FREE_BYTES_TO_START: u64 = 8 << 20;
/// Steps are stopped when less than [`RESERVE`] is free, so they need somewhat more than that.
const FREE_BYTES_FOR_STEPS: u64 = RESERVE + (16 << 20);

/// Measures the free space on the disk that holds `directory`.
pub fn free_bytes_blocking(directory: &Path) -> io::Result<u64> {
    let disk = statvfs(directory).map_err(io::Error::from).map_err(with_path(directory))?;
    Ok(disk.blocks_available().saturating_mul(disk.fragment_size()))
}

/// Deletes just enough logs for the runner to start, and to write `extra_bytes` as it does so. It
/// blocks.
pub fn free_space_to_start(artifacts: &Artifacts, extra_bytes: u64) -> io::Result<()> {
    let wanted_bytes = FREE_BYTES_TO_START + extra_bytes;
    let directory = artifacts.directory();
    if !directory.exists() || free_bytes_blocking(directory)? >= wanted_bytes {
        return Ok(());
    }
    delete_logs(artifacts, &job_ids_oldest_first(artifacts)?, wanted_bytes)
}

/// Deletes just enough logs for steps to run. If deleting them all would not be enough, something
/// else has filled the disk, and they are all kept. It blocks.
pub fn free_space_for_steps(artifacts: &Artifacts) -> io::Result<()> {
    let free_bytes = free_bytes_blocking(artifacts.directory())?;
    if free_bytes >= RESERVE {
        return Ok(());
    }
    let job_ids = job_ids_oldest_first(artifacts)?;
    let log_bytes: u64 = job_ids.iter().map(|job_id| artifacts.sizes_blocking(job_id).log).sum();
    if free_bytes + log_bytes <= RESERVE {
        return Ok(());
    }
    delete_logs(artifacts, &job_ids, FREE_BYTES_FOR_STEPS)
}

fn job_ids_oldest_first(artifacts: &Artifacts) -> io::Result<Vec<Uuid>> {
    let mut job_ids: Vec<Uuid> = artifacts.list_job_ids_blocking()?.collect();
    // A job's id is a version 7 UUID, which starts with the time.
    job_ids.sort_unstable();
    job_ids.dedup();
    Ok(job_ids)
}

/// Deletes the logs of `job_ids` in order, until `wanted_bytes` are free.
///
/// The records go on counting these logs towards the retention limit. That does no harm, since they
/// are the logs that retention would delete next.
fn delete_logs(artifacts: &Artifacts, job_ids: &[Uuid], wanted_bytes: u64) -> io::Result<()> {
    // Add up the sizes instead of measuring again: some file systems report freed space only later.
    let lacking_bytes = wanted_bytes.saturating_sub(free_bytes_blocking(artifacts.directory())?);
    let mut deleted_bytes = 0;
    for job_id in job_ids {
        if deleted_bytes >= lacking_bytes {
            break;
        }
        deleted_bytes += artifacts.sizes_blocking(job_id).log;
        artifacts.discard_log_blocking(job_id);
    }
    if deleted_bytes > 0 {
        tracing::warn!(
            bytes = deleted_bytes,
            "the disk was full, so the oldest logs were removed early; lower retention.logs_bytes"
        );
    }
    Ok(())
}
