//! Removes the cgroups, and any processes in them, that an earlier process of this runner left.
//!
//! Usually there are none, because the monitors and the launcher clean up after a killed runner.
//! But they can be killed with it, and the next runner may be started in another cgroup. So each
//! runner writes down where its cgroups are, in the state directory.
//!
//! That file is also a lock, which the launcher and the monitors inherit. It makes a new runner wait
//! for the old ones, which would otherwise remove the cgroup that it has just made.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use sandstep_launcher::{Cgroup, Name};
use serde::{Deserialize, Serialize};

use crate::error::HostError;

const RECORD_FILE: &str = "cgroups.json";
const RECORD_VERSION: u32 = 1;
/// How long the monitors of an earlier process get to finish by themselves.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    /// The cgroup above the runner's. The runner's own name is added to it after reading, so that a
    /// damaged record cannot lead to the cgroup of another program.
    parent: Cgroup,
}

/// The cgroup, within `parent`, that holds the cgroups of one runner's sandboxes.
pub(crate) fn runner_cgroup(parent: &Cgroup, runner_id: &str) -> Result<Cgroup, HostError> {
    let name = Name::try_from(format!("sandstep-{runner_id}")).map_err(|_| HostError::RunnerId)?;
    Ok(parent.child(&name))
}

/// Clears what the native backend left, if it last used `state_dir`. It blocks.
///
/// Call it at every start, whichever backend is then chosen. It only logs what it cannot remove.
pub fn remove_leftovers(state_dir: &Path, runner_id: &str) {
    let path = state_dir.join(RECORD_FILE);
    if let Err(error) = remove_recorded_cgroups(&path, runner_id) {
        tracing::warn!(path = %path.display(), %error, "cannot remove an earlier runner's cgroups");
    }
}

fn remove_recorded_cgroups(path: &Path, runner_id: &str) -> io::Result<()> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        outcome => outcome?,
    };
    let deadline = Instant::now() + LOCK_TIMEOUT;
    while file.try_lock().is_err() && Instant::now() < deadline {
        sleep(LOCK_POLL_INTERVAL);
    }

    let record: Record = serde_json::from_reader(io::BufReader::new(&file))?;
    if record.version != RECORD_VERSION {
        return Err(io::Error::other("a later version of Sandstep wrote this file"));
    }
    let cgroup = runner_cgroup(&record.parent, runner_id).map_err(io::Error::other)?;
    // One sandbox that is stuck must not keep the others alive.
    let outcomes: Vec<_> =
        cgroup.children().iter().map(|name| cgroup.child(name).kill_and_remove()).collect();
    outcomes.into_iter().collect::<Result<(), _>>().map_err(io::Error::other)?;
    cgroup.remove().map_err(io::Error::other)?;
    fs::remove_file(path)
}

/// Writes down where this runner's cgroups will be. Returns the file, locked. It blocks.
///
/// The file need not be synced, since no cgroup outlasts a crash of the host.
pub(crate) fn record(state_dir: &Path, parent: &Cgroup) -> Result<File, HostError> {
    let path = state_dir.join(RECORD_FILE);
    let record = Record { version: RECORD_VERSION, parent: parent.clone() };
    let write = || -> io::Result<File> {
        // This must be a new file, since a stuck monitor may still hold the lock on an old one.
        let new_path = path.with_extension("new");
        fs::write(&new_path, serde_json::to_vec(&record)?)?;
        let file = File::open(&new_path)?;
        file.try_lock()?;
        fs::rename(new_path, &path)?;
        Ok(file)
    };
    write().map_err(|cause| HostError::Storage { path: path.clone(), cause })
}
