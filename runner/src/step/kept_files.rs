//! Copies the files that match a step's `artifacts` out of its stopped sandbox.
//!
//! The step chose the names, the sizes and the content. Only regular files are read, within the limits
//! below, and the step's secrets are masked in their names and their content. A file that cannot be
//! kept gets a note in the answer, and does not fail the step.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::ControlFlow;

use sandstep_checkout::{MatchedFile, WorkspaceFiles};
use sandstep_policy::{PathGlob, format_size, quote};
use sandstep_protocol::KeptFile;
use sandstep_sandbox::StoppedWorkspace;
use sandstep_state::blocking::run_blocking_io;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::context::StepContext;
use crate::admit::{SessionWork, Work};
use crate::secrets::Mask;
use crate::store::{Artifact, Artifacts};

const MAX_FILES: usize = 256;
/// The limit on all of one step's files together.
const MAX_BYTES: u64 = 256 << 20;
const MAX_PATH_BYTES: usize = 512;
/// Further files that are not kept are only counted.
const MAX_NAMED_SKIPS: usize = 20;
const PIECE_BYTES: usize = 64 << 10;

/// What an answer says about a step's `artifacts`. All of it is masked.
#[derive(Default)]
pub struct KeptFiles {
    pub files: Vec<KeptFile>,
    pub notes: Vec<String>,
}

struct Keeper {
    artifacts: Artifacts,
    job_id: Uuid,
    mask: Mask,
    kept: KeptFiles,
    /// The globs that nothing has matched yet.
    unmatched: Vec<PathGlob>,
    bytes_left: u64,
    skip_count: usize,
}

pub async fn keep(context: StepContext<'_>, workspace: &StoppedWorkspace<'_>) -> KeptFiles {
    let globs = context.step.artifacts().to_vec();
    if globs.is_empty() {
        return KeptFiles::default();
    }
    let working_directory = match context.step.work() {
        Work::Container(_) | Work::Session(SessionWork { checkout: None, .. }) => {
            WorkspaceFiles::all(workspace)
        }
        Work::Shell(_) | Work::Session(_) => WorkspaceFiles::checkout(workspace),
    };
    let mut keeper = Keeper {
        artifacts: context.runner.artifacts.clone(),
        job_id: context.job.id,
        mask: context.mask().clone(),
        kept: KeptFiles::default(),
        unmatched: globs.clone(),
        bytes_left: MAX_BYTES,
        skip_count: 0,
    };
    let search = move || {
        let searched = working_directory
            .and_then(|files| files.for_each_match(&globs, |file| keeper.visit(&file)));
        io::Result::Ok(keeper.finish(searched))
    };
    run_blocking_io(search).await.unwrap_or_else(|error| KeptFiles {
        files: Vec::new(),
        notes: vec![format!("no file was kept: {error}")],
    })
}

impl Keeper {
    fn visit(&mut self, file: &MatchedFile<'_>) -> io::Result<ControlFlow<()>> {
        self.unmatched.retain(|glob| !glob.matches(file.path));
        // The path is masked before anything can cut it.
        let path = String::from_utf8_lossy(&self.mask.bytes(file.path)).into_owned();
        match file.regular_size() {
            None => self.skip(&path, "is a link or a special file"),
            Some(_) if path.len() > MAX_PATH_BYTES => {
                self.skip(&path, &format!("has a path of over {MAX_PATH_BYTES} bytes"));
            }
            // The size is checked before anything is read, because a sparse file costs a step nothing.
            Some(size) if size > self.bytes_left => {
                let limit = format_size(MAX_BYTES);
                self.skip(&path, &format!("does not fit in the limit of {limit} for all files"));
            }
            Some(_) if self.kept.files.len() == MAX_FILES => {
                self.kept
                    .notes
                    .push(format!("more than {MAX_FILES} files match; the rest were not kept"));
                self.unmatched.clear();
                return Ok(ControlFlow::Break(()));
            }
            Some(size) => {
                self.bytes_left -= size;
                let kept = self.store(path, file.open()?.take(size))?;
                self.kept.files.push(kept);
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn store(&self, path: String, content: impl Read) -> io::Result<KeptFile> {
        let number = self.kept.files.len();
        let copy = |out: &mut File| copy_masked(content, &self.mask, out);
        let (bytes, sha256) = self.artifacts.store_kept_file_blocking(self.job_id, number, copy)?;
        let artifact_id = Artifact::KeptFile(self.job_id, number).to_string();
        Ok(KeptFile { path, artifact_id, bytes, sha256 })
    }

    fn skip(&mut self, path: &str, reason: &str) {
        self.skip_count += 1;
        if self.skip_count <= MAX_NAMED_SKIPS {
            self.kept.notes.push(format!("{:?} was not kept: it {reason}", quote(path)));
        }
    }

    fn finish(mut self, searched: io::Result<()>) -> KeptFiles {
        let notes = &mut self.kept.notes;
        if self.skip_count > MAX_NAMED_SKIPS {
            notes.push(format!("{} more files were not kept", self.skip_count - MAX_NAMED_SKIPS));
        }
        match searched {
            Err(error) => notes.push(format!("not every file was kept: {error}")),
            Ok(()) => {
                let globs = self.unmatched.iter().map(|glob| self.mask.text(glob.written()));
                notes.extend(globs.map(|glob| format!("no file matches {:?}", quote(glob))));
            }
        }
        self.kept.files.sort_by(|a, b| a.path.cmp(&b.path));
        self.kept
    }
}

/// Returns the size and the SHA-256 of what was written.
fn copy_masked(content: impl Read, mask: &Mask, out: &mut File) -> io::Result<(u64, String)> {
    let mut content = BufReader::with_capacity(PIECE_BYTES, content);
    let mut masking = mask.stream();
    let mut hash = Sha256::new();
    let mut bytes = 0;
    loop {
        let piece = content.fill_buf()?;
        let length = piece.len();
        let masked = if length == 0 { masking.finish(piece) } else { masking.push(piece) };
        out.write_all(&masked)?;
        hash.update(&masked);
        bytes += masked.len() as u64;
        if length == 0 {
            return Ok((bytes, hex::encode(hash.finalize())));
        }
        content.consume(length);
    }
}
