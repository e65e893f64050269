//! A step's changes, copied out of its reach, and the two ways out: a patch or a push.

mod apply;
mod approve;
mod patch;
mod push;
mod secrets;
mod stage;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use bstr::ByteSlice;
use sandstep_policy::SecretMatcher;

pub use self::approve::{Approved, NotApproved};
pub(crate) use self::push::PushQueues;
pub use self::push::Pushed;
use self::secrets::SecretSearch;
pub(crate) use self::stage::Stage;
use crate::checkout::Origin;
use crate::collect::Found;
use crate::objects::Blobs;
use crate::task::blocking;
use crate::{RefusedPaths, StorageError};

/// What a step changed. It does not need the step's directory, and clones share it.
#[derive(Clone)]
pub struct Changes(Arc<Staged>);

struct Staged {
    origin: Origin,
    stage: Stage,
    found: Found,
}

impl Changes {
    pub(crate) fn new(origin: Origin, stage: Stage, found: Found) -> Self {
        Self(Arc::new(Staged { origin, stage, found }))
    }

    /// The paths that were added, changed or deleted, sorted, for people to read. Bytes that are
    /// not UTF-8 are replaced, and refused paths are not among them.
    pub fn paths(&self) -> Vec<String> {
        self.raw_paths().map(|path| path.to_str_lossy().into_owned()).collect()
    }

    /// The same paths, exactly, for a policy to match.
    fn raw_paths(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.0.found.edits.iter().map(|edit| edit.path.as_slice())
    }

    /// Whether the step left everything as it was: nothing changed, and nothing was refused.
    pub fn is_empty(&self) -> bool {
        self.0.found.edits.is_empty() && self.refused_paths().is_none()
    }

    /// The paths that cannot be committed. With any, a push fails and the patch holds the rest.
    pub fn refused_paths(&self) -> Option<&RefusedPaths> {
        Some(&self.0.found.refusal).filter(|refusal| refusal.count > 0)
    }

    /// Writes the patch to a file, as if the step had written `***` for each secret that it added.
    pub async fn write_patch(
        &self,
        path: &Path,
        secrets: &SecretMatcher,
    ) -> Result<(), StorageError> {
        let path = path.to_owned();
        self.with_search(secrets, move |search| {
            let mut file = BufWriter::new(File::create(path)?);
            patch::write(search, &mut file)?;
            Ok(file.flush()?)
        })
        .await
    }

    async fn with_search<T: Send + 'static>(
        &self,
        secrets: &SecretMatcher,
        work: impl FnOnce(&SecretSearch<'_>) -> Result<T, StorageError> + Send + 'static,
    ) -> Result<T, StorageError> {
        let staged = self.0.clone();
        let matcher = secrets.clone();
        blocking(move |cancel| {
            let Origin { repos, snapshot, .. } = &staged.origin;
            let blobs = Blobs::open(&snapshot.store, repos.context().mirror_spooler(cancel))?;
            work(&SecretSearch { matcher: &matcher, staged: &staged, blobs: &blobs })
        })
        .await
    }
}
