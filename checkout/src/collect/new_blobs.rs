//! A private directory with a copy of each file that a step added or changed, named by its blob id.
//!
//! The search for secrets, the patch and the push all read these copies, so they see the same
//! bytes. The copies stay out of the mirror, because later steps get the mirror's packs: work that
//! was refused, or never pushed, must not turn up there.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use git2::Oid;

use crate::content::{Content, copy_chunks};
use crate::context::Context;
use crate::scratch::ScratchDir;

/// Clones share the directory.
#[derive(Clone)]
pub(crate) struct NewBlobs(Arc<ScratchDir>);

impl NewBlobs {
    pub(crate) fn new(context: &Context) -> io::Result<Self> {
        Ok(Self(ScratchDir::new(&context.scratch_dir)?.into()))
    }

    /// Copies `content`, whose blob id is `id`.
    pub(crate) fn add(&self, id: Oid, content: &Content) -> io::Result<()> {
        match File::create_new(self.path(id)) {
            Ok(mut file) => copy_chunks(content.reader(), &mut file),
            // Another changed file has the same content.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn content(&self, id: Oid) -> io::Result<Content> {
        Content::from_file(File::open(self.path(id))?)
    }

    fn path(&self, id: Oid) -> PathBuf {
        self.0.path().join(id.to_string())
    }
}
