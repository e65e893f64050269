//! The directory that holds one step's new files, each under its blob's id.
//!
//! They stay out of the mirror, whose packs are copied to later steps: work that was refused or
//! never pushed must not turn up there.

use std::fs::File;
use std::io::{self, Write};

use git2::Oid;

use crate::content::{Content, for_each_chunk};
use crate::context::Context;
use crate::scratch::ScratchDir;

pub(crate) struct Stage(ScratchDir);

impl Stage {
    pub(crate) fn new(context: &Context) -> io::Result<Self> {
        ScratchDir::new(&context.scratch_dir).map(Self)
    }

    /// Copies `content`, whose blob id is `id`.
    pub(crate) fn add(&self, id: Oid, content: &Content) -> io::Result<()> {
        match File::create_new(self.0.path().join(id.to_string())) {
            Ok(mut file) => for_each_chunk(content.reader(), |chunk| file.write_all(chunk)),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub(super) fn content(&self, id: Oid) -> io::Result<Content> {
        Content::of_file(File::open(self.0.path().join(id.to_string()))?)
    }
}
