//! The directory of stored logs, patches and large results: plain files named after their job.
//! `delivery_files` has what else a step can leave here.
//!
//! Steps and jobs write here, the API and the `sandstep` command read, and retention deletes. An
//! artifact id comes from a caller, so it is parsed into an [`Artifact`] before it names a file.
//! The other job ids that this module takes come from the runner itself, and are trusted.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sandstep_protocol::{Job, Stream};
use tempfile::NamedTempFile;
use uuid::Uuid;

use crate::blocking::{DropInBackground, SharedThread, run_blocking_io};
use crate::error::{LookupError, StoreError, with_path};
use crate::payload::Payload;
use crate::spool::Spool;

/// The streams of a log, in the order in which they are sent.
pub const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];
/// The extensions of a job's files.
const EXTENSIONS: [&str; 9] = [
    "stdout",
    "stderr",
    "patch",
    "result",
    KEPT_FILES,
    PATCH_NOTE,
    SPARE_MARK,
    PROVENANCE,
    RESULT_COPY,
];
pub(crate) const KEPT_FILES: &str = "files";
pub(crate) const PATCH_NOTE: &str = "note";
pub(crate) const SESSION_NOTE: &str = "session";
pub(crate) const SPARE_MARK: &str = "spare";
pub(crate) const PROVENANCE: &str = "provenance";
pub(crate) const RESULT_COPY: &str = "output";
/// The subdirectory for files that are still being written.
const DRAFTS: &str = "drafts";
/// Sizes are rounded up to this, because even a small file takes a whole block of the disk.
const DISK_BLOCK_BYTES: u64 = 4096;

/// A parsed artifact id. It holds only a UUID and a number, so it cannot name a file outside the directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Artifact {
    /// This job's output.
    Log(Uuid),
    /// This job's changes that were not pushed.
    Patch(Uuid),
    /// The signed statement of the commit that this job pushed.
    Provenance(Uuid),
    /// One of the files that matched this job's `artifacts`.
    KeptFile(Uuid, usize),
}

impl Artifact {
    /// Parses `JOB.log`, `JOB.patch`, `JOB.provenance` or `JOB.file-NUMBER`.
    pub fn parse(id: &str) -> Option<Self> {
        let (job_id, extension) = id.split_once('.')?;
        let job_id = job_id.parse().ok()?;
        match extension {
            "log" => Some(Self::Log(job_id)),
            "patch" => Some(Self::Patch(job_id)),
            "provenance" => Some(Self::Provenance(job_id)),
            _ => Some(Self::KeptFile(job_id, extension.strip_prefix("file-")?.parse().ok()?)),
        }
    }

    /// The id of the job that the artifact belongs to.
    pub fn job(self) -> Uuid {
        match self {
            Self::Log(job_id)
            | Self::Patch(job_id)
            | Self::Provenance(job_id)
            | Self::KeptFile(job_id, _) => job_id,
        }
    }
}

impl Display for Artifact {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Log(job_id) => write!(formatter, "{job_id}.log"),
            Self::Patch(job_id) => write!(formatter, "{job_id}.patch"),
            Self::Provenance(job_id) => write!(formatter, "{job_id}.provenance"),
            Self::KeptFile(job_id, number) => write!(formatter, "{job_id}.file-{number}"),
        }
    }
}

/// The ids of the artifacts that a job has on disk.
#[derive(Default)]
pub struct ArtifactIds {
    /// `JOB.log`, if the step printed anything.
    pub log: Option<String>,
    /// `JOB.patch`, if the step left changes that were not pushed.
    pub patch: Option<String>,
}

impl ArtifactIds {
    /// The ids for a job that has a log, a patch, both or neither.
    pub fn new(job_id: impl Display, has_log: bool, has_patch: bool) -> Self {
        Self {
            log: has_log.then(|| format!("{job_id}.log")),
            patch: has_patch.then(|| format!("{job_id}.patch")),
        }
    }
}

