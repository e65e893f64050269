//! What a runner has on its backend and on disk.
//!
//! The lists come from the kernel, Docker and the file system, not from the runner. They hold the
//! pool's waiting sandboxes as well as those of steps. To find a step's container, hold the step
//! (see `held.rs`).

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use super::running::Runner;
use crate::{Container, Containers, wait_for};

impl Runner {
    /// All that it has on its backend.
    pub fn on_backend(&self) -> Containers {
        Containers::of_runner(self.backend(), &self.id())
    }

    /// Its containers, running or not.
    pub fn containers(&self) -> Vec<Container> {
        self.on_backend().list()
    }

    /// Its per-sandbox directories.
    pub fn sandbox_directories(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.state_dir().join("sandboxes")).into_iter().flatten();
        let mut paths: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
        paths.sort();
        paths
    }

    /// How many sandboxes the runner says are waiting in its pool. One that has stopped has none.
    pub fn waiting_sandboxes(&self) -> usize {
        if UnixStream::connect(self.socket()).is_err() {
            return 0;
        }
        // The health answer has this figure too, but not while the disk is full or Docker is down.
        let metrics = self.get("/metrics").text();
        let count = metrics.lines().find_map(|line| line.strip_prefix("sandstep_warm_sandboxes "));
        count.and_then(|count| count.parse().ok()).expect("the metric of waiting sandboxes")
    }

    /// Waits until no step has a container or a directory: all that remain are those of waiting
    /// sandboxes. Volumes belong to images, not to steps, so only a runner that has stopped must be
    /// rid of them.
    #[track_caller]
    pub fn assert_nothing_left(&self) {
        wait_for(|| self.check_nothing_left());
    }

    /// Waits until the runner has no container and no directory at all, so its pool is empty too.
    #[track_caller]
    pub fn assert_no_sandboxes(&self) {
        wait_for(|| match (self.containers(), self.sandbox_directories()) {
            (containers, directories) if containers.is_empty() && directories.is_empty() => Ok(()),
            left => Err(format!("left behind: {left:?}")),
        });
    }

    /// One look of [`Self::assert_nothing_left`]. Each waiting sandbox has one container and one
    /// directory, so anything that a step left makes a count too high.
    pub fn check_nothing_left(&self) -> Result<(), String> {
        let directories = self.sandbox_directories();
        let waiting = self.waiting_sandboxes();
        if directories.len() != waiting {
            return Err(format!("{waiting} sandboxes wait, but there are {directories:?}"));
        }
        let containers = self.containers();
        if containers.len() != waiting {
            return Err(format!("{waiting} sandboxes wait, but there are {containers:?}"));
        }
        // The counts can be compared only if no sandbox came or went between them.
        if self.sandbox_directories() != directories {
            return Err("the pool is changing".into());
        }
        // A used sandbox must not pass for a waiting one, even if the runner counts it as one.
        for directory in directories {
            let workspace = fs::read_dir(directory.join("workspace"));
            if !workspace.is_ok_and(|mut entries| entries.next().is_none()) {
                return Err(format!("{} has no empty workspace", directory.display()));
            }
        }
        Ok(())
    }

    /// Cleans up after a daemon that could not. It may run during a panic, so it ignores failures.
    pub(super) fn remove_leftovers(&self) {
        if self.state_dir().join("runner-id").exists() {
            self.on_backend().remove_all();
        }
    }
}
