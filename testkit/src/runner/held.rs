//! A gate in a step's command: the step waits there until its test lets it go on.

use std::fs;
use std::mem::MaybeUninit;
use std::path::PathBuf;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::running::Runner;
use crate::{Call, Container, wait_for};

/// A shell command that stops a step where it stands, until [`Held::release`].
pub const HOLD: &str =
    "touch /workspace/.held; until [ -e /workspace/.released ]; do sleep 0.05; done";

/// A step that has reached [`HOLD`].
pub struct Held {
    /// Its container.
    pub container: Container,
    /// Its `/workspace`, on the host.
    pub workspace: PathBuf,
}

impl Held {
    /// Lets the step go on.
    pub fn release(&self) {
        fs::write(self.workspace.join(".released"), "").expect("release the step");
    }

    /// Waits until the runner has measured the workspace as it is now, and has acted on the result.
    ///
    /// Each measurement opens the workspace's directory, which the kernel reports. The second
    /// opening shows that the first measurement is over.
    #[track_caller]
    pub fn wait_until_measured(&self) {
        let watcher = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).expect("inotify");
        // The kernel merges equal events in a row, so closings are watched to keep openings apart.
        let wanted = WatchFlags::OPEN | WatchFlags::CLOSE_NOWRITE;
        inotify::add_watch(&watcher, &self.workspace, wanted).expect("watch the workspace");
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&watcher, &mut buffer);
        let mut openings = 0;
        wait_for(|| {
            while let Ok(event) = events.next() {
                let is_of_the_workspace = event.file_name().is_none();
                if is_of_the_workspace && event.events().contains(ReadFlags::OPEN) {
                    openings += 1;
                }
            }
            if openings >= 2 { Ok(()) } else { Err(format!("{openings} measurements began")) }
        });
    }
}

impl Runner {
    /// Waits until a step has reached [`HOLD`].
    #[track_caller]
    pub fn held(&self) -> Held {
        self.all_held(1).remove(0)
    }

    /// Waits until `count` steps stand at [`HOLD`] together.
    #[track_caller]
    pub fn all_held(&self, count: usize) -> Vec<Held> {
        wait_for(|| {
            let held = self.held_now();
            if held.len() < count {
                return Err(format!("{} of {count} steps are held", held.len()));
            }
            Ok(held)
        })
    }

    /// As [`Self::held`], but gives `Err` if `call` is answered first, as it is after a timeout.
    #[track_caller]
    pub fn held_unless_answered(&self, call: &mut Call) -> Result<Held, String> {
        let held = wait_for(|| match self.held_now().pop() {
            None if !call.is_answered() => Err("no step is held".into()),
            held => Ok(held),
        });
        held.ok_or_else(|| {
            // Or the next attempt could find this step's container.
            self.assert_nothing_left();
            "the step ended before it was seen to be held".into()
        })
    }

    /// A waiting sandbox has run no command, so it is never among these. Nor is a step of a killed
    /// daemon, whose directory may not have been removed yet.
    fn held_now(&self) -> Vec<Held> {
        let mut directories = self.sandbox_directories();
        directories.retain(|directory| {
            let has = |name: &str| directory.join("workspace").join(name).exists();
            has(".held") && !has(".released") && !self.leftover_directories.contains(directory)
        });
        if directories.is_empty() {
            return Vec::new();
        }
        let held = self.containers().into_iter().filter_map(|container| {
            let directory =
                directories.iter().find(|path| path.ends_with(&container.sandbox_id))?;
            Some(Held { workspace: directory.join("workspace"), container })
        });
        held.collect()
    }
}
