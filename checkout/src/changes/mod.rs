//! A step's changes, copied out of its reach, and the two ways out: a patch or a push.

mod apply;
mod needles;
mod patch;
mod push;
mod stage;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use bstr::ByteSlice;

use self::needles::Needles;
pub(crate) use self::push::PushQueues;
pub use self::push::Pushed;
pub(crate) use self::stage::Stage;
use crate::checkout::Origin;
use crate::collect::Found;
use crate::landed::CommitKey;
use crate::task::blocking;
use crate::{PushError, Refusal, StorageError};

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
    pub fn raw_paths(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.0.found.edits.iter().map(|edit| edit.path.as_slice())
    }

    /// Whether the step left everything as it was: nothing changed, and nothing was refused.
    pub fn is_empty(&self) -> bool {
        self.0.found.edits.is_empty() && self.refusal().is_none()
    }

    /// The paths that cannot be committed. With any, a push fails and the patch holds the rest.
    pub fn refusal(&self) -> Option<&Refusal> {
        Some(&self.0.found.refusal).filter(|refusal| refusal.count() > 0)
    }

    /// The first changed path whose name, link target or new content holds one of `needles`, with
    /// any needle in the path itself shown as `***`. An empty needle matches nothing.
    pub async fn find(&self, needles: &[Vec<u8>]) -> Result<Option<String>, StorageError> {
        let (staged, needles) = (self.0.clone(), needles.to_vec());
        blocking(move |cancel| Needles::new(&needles)?.first_path(&staged, cancel)).await
    }

    /// Writes the patch to a file.
    pub async fn save_patch(&self, path: &Path) -> Result<(), StorageError> {
        self.save_patch_masked(path, &[]).await
    }

    /// Writes the patch to a file, as if each of `needles` had been `***` in every name and file,
    /// before and after the step. A hunk that needs a masked line of the old file will not apply.
    pub async fn save_patch_masked(
        &self,
        path: &Path,
        needles: &[Vec<u8>],
    ) -> Result<(), StorageError> {
        let (staged, path, needles) = (self.0.clone(), path.to_owned(), needles.to_vec());
        blocking(move |cancel| {
            let mut file = BufWriter::new(File::create(path)?);
            patch::write(&staged, &Needles::new(&needles)?, &mut file, cancel)?;
            Ok(file.flush()?)
        })
        .await
    }

    /// Commits the changes on the branch's current tip, as the connection's author, and pushes.
    ///
    /// Once the objects are being sent a push cannot be called off, so one whose future is dropped
    /// may still land. It keeps its place in the branch's queue until it has ended.
    pub async fn push(&self, message: &str) -> Result<Pushed, PushError> {
        self.land(message, None).await
    }

    /// [`Changes::push`], unless a commit made under `key` is on the branch: then that one is
    /// returned, with [`Pushed::earlier`] set, whatever these changes are.
    ///
    /// `key` is a digest in hex, and goes in the commit's `Sandstep-Key` trailer. The search is
    /// bounded by [`KEY_LIFETIME`](crate::limits::KEY_LIFETIME) and
    /// [`KEY_COMMITS`](crate::limits::KEY_COMMITS). Empty or refused changes fail before it starts;
    /// [`Checkout::landed`](crate::Checkout::landed) answers for those.
    pub async fn push_once(&self, message: &str, key: &str) -> Result<Pushed, PushError> {
        self.land(message, Some(&CommitKey::parse(key).map_err(PushError::Fetch)?)).await
    }

    async fn land(&self, message: &str, key: Option<&CommitKey>) -> Result<Pushed, PushError> {
        if let Some(refusal) = self.refusal() {
            return Err(PushError::Refused(refusal.clone()));
        }
        if self.is_empty() {
            return Err(PushError::Empty);
        }
        push::run(self, message, key).await
    }
}
