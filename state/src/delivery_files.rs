//! What a step can leave in the artifacts directory besides its log, its patch and its result.
//!
//! | Name | Holds | Is removed with |
//! |---|---|---|
//! | `JOB.files/NUMBER` | A file that matched `artifacts` | The log |
//! | `JOB.note` | What a later push of the patch needs to know | The patch |
//! | `JOB.spare` | Nothing. It marks a patch that does not wait for a push | The patch |
//! | `JOB.provenance` | The signed statement of the job's commit | The record |
//! | `JOB.output` | A copy of a shell step's result, for a retry that finds the step's commit | The record |
//! | `JOB.session` | What is needed to store a session's work after a crash | The end of the session |
//!
//! The job ids come from the runner itself, and are trusted.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use tempfile::NamedTempFile;

use crate::artifacts::{
    Artifacts, KEPT_FILES, PATCH_NOTE, PROVENANCE, RESULT_COPY, SESSION_NOTE, SPARE_MARK,
    if_stored, open_if_stored,
};
use crate::error::with_path;
use crate::payload::Payload;

/// What a written file must outlast.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outlasts {
    /// The end of the runner's process. That costs no wait for the disk.
    Crash,
    /// A loss of power as well.
    PowerCut,
}

impl Artifacts {
    /// Stores what `write` writes as one of the job's kept files. After an error there is no such
    /// file. Like a log, it is not synced.
    pub fn store_kept_file_blocking<T>(
        &self,
        job_id: impl Display,
        number: usize,
        write: impl FnOnce(&mut File) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut draft = NamedTempFile::new_in(self.drafts_directory())?;
        let written = write(draft.as_file_mut())?;
        fs::create_dir_all(self.path(&job_id, KEPT_FILES))?;
        draft.persist(self.kept_file_path(job_id, number))?;
        Ok(written)
    }

    /// Stores the note of a job's patch, in place of any that it has.
    pub fn write_note_blocking(
        &self,
        job_id: &str,
        note: &[u8],
        outlasts: Outlasts,
    ) -> io::Result<()> {
        self.replace(self.path(job_id, PATCH_NOTE), note, outlasts)
    }

    /// Reads the note of a job's patch, if it has one.
    pub fn read_note_blocking(&self, job_id: &str) -> io::Result<Option<Vec<u8>>> {
        let path = self.path(job_id, PATCH_NOTE);
        if_stored(fs::read(&path).map_err(with_path(&path)))
    }

    /// Stores the note of an open session, in place of any that it has.
    pub fn write_session_note_blocking(&self, job_id: &str, note: &[u8]) -> io::Result<()> {
        self.replace(self.path(job_id, SESSION_NOTE), note, Outlasts::Crash)
    }

    /// Reads the note of a session, if it has one.
    pub fn read_session_note_blocking(&self, job_id: &str) -> io::Result<Option<Vec<u8>>> {
        let path = self.path(job_id, SESSION_NOTE);
        if_stored(fs::read(&path).map_err(with_path(&path)))
    }

    /// Deletes the note of a session, if it has one.
    pub fn discard_session_note_blocking(&self, job_id: &str) {
        let _ = fs::remove_file(self.path(job_id, SESSION_NOTE));
    }

    /// Lets retention remove the job's patch before those that wait for a push.
    pub fn mark_patch_as_spare_blocking(&self, job_id: &str) -> io::Result<()> {
        File::create(self.path(job_id, SPARE_MARK)).map(drop)
    }

    /// Whether the job's patch has that mark.
    pub fn is_patch_spare_blocking(&self, job_id: &str) -> bool {
        self.path(job_id, SPARE_MARK).exists()
    }

    /// Stores a job's provenance, in place of any that it has, and syncs it.
    pub fn write_provenance_blocking(&self, job_id: &str, statements: &[u8]) -> io::Result<()> {
        self.replace(self.path(job_id, PROVENANCE), statements, Outlasts::PowerCut)
    }

    /// Whether a job's provenance is stored.
    pub fn has_provenance_blocking(&self, job_id: impl Display) -> bool {
        self.path(job_id, PROVENANCE).exists()
    }

    /// Deletes a job's provenance, if it has any.
    pub fn discard_provenance_blocking(&self, job_id: &str) {
        let _ = fs::remove_file(self.path(job_id, PROVENANCE));
    }

    /// Stores the copy of a shell step's result, and syncs it.
    pub fn write_result_copy_blocking(&self, job_id: impl Display, copy: &[u8]) -> io::Result<()> {
        self.replace(self.path(job_id, RESULT_COPY), copy, Outlasts::PowerCut)
    }

    /// Opens that copy, if the job has one.
    pub fn open_result_copy_blocking(&self, job_id: impl Display) -> io::Result<Option<Payload>> {
        open_if_stored(&self.path(job_id, RESULT_COPY))
    }

    /// Deletes that copy, if the job has one.
    pub fn discard_result_copy_blocking(&self, job_id: &str) {
        let _ = fs::remove_file(self.path(job_id, RESULT_COPY));
    }

    /// A reader finds either the old content or the new one, whole.
    fn replace(&self, path: PathBuf, content: &[u8], outlasts: Outlasts) -> io::Result<()> {
        let write = || {
            let mut draft = NamedTempFile::new_in(self.drafts_directory())?;
            draft.write_all(content)?;
            if outlasts == Outlasts::PowerCut {
                draft.as_file().sync_data()?;
            }
            draft.persist(&path)?;
            // This covers every earlier rename in the directory too, such as that of a patch.
            if outlasts == Outlasts::PowerCut {
                File::open(self.directory())?.sync_all()?;
            }
            Ok(())
        };
        write().map_err(with_path(&path))
    }
}