/// The disk space that one job's files take, in bytes. A file that does not exist counts as 0.
pub struct FileSizes {
    /// Both streams of the log, and the kept files.
    pub log: u64,
    /// The patch and its note.
    pub patch: u64,
    /// The result, if it is too large for the job's row.
    pub result: u64,
    /// The provenance and the copy of a shell step's result, which are kept for as long as the record.
    pub beside_record: u64,
}

/// A file that is being written and is not an artifact yet. Dropping the draft deletes the file.
pub struct Draft(DropInBackground<NamedTempFile>);

impl Draft {
    /// Where to write.
    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

/// The directory that holds every job's files.
#[derive(Clone)]
pub struct Artifacts {
    directory: PathBuf,
    spool: Spool,
}

impl Artifacts {
    /// Creates the directory if it is missing, and deletes the drafts that a crash left. It blocks.
    pub fn open(directory: PathBuf) -> Result<Self, StoreError> {
        let artifacts = Self::existing(directory);
        let drafts = artifacts.drafts_directory();
        if drafts.exists() {
            fs::remove_dir_all(&drafts).map_err(with_path(&drafts))?;
        }
        fs::create_dir_all(&drafts).map_err(with_path(&drafts))?;
        Ok(artifacts)
    }

    /// Refers to the directory as it is, without touching it.
    pub fn existing(directory: PathBuf) -> Self {
        Self { spool: Spool::new(directory.join(DRAFTS)), directory }
    }

    /// The directory itself.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Where a file is written before it is renamed into place.
    pub fn drafts_directory(&self) -> PathBuf {
        self.directory.join(DRAFTS)
    }

    /// The runner's spool, whose files are in the drafts directory.
    pub fn spool(&self) -> &Spool {
        &self.spool
    }

    /// The file of one stream of a job's log. A stream that stayed empty has no file.
    pub fn log_path(&self, job_id: impl Display, stream: Stream) -> PathBuf {
        match stream {
            Stream::Stdout => self.path(job_id, "stdout"),
            Stream::Stderr => self.path(job_id, "stderr"),
        }
    }

    fn patch_path(&self, job_id: impl Display) -> PathBuf {
        self.path(job_id, "patch")
    }

    pub(crate) fn result_path(&self, job_id: impl Display) -> PathBuf {
        self.path(job_id, "result")
    }

    pub(crate) fn kept_file_path(&self, job_id: impl Display, number: usize) -> PathBuf {
        self.path(job_id, KEPT_FILES).join(number.to_string())
    }

    pub(crate) fn path(&self, job_id: impl Display, extension: &str) -> PathBuf {
        self.directory.join(format!("{job_id}.{extension}"))
    }

    /// Looks up which artifacts a job has on disk.
    pub async fn stored_ids(&self, job_id: impl Display) -> ArtifactIds {
        let artifacts = self.clone();
        let job_id = job_id.to_string();
        let look_up = move || io::Result::Ok(artifacts.stored_ids_blocking(&job_id));
        run_blocking_io(look_up).await.unwrap_or_default()
    }

    pub(crate) fn stored_ids_blocking(&self, job_id: &str) -> ArtifactIds {
        let has_log = STREAMS.iter().any(|stream| self.log_path(job_id, *stream).exists());
        let has_patch = self.patch_path(job_id).exists();
        ArtifactIds::new(job_id, has_log, has_patch)
    }

