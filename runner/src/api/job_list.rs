//! A list of jobs as an answer. It is written a page at a time, as the caller reads it.

use std::io;
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use sandstep_protocol::{ApiError, JobList};

use super::reply::{self, JSON};
use crate::runner::Runner;
use crate::store::{Listing, Payload};

/// Writes the JSON of a [`JobList`].
struct Writer {
    runner: Arc<Runner>,
    listing: Listing,
    has_begun: bool,
    has_a_job: bool,
    damaged: Vec<String>,
}

pub async fn answer(runner: Arc<Runner>, listing: Listing) -> Result<Response, ApiError> {
    let mut writer =
        Writer { runner, listing, has_begun: false, has_a_job: false, damaged: Vec::new() };
    let first = writer.next_part().await?;
    if writer.listing.is_done() {
        return Ok(reply::of_texts(JSON, vec![first]));
    }
    // An error from here on cuts the answer off, so it cannot pass for a shorter list.
    let later = stream::try_unfold(writer, async |mut writer| {
        if writer.listing.is_done() {
            return Ok(None);
        }
        let part = writer.next_part().await.map_err(io::Error::other)?;
        io::Result::Ok(Some((part.into_pieces(), writer)))
    });
    let body = Body::from_stream(first.into_pieces().chain(later.try_flatten()));
    Ok(([(CONTENT_TYPE, JSON)], body).into_response())
}

impl Writer {
    /// The text of the next jobs, with the list's start or end where that is due.
    async fn next_part(&mut self) -> Result<Payload, ApiError> {
        let mut jobs = Vec::new();
        while jobs.is_empty() && !self.listing.is_done() {
            let page = self.runner.job_lookup().page(&mut self.listing).await?;
            jobs = page.jobs;
            self.damaged.extend(page.damaged);
            self.damaged.truncate(JobList::MOST_DAMAGED);
        }

        let mut text = Vec::new();
        if !std::mem::replace(&mut self.has_begun, true) {
            text.extend(b"{\"jobs\":[");
        }
        for job in jobs {
            if std::mem::replace(&mut self.has_a_job, true) {
                text.push(b',');
            }
            text.extend(serde_json::to_vec(&job).unwrap_or_default());
        }
        if self.listing.is_done() {
            text.extend(self.end().bytes());
        }
        Ok(self.runner.artifacts.spool().hold(&text).await)
    }

    fn end(&self) -> String {
        if self.damaged.is_empty() {
            return "]}".to_owned();
        }
        format!("],\"damaged\":{}}}", serde_json::json!(self.damaged))
    }
}
