//! What a runner has on the engine and on disk, seen without asking it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::Runner;
use crate::{docker, wait_for};

/// A shell command that stops a step where it stands, until [`Held::release`].
pub const HOLD: &str =
    "touch /workspace/.held; until [ -e /workspace/.released ]; do sleep 0.05; done";

/// A step that has reached [`HOLD`].
pub struct Held {
    /// What `docker inspect` says of its container.
    pub container: Value,
    /// Its `/workspace`, on the host.
    pub workspace: PathBuf,
}

impl Held {
    /// Lets the step go on.
    pub fn release(&self) {
        fs::write(self.workspace.join(".released"), "").expect("release the step");
    }

    fn find(container: &str) -> Option<Self> {
        let container = docker::inspect("container", container)?;
        let mounts = container["Mounts"].as_array()?;
        let mount = mounts.iter().find(|mount| mount["Destination"] == "/workspace")?;
        let workspace = PathBuf::from(mount["Source"].as_str()?);
        let held = workspace.join(".held").exists() && !workspace.join(".released").exists();
        held.then_some(Self { container, workspace })
    }
}

impl Runner {
    /// The ids of its containers, running or not.
    pub fn containers(&self) -> Vec<String> {
        docker::list(&["ps", "--all", "--quiet", "--no-trunc", "--filter", &self.label_filter()])
    }

    /// The names of its volumes.
    pub fn volumes(&self) -> Vec<String> {
        docker::list(&["volume", "ls", "--quiet", "--filter", &self.label_filter()])
    }

    /// Its per-sandbox directories.
    pub fn sandbox_directories(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.state_dir().join("sandboxes")).into_iter().flatten();
        entries.flatten().map(|entry| entry.path()).collect()
    }

    /// Waits until a step has reached [`HOLD`].
    #[track_caller]
    pub fn held(&self) -> Held {
        self.all_held(1).remove(0)
    }

    /// Waits until `count` steps stand at [`HOLD`] together.
    #[track_caller]
    pub fn all_held(&self, count: usize) -> Vec<Held> {
        wait_for(|| {
            let held: Vec<Held> = self.containers().iter().filter_map(|c| Held::find(c)).collect();
            match held.len() {
                found if found >= count => Ok(held),
                found => Err(format!("{found} of {count} steps are held")),
            }
        })
    }

    /// Waits until no step has a container or a directory. Volumes belong to images, not to steps,
    /// so only a runner that has stopped must be rid of them.
    #[track_caller]
    pub fn assert_nothing_left(&self) {
        wait_for(|| match (self.containers(), self.sandbox_directories()) {
            (containers, directories) if containers.is_empty() && directories.is_empty() => Ok(()),
            left => Err(format!("left behind: {left:?}")),
        });
    }

    /// Cleans up after a daemon that could not. It may run during a panic, so it ignores failures.
    pub(super) fn remove_remains(&self) {
        if !self.state_dir().join("runner-id").exists() {
            return;
        }
        let docker = |args: &[&str]| Command::new("docker").args(args).output();
        let filter = self.label_filter();
        for (kind, quiet) in [("container", "-aq"), ("volume", "-q")] {
            let Ok(listing) = docker(&[kind, "ls", quiet, "--filter", &filter]) else { return };
            for name in String::from_utf8_lossy(&listing.stdout).lines() {
                let _ = docker(&[kind, "rm", "--force", name]);
            }
        }
    }

    fn label_filter(&self) -> String {
        format!("label=dev.sandstep.runner={}", self.id())
    }
}
