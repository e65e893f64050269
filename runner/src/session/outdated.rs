//! Tells which files of an ended session are older than its last commit, and which of those hold its work.
//!
//! When a commit is rebased, the files that others changed must be written into the session. Until then
//! they differ from the commit, and a patch that had them would undo the others' work. So they are left
//! out of the last patch. That loses something only where the session has changed such a file itself.

use std::collections::BTreeSet;

use sandstep_checkout::{Checkout, Selection};
use sandstep_policy::Policy;
use sandstep_sandbox::StoppedWorkspace;

use super::changes::ChangedPaths;
use crate::step::deliver::{collect, limits_for_keeping};

/// The paths that others have changed, and whose new version the session's files may lack.
pub(super) struct Outdated {
    /// The session may have changed these too.
    pub edited: BTreeSet<String>,
    /// It has not changed these.
    pub untouched: BTreeSet<String>,
}

impl Outdated {
    /// Adds `paths`, which others have changed since `earlier`, the last commit that the session knew.
    pub async fn add(
        &mut self,
        paths: BTreeSet<String>,
        earlier: &Checkout,
        policy: &Policy,
        workspace: &StoppedWorkspace<'_>,
    ) {
        if paths.is_empty() {
            return;
        }
        let limits = limits_for_keeping(policy);
        let own_changes = collect(earlier, workspace, limits, &Selection::default()).await;
        let own_paths = own_changes.ok().map(|changes| ChangedPaths::of(&changes));
        for path in paths {
            if own_paths.as_ref().is_none_or(|own| own.may_include(&path)) {
                self.edited.insert(path);
            } else {
                self.untouched.insert(path);
            }
        }
    }

    pub fn all(&self) -> BTreeSet<String> {
        &self.edited | &self.untouched
    }
}
