//! The audit log's writer, shared between async tasks.
//!
//! Jobs, the API and policy reloads all add their entries through one [`AuditLog`]. The format and
//! the hash chain are in `sandstep_audit`. Entries that arrive together share one sync. A caller can
//! cause any number of refusals, so those are not allowed to crowd out the entries of running jobs.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sandstep_audit::{ChainHead, Event, Forwarder, Kind, Writer};
use sandstep_protocol::Job;
use tokio::sync::{Mutex, oneshot};

use crate::ballast;
use crate::blocking::run_blocking_io;
use crate::error::StoreError;
use crate::group_commit::GroupCommit;

/// Tells the task that added an entry which number and hash the entry got.
type PlaceSender = oneshot::Sender<ChainHead>;

/// The audit log, to which any number of tasks can add entries.
pub struct AuditLog {
    directory: PathBuf,
    writer: Arc<Mutex<Writer>>,
    entries: GroupCommit<Writer, (Event, PlaceSender)>,
    /// A refusal takes this lock first, so at most one is ever ahead of a job's entry.
    refusal_queue: Mutex<()>,
    forwarders: Vec<Forwarder>,
}

impl AuditLog {
    /// Opens the log in `directory`, or starts one there. It blocks.
    pub fn open(directory: &Path) -> Result<Self, StoreError> {
        Self::open_with(directory, Vec::new())
    }

    /// Does what [`Self::open`] does. Each new entry also goes to `forwarders`.
    pub fn open_with(directory: &Path, forwarders: Vec<Forwarder>) -> Result<Self, StoreError> {
        let writer = Arc::new(Mutex::new(Writer::open_with(directory, forwarders.clone())?));
        let path = directory.to_owned();
        let entries = GroupCommit::new(writer.clone(), move |writer, batch| {
            ballast::make_room(&path);
            let (events, senders): (Vec<Event>, Vec<PlaceSender>) = batch.into_iter().unzip();
            let places = writer.append_all(events).map_err(StoreError::AuditWrite)?;
            for (sender, place) in senders.into_iter().zip(places) {
                // This fails only if the task has given up.
                let _ = sender.send(place);
            }
            Ok(())
        });
        Ok(Self {
            directory: directory.to_owned(),
            writer,
            entries,
            refusal_queue: Mutex::default(),
            forwarders,
        })
    }

    /// Adds an entry, and returns once it is on disk.
    pub async fn record(&self, event: Event) -> Result<(), StoreError> {
        self.record_and_locate(event).await.map(drop)
    }

    /// Does what [`Self::record`] does, and returns the entry's number and hash.
    pub async fn record_and_locate(&self, event: Event) -> Result<ChainHead, StoreError> {
        let (sender, place) = oneshot::channel();
        self.entries.write((event, sender)).await?;
        place.await.map_err(|lost| StoreError::AuditWrite(io::Error::other(lost)))
    }

    /// Adds entries with one sync, and returns once they are on disk.
    pub async fn record_all(&self, events: Vec<Event>) -> Result<(), StoreError> {
        self.with_writer(move |writer| writer.append_all(events).map(drop)).await
    }

    /// Keeps a policy's text and adds its entry, and returns once both are on disk.
    pub async fn record_policy(&self, event: Event, text: String) -> Result<(), StoreError> {
        self.with_writer(move |writer| writer.append_policy(event, &text)).await
    }

    /// Adds a signature on the chain's head, which `sign` makes, and returns once it is on disk.
    pub async fn record_signature(
        &self,
        closing: bool,
        sign: impl FnOnce(&[u8]) -> io::Result<String> + Send + 'static,
    ) -> Result<(), StoreError> {
        self.with_writer(move |writer| writer.append_signature(closing, sign)).await
    }

    /// Adds the entry of a refused request, at a lower priority than other entries.
    pub async fn record_refusal(&self, event: Event) -> Result<(), StoreError> {
        let _first_in_queue = self.refusal_queue.lock().await;
        self.record(event).await
    }

    /// Fails if the log's file is gone or has been changed, so that no entry could be added.
    pub async fn check(&self) -> Result<(), StoreError> {
        self.with_writer(|writer| writer.check()).await
    }

    /// The number and hash of the last entry.
    pub async fn head(&self) -> ChainHead {
        self.writer.lock().await.head().clone()
    }

    /// What sends copies of the entries.
    pub fn forwarders(&self) -> &[Forwarder] {
        &self.forwarders
    }

    /// Gives each receiver up to `limit` to take the entries that wait for it, and sends no more.
    pub async fn stop_forwarding(&self, limit: Duration) {
        for forwarder in self.forwarders.clone() {
            let close = move || {
                forwarder.close(limit);
                io::Result::Ok(())
            };
            let _ = run_blocking_io(close).await;
        }
    }

    async fn with_writer(
        &self,
        work: impl FnOnce(&mut Writer) -> io::Result<()> + Send + 'static,
    ) -> Result<(), StoreError> {
        let mut writer = self.writer.clone().lock_owned().await;
        let directory = self.directory.clone();
        let with_room = move || {
            ballast::make_room(&directory);
            work(&mut writer)
        };
        run_blocking_io(with_room).await.map_err(StoreError::AuditWrite)
    }
}

/// Makes an event about `job`. Every such event repeats who asked for what, so that one line of the
/// log can be understood without the others.
pub fn job_event(kind: Kind, job: Job) -> Event {
    Event {
        event: kind,
        policy: Some(job.policy_hash),
        caller: Some(job.caller),
        job_id: Some(job.id),
        kind: Some(job.kind),
        team: Some(job.team),
        connection: Some(job.connection),
        image: Some(job.image),
        pinned_image: job.pinned_image,
        image_id: job.image_id,
        image_digests: job.image_digests,
        command: job.command,
        session: job.session,
        from_job: job.from_job,
        commit_of: job.commit_of,
        branch: job.branch,
        base_sha: job.base_sha,
        git_ref: job.git_ref,
        submodules: job.submodules.unwrap_or_default(),
        services: job.services,
        cache: job.cache,
        secrets: job.secrets,
        credentials: job.credentials,
        network: job.network,
        push: job.push,
        variables: job.variables,
        labels: job.labels,
        traceparent: job.traceparent,
        cancelled_by: job.cancelled_by,
        patch_sha256: job.patch_sha256,
        push_of: job.push_of,
        approver: job.approver,
        approvals: job.approvals,
        ..Event::default()
    }
}