    /// Opens the files of one of `job`'s artifacts, in the order in which they are sent. For a
    /// log, `only_stream` picks one of the two streams.
    pub async fn read(
        &self,
        job: &Job,
        artifact: Artifact,
        only_stream: Option<Stream>,
    ) -> Result<Vec<Payload>, LookupError> {
        let is_in_record = match artifact {
            Artifact::Log(_) => job.artifact_id.is_some(),
            Artifact::Patch(_) => job.patch_artifact_id.is_some(),
            // The record does not list these. A running job may still be writing its files.
            Artifact::Provenance(_) | Artifact::KeptFile(..) => job.phase.is_none(),
        };
        let id = artifact.to_string();
        if !is_in_record {
            return Err(LookupError::NoArtifact(id));
        }
        let artifacts = self.clone();
        let open = move || {
            let path = match artifact {
                Artifact::Log(job) => return artifacts.open_streams_blocking(job, only_stream),
                Artifact::Patch(job) => artifacts.patch_path(job),
                Artifact::Provenance(job) => artifacts.path(job, PROVENANCE),
                Artifact::KeptFile(job, number) => artifacts.kept_file_path(job, number),
            };
            Ok(open_if_stored(&path)?.map(|file| vec![file]))
        };
        let opened = SharedThread::acquire().await.run(open).await.map_err(StoreError::Io)?;
        opened.ok_or(match artifact {
            Artifact::Log(_) | Artifact::Patch(_) => LookupError::ArtifactExpired(id),
            Artifact::Provenance(_) => LookupError::NoArtifact(id),
            Artifact::KeptFile(..) => LookupError::NoKeptFile(id),
        })
    }

    /// Returns `None` if neither stream is stored, and an empty list if only the unwanted one is.
    fn open_streams_blocking(
        &self,
        job_id: Uuid,
        only_stream: Option<Stream>,
    ) -> io::Result<Option<Vec<Payload>>> {
        let mut is_stored = false;
        let mut wanted = Vec::new();
        for stream in STREAMS {
            let Some(output) = self.open_log_blocking(job_id, stream)? else { continue };
            is_stored = true;
            if only_stream.is_none_or(|only| only == stream) {
                wanted.push(output);
            }
        }
        Ok(is_stored.then_some(wanted))
    }

    /// Opens one stream of a job's log, if it is stored.
    pub fn open_log_blocking(
        &self,
        job_id: impl Display,
        stream: Stream,
    ) -> io::Result<Option<Payload>> {
        open_if_stored(&self.log_path(job_id, stream))
    }

    /// Creates an empty file to write a patch to. [`Self::store_patch`] then keeps it.
    pub async fn new_draft(&self) -> io::Result<Draft> {
        let drafts = self.drafts_directory();
        run_blocking_io(move || {
            let file = NamedTempFile::new_in(drafts)?;
            Ok(Draft(DropInBackground::new(file)))
        })
        .await
    }

    /// Syncs a finished draft to the disk, and renames it to be the job's patch.
    pub async fn store_patch(&self, job_id: impl Display, draft: Draft) -> io::Result<()> {
        let path = self.patch_path(job_id);
        run_blocking_io(move || {
            let file = draft.0.into_inner();
            file.as_file().sync_data()?;
            file.persist(path)?;
            Ok(())
        })
        .await
    }

    /// Writes a large result to its file, which still needs [`Self::sync_result_blocking`].
    pub fn write_result_blocking(&self, job_id: &str, result: &[u8]) -> io::Result<Payload> {
        let path = self.result_path(job_id);
        if let Err(cause) = fs::write(&path, result) {
            self.discard_result_blocking(job_id);
            return Err(with_path(&path)(cause));
        }
        Payload::open_blocking(&path)
    }

    /// Syncs a result's file and its directory entry, so that both outlast a power cut.
    pub fn sync_result_blocking(&self, job_id: &str) -> io::Result<()> {
        for path in [&self.result_path(job_id), &self.directory] {
            let file = File::open(path).map_err(with_path(path))?;
            file.sync_all().map_err(with_path(path))?;
        }
        Ok(())
    }

    /// Opens a job's patch, if it is stored.
    pub async fn open_patch(&self, job_id: impl Display) -> io::Result<Option<File>> {
        let path = self.patch_path(job_id);
        run_blocking_io(move || if_stored(File::open(&path).map_err(with_path(&path)))).await
    }

