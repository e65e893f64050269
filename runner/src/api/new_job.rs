//! Turns a request into a job: reads it, has it admitted, and submits it.
//!
//! A request that does not become a job is recorded in the audit log as refused.

use std::sync::Arc;

use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::Response;
use bytes::Bytes;
use sandstep_protocol::{ApiError, CommitRequest, SessionRequest};

use super::body::receive_body;
use super::connection_tasks::ConnectionTasks;
use super::headers::{idempotency_key, traceparent, wants_stream};
use super::parse::parse_json_object;
use super::refusal::{RequestNames, record_refusal};
use super::response::ApiResult;
use super::step_answer::{outcome_response, stream_response};
use crate::admit::{StepRequest, admit, admit_commit, admit_push, admit_session};
use crate::edge::{from_lookup_error, from_store_error};
use crate::jobs::{BodyPermit, JobHandle, JobPanicked, ParsePermit};
use crate::lifecycle::{CallerOptions, Submission, submit};
use crate::peer::Peer;
use crate::runner::Runner;
use crate::session::Session;
use crate::store::{LargeLoadPermit, Payload, StoreError, block_in_place_if_large};

/// Parses a body as one kind of request.
pub type RequestParser = fn(&[u8]) -> Result<StepRequest, ApiError>;

/// What a request asks for, as far as its path tells.
pub enum Route {
    Step(RequestParser),
    /// A push of the patch of the job with this id.
    Push(String),
    Session,
    Commit(Arc<Session>),
}

/// Starts the job, and answers with its outcome or its stream.
pub async fn run_job(
    runner: &Arc<Runner>,
    peer: &Peer,
    tasks: &ConnectionTasks,
    headers: HeaderMap,
    body: Body,
    route: Route,
) -> ApiResult<Response> {
    let wants_stream = wants_stream(&headers);
    let job = new_job(runner, peer, tasks, headers, body, route).await?;
    if wants_stream {
        return Ok(stream_response(runner.clone(), job));
    }
    Ok(outcome_response(runner, job).await)
}

/// Starts the job, or finds the one that has the request's idempotency key.
pub async fn new_job(
    runner: &Arc<Runner>,
    peer: &Peer,
    tasks: &ConnectionTasks,
    headers: HeaderMap,
    body: Body,
    route: Route,
) -> Result<JobHandle, ApiError> {
    // This future is large. Boxing frees its memory while the caller waits for its job.
    let received = Box::pin(receive_request(runner, headers, body, route)).await;

    // If the caller hangs up from here on, its request still becomes a job or a recorded refusal.
    // The job's handle is then dropped, which cancels a job that has no idempotency key.
    let starting = tasks.spawn(start_job_or_refuse(runner.clone(), peer.clone(), received));
    starting.await.unwrap_or_else(|_panic| Err(JobPanicked.into()))
}

/// A request that has arrived whole, with the permits that it needs to be loaded and parsed.
struct ReceivedRequest {
    headers: HeaderMap,
    body: Payload,
    route: Route,
    body_permit: BodyPermit,
    load_permit: Option<LargeLoadPermit>,
    parse_permit: ParsePermit,
}

/// Receives the body, and waits until it may be parsed.
async fn receive_request(
    runner: &Runner,
    headers: HeaderMap,
    body: Body,
    route: Route,
) -> Result<Box<ReceivedRequest>, ApiError> {
    let (body, body_permit) = receive_body(body, &headers, runner).await?;
    let load_permit = runner.artifacts.spool().permit_to_load(body.length()).await;
    let parse_permit = runner.jobs.queue.wait_to_parse().await;
    Ok(Box::new(ReceivedRequest { headers, body, route, body_permit, load_permit, parse_permit }))
}

async fn start_job_or_refuse(
    runner: Arc<Runner>,
    peer: Peer,
    received: Result<Box<ReceivedRequest>, ApiError>,
) -> Result<JobHandle, ApiError> {
    let mut names = RequestNames::default();
    let started = match received {
        // Boxing frees this large future's memory while a refusal waits for the audit log.
        Ok(received) => Box::pin(start_job(&runner, &peer, *received, &mut names)).await,
        Err(error) => Err(error),
    };
    // The request's permits are free again, so refusals do not hold up the parsing of others.
    if let Err(error) = &started {
        Box::pin(record_refusal(&runner, &peer, names, error)).await;
    }
    started
}

