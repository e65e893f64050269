//! The snapshots of the commits that submodules were last checked out at.
//!
//! A commit's id pins its files. So a later step gets them from the mirror, and waits for no server.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use git2::Oid;

use super::snapshot::Snapshot;
use super::target::Target;
use crate::limits::MAX_HISTORY_COMMITS;
use crate::store::MirrorId;
use crate::task::lock;

const MAX_SNAPSHOTS: usize = 1024;

/// The least recently used comes first.
#[derive(Default)]
pub(crate) struct RecentSnapshots(Mutex<VecDeque<Recent>>);

struct Recent {
    /// The mirror and the depth that were asked for.
    asked: (MirrorId, i32),
    /// The depth of the mirror that had the commit.
    mirror_depth: i32,
    snapshot: Arc<Snapshot>,
}

impl RecentSnapshots {
    /// Returns the snapshot of `commit`, and `target` with the mirror that it came from.
    pub(crate) fn find(&self, target: &Target, commit: Oid) -> Option<(Target, Arc<Snapshot>)> {
        let asked = (target.mirror_id(), target.shown_depth);
        let mut all = lock(&self.0);
        let is_wanted =
            |recent: &Recent| recent.asked == asked && recent.snapshot.start_commit == Some(commit);
        let position = all.iter().position(is_wanted)?;
        let recent = all.remove(position).filter(|recent| !recent.snapshot.store.is_retired())?;
        let found = (
            Target { mirror_depth: recent.mirror_depth, ..target.clone() },
            recent.snapshot.clone(),
        );
        all.push_back(recent);
        Some(found)
    }

    /// `asked` was fetched, and gave `snapshot` from the mirror of `answered`.
    pub(crate) fn keep(&self, asked: &Target, answered: &Target, snapshot: Arc<Snapshot>) {
        let asked = (asked.mirror_id(), asked.shown_depth);
        let mut all = lock(&self.0);
        all.push_back(Recent { asked, mirror_depth: answered.mirror_depth, snapshot });
        let commits = |recent: &Recent| recent.snapshot.shown.commits.len();
        while all.len() > MAX_SNAPSHOTS
            || all.iter().map(commits).sum::<usize>() > MAX_HISTORY_COMMITS
        {
            all.pop_front();
        }
    }

    /// A snapshot keeps its store on disk, even once that is retired.
    pub(crate) fn forget_retired(&self) {
        lock(&self.0).retain(|recent| !recent.snapshot.store.is_retired());
    }
}