    /// Deletes a job's patch and its note, if it has them.
    pub async fn discard_patch(&self, job_id: impl Display) {
        let artifacts = self.clone();
        let job_id = job_id.to_string();
        let discard = move || {
            artifacts.discard_patch_blocking(job_id);
            io::Result::Ok(())
        };
        let _ = run_blocking_io(discard).await;
    }

    /// Deletes a job's result file, if it has one.
    pub async fn discard_result(&self, job_id: impl Display) {
        let path = self.result_path(job_id);
        let _ = run_blocking_io(move || fs::remove_file(path)).await;
    }

    /// Deletes a job's log and its kept files, if it has any.
    pub fn discard_log_blocking(&self, job_id: impl Display) {
        for stream in STREAMS {
            let _ = fs::remove_file(self.log_path(&job_id, stream));
        }
        let _ = fs::remove_dir_all(self.path(job_id, KEPT_FILES));
    }

    /// Does what [`Self::discard_patch`] does, on the current thread.
    pub fn discard_patch_blocking(&self, job_id: impl Display) {
        for extension in ["patch", PATCH_NOTE, SPARE_MARK] {
            let _ = fs::remove_file(self.path(&job_id, extension));
        }
    }

    /// Does what [`Self::discard_result`] does, on the current thread.
    pub fn discard_result_blocking(&self, job_id: impl Display) {
        let _ = fs::remove_file(self.result_path(job_id));
    }

    /// Measures the disk space that a job's files take now.
    pub fn sizes_blocking(&self, job_id: impl Display) -> FileSizes {
        let stdout = disk_space(&self.log_path(&job_id, Stream::Stdout));
        let stderr = disk_space(&self.log_path(&job_id, Stream::Stderr));
        let kept_files =
            fs::read_dir(self.path(&job_id, KEPT_FILES)).into_iter().flatten().flatten();
        FileSizes {
            log: stdout + stderr + kept_files.map(|file| disk_space(&file.path())).sum::<u64>(),
            patch: disk_space(&self.patch_path(&job_id))
                + disk_space(&self.path(&job_id, PATCH_NOTE)),
            beside_record: disk_space(&self.path(&job_id, PROVENANCE))
                + disk_space(&self.path(&job_id, RESULT_COPY)),
            result: disk_space(&self.result_path(&job_id)),
        }
    }

    /// Finds when the last of a job's files was written, if it has any.
    pub fn last_written_blocking(&self, job_id: &Uuid) -> Option<SystemTime> {
        let modified = |extension| fs::metadata(self.path(job_id, extension)).ok()?.modified().ok();
        EXTENSIONS.into_iter().filter_map(modified).max()
    }

    /// Lists the job id of each file, in no order, so a job appears once for each of its files.
    /// Files that the runner did not name are left out. Advancing the iterator blocks too.
    pub fn list_job_ids_blocking(&self) -> io::Result<impl Iterator<Item = Uuid> + Send + use<>> {
        let entries = fs::read_dir(&self.directory).map_err(with_path(&self.directory))?;
        Ok(entries.flatten().filter_map(|entry| job_id_in(entry.file_name().to_str()?)))
    }
}

fn job_id_in(file_name: &str) -> Option<Uuid> {
    let (job_id, extension) = file_name.split_once('.')?;
    if EXTENSIONS.contains(&extension) { job_id.parse().ok() } else { None }
}

fn disk_space(path: &Path) -> u64 {
    match fs::metadata(path) {
        Ok(metadata) => metadata.len().max(1).next_multiple_of(DISK_BLOCK_BYTES),
        Err(_) => 0,
    }
}

pub(crate) fn open_if_stored(path: &Path) -> io::Result<Option<Payload>> {
    if_stored(Payload::open_blocking(path))
}

/// Turns the error of a missing file into `None`.
pub(crate) fn if_stored<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