/// Parses, admits and submits a request. It keeps `names` up to date with what is known of the
/// request, for the audit entry in case of a refusal.
async fn start_job(
    runner: &Arc<Runner>,
    peer: &Peer,
    received: ReceivedRequest,
    names: &mut RequestNames,
) -> Result<JobHandle, ApiError> {
    let ReceivedRequest { headers, body, route, body_permit, load_permit, parse_permit } = received;
    let bytes = body.load().await.map_err(|cause| from_store_error(&StoreError::Io(cause)))?;
    drop(body);
    let traceparent = traceparent(&headers);
    let loaded = LoadedRequest { runner, peer, headers, bytes, body_permit };
    let submission = match route {
        Route::Step(parse) => loaded.admit_step(parse, names).await?,
        Route::Push(job_id) => loaded.admit_push(&job_id, names).await?,
        Route::Session => loaded.admit_session(names).await?,
        Route::Commit(session) => loaded.admit_commit(session, names).await?,
    };
    // The bulk of a large request is on disk again, so another may be loaded.
    drop(load_permit);
    let job = submit(runner, submission.in_trace(traceparent)).await?;
    drop(parse_permit);
    Ok(job)
}

/// A request whose body is in memory. The policy is taken only once that is parsed, since it may have
/// been reloaded while the body trickled in.
struct LoadedRequest<'a> {
    runner: &'a Runner,
    peer: &'a Peer,
    headers: HeaderMap,
    bytes: Bytes,
    body_permit: BodyPermit,
}

impl LoadedRequest<'_> {
    async fn admit_step(
        self,
        parse: RequestParser,
        names: &mut RequestNames,
    ) -> Result<Submission, ApiError> {
        let Self { runner, peer, headers, bytes, body_permit } = self;
        let body_bytes = bytes.len() as u64;
        let mut request = block_in_place_if_large(body_bytes, || {
            parse(&bytes).inspect_err(|_| *names = RequestNames::in_invalid_body(&bytes))
        })?;
        drop(bytes);
        *names = RequestNames::in_request(&request);
        let key = block_in_place_if_large(body_bytes, || {
            request.without_push_guards(|request| idempotency_key(&headers, request))
        })?;

        let admission = admit(runner.policy(), peer, request).await?;
        *names = RequestNames::in_record(&admission.record);

        let outlives_caller = key.is_some();
        let options = CallerOptions { key, wants_stream: wants_stream(&headers), outlives_caller };
        Ok(Submission::new(runner, admission, options, body_permit).await?)
    }

    async fn admit_push(
        self,
        job_id: &str,
        names: &mut RequestNames,
    ) -> Result<Submission, ApiError> {
        let Self { runner, peer, headers, bytes, body_permit } = self;
        let request = block_in_place_if_large(bytes.len() as u64, || parse_json_object(&bytes))?;
        drop(bytes);

        let policy = runner.policy();
        let step = runner.job_lookup().without_outcome(job_id, &peer.scope(&policy)).await;
        let step = step.map_err(|error| from_lookup_error(&error))?;
        *names = RequestNames::in_record(&step);

        let admission = admit_push(policy, peer, &runner.artifacts, step, request).await?;
        Ok(Submission::of_push(runner, admission, wants_stream(&headers), body_permit)?)
    }

    async fn admit_session(self, names: &mut RequestNames) -> Result<Submission, ApiError> {
        let Self { runner, peer, headers, bytes, body_permit } = self;
        let body_bytes = bytes.len() as u64;
        let request: SessionRequest = block_in_place_if_large(body_bytes, || {
            *names = RequestNames::in_invalid_body(&bytes);
            parse_json_object(&bytes)
        })?;
        drop(bytes);
        let key = block_in_place_if_large(body_bytes, || idempotency_key(&headers, &request))?;

        let policy = runner.policy();
        let mut earlier = None;
        if let Some(id) = &request.from_job {
            let job = runner.job_lookup().without_outcome(id, &peer.scope(&policy)).await;
            earlier = Some(job.map_err(|error| from_lookup_error(&error))?);
        }
        let admission = admit_session(policy, peer, request, earlier, &runner.artifacts).await?;
        *names = RequestNames::in_record(&admission.record);

        let options = CallerOptions { outlives_caller: key.is_some(), key, wants_stream: false };
        Ok(Submission::new(runner, admission, options, body_permit).await?)
    }

    async fn admit_commit(
        self,
        session: Arc<Session>,
        names: &mut RequestNames,
    ) -> Result<Submission, ApiError> {
        let Self { runner, peer, headers, bytes, body_permit } = self;
        let record = session.job.record();
        *names = RequestNames::in_record(&record);
        // Every field is optional, and so is the body.
        let mut request = CommitRequest::default();
        if !bytes.trim_ascii().is_empty() {
            request = block_in_place_if_large(bytes.len() as u64, || parse_json_object(&bytes))?;
        }
        let key = idempotency_key(&headers, &(&record.id, &request))?;

        let admitted =
            admit_commit(runner.policy(), peer, &session.admitted, record, request).await?;
        let options =
            CallerOptions { key, wants_stream: wants_stream(&headers), outlives_caller: true };
        Ok(Submission::of_commit(runner, session, admitted, options, body_permit)?)
    }
}
