//! A step's changes, copied out of its reach, and the two ways out: a patch or a push.

mod apply;
mod patch;
mod push;
mod stage;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use bstr::ByteSlice;

pub(crate) use self::push::PushQueues;
pub use self::push::Pushed;
pub(crate) use self::stage::Stage;
use crate::checkout::Origin;
use crate::collect::Found;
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

    /// Writes a patch that `git apply` takes at the commit that was checked out. This blocks.
    pub fn write_patch(&self, out: &mut impl Write) -> Result<(), StorageError> {
        patch::write(&self.0, out, &Default::default())
    }

    /// Writes the patch to a file.
    pub async fn save_patch(&self, path: &Path) -> Result<(), StorageError> {
        let (staged, path) = (self.0.clone(), path.to_owned());
        blocking(move |cancel| {
            let mut file = BufWriter::new(File::create(path)?);
            patch::write(&staged, &mut file, cancel)?;
            Ok(file.flush()?)
        })
        .await
    }

    /// Commits the changes on the branch's current tip, as the connection's author, and pushes.
    ///
    /// Once the objects are being sent a push cannot be called off, so one whose future is dropped
    /// may still land. It keeps its place in the branch's queue until it has ended.
    pub async fn push(&self, message: &str) -> Result<Pushed, PushError> {
        if let Some(refusal) = self.refusal() {
            return Err(PushError::Refused(refusal.clone()));
        }
        if self.is_empty() {
            return Err(PushError::Empty);
        }
        push::run(&self.0, message).await
    }
}
