//! Writes the answer to `GET /v1/jobs`.
//!
//! A list can have a thousand jobs with long commands and labels. So its JSON is written a page at
//! a time, and the next page is read only when the caller has taken the last.

use std::io;
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use sandstep_protocol::{Job, JobList};

use super::response::{JSON, payload_response};
use crate::runner::Runner;
use crate::store::{Listing, Payload, StoreError};

/// Reads the first page before it answers, so that an early error still gets its HTTP status.
pub async fn job_list_response(
    runner: &Arc<Runner>,
    listing: Listing,
) -> Result<Response, StoreError> {
    let mut writer = JobListWriter::new(runner.clone(), listing);
    let first_part = writer.next_part().await?;
    if writer.listing.is_done() {
        return Ok(payload_response(JSON, vec![first_part]));
    }
    // An error from here on cuts the answer off, so it cannot be mistaken for a shorter list.
    let later_parts = stream::try_unfold(writer, async |mut writer| {
        if writer.listing.is_done() {
            return Ok(None);
        }
        let part = writer.next_part().await.map_err(io::Error::other)?;
        io::Result::Ok(Some((part.into_pieces(), writer)))
    });
    let body = Body::from_stream(first_part.into_pieces().chain(later_parts.try_flatten()));
    Ok(([(CONTENT_TYPE, JSON)], body).into_response())
}

/// Writes the JSON of a [`JobList`] in parts.
struct JobListWriter {
    runner: Arc<Runner>,
    listing: Listing,
    wrote_start: bool,
    wrote_a_job: bool,
    /// The ids of the damaged records so far. They are written at the end.
    damaged: Vec<String>,
}

impl JobListWriter {
    fn new(runner: Arc<Runner>, listing: Listing) -> Self {
        Self { runner, listing, wrote_start: false, wrote_a_job: false, damaged: Vec::new() }
    }

    /// The spool decides when the next page is read, so that callers cannot each have one in memory.
    async fn next_part(&mut self) -> Result<Payload, StoreError> {
        let spool = self.runner.artifacts.spool().clone();
        spool.hold_list(self.render_next_part()).await
    }

    /// The JSON of the next jobs. The first part also opens the list, and the last closes it.
    async fn render_next_part(&mut self) -> Result<Vec<u8>, StoreError> {
        let jobs = self.next_jobs().await?;
        let mut json = Vec::new();
        if !self.wrote_start {
            json.extend(br#"{"jobs":["#);
            self.wrote_start = true;
        }
        for job in jobs {
            if self.wrote_a_job {
                json.push(b',');
            }
            json.extend(serde_json::to_vec(&job).unwrap_or_default());
            self.wrote_a_job = true;
        }
        if self.listing.is_done() {
            json.extend(self.end_of_list().bytes());
        }
        Ok(json)
    }

    /// Reads pages until one has jobs or the list ends.
    async fn next_jobs(&mut self) -> Result<Vec<Job>, StoreError> {
        while !self.listing.is_done() {
            let page = self.runner.job_lookup().page(&mut self.listing).await?;
            self.damaged.extend(page.damaged);
            self.damaged.truncate(JobList::MOST_DAMAGED);
            if !page.jobs.is_empty() {
                return Ok(page.jobs);
            }
        }
        Ok(Vec::new())
    }

    fn end_of_list(&self) -> String {
        if self.damaged.is_empty() {
            return "]}".to_owned();
        }
        format!(r#"],"damaged":{}}}"#, serde_json::json!(self.damaged))
    }
}
