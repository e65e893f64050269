//! A client for the runner's socket, used by the `sandstep` command, the workflow interpreter and
//! third-party workers. It trusts the runner, so it sets no limit on the size of an answer.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{ACCEPT, CONTENT_TYPE, HOST};
use hyper::http::request::Builder;
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio_util::io::StreamReader;

use crate::{
    ApiError, CacheList, CacheQuery, CancelledJobs, ConfirmQuery, ContainerOutput,
    ContainerRequest, ErrorBody, Event, EventQuery, Health, Job, JobList, JobQuery, Json, NDJSON,
    PolicyView, PushRequest, ShellOutput, ShellRequest, SocketAddress, Stream, TeamQuery,
};

/// Calls one runner. Each call has its own connection; dropping a step's future hangs up, which
/// cancels the job unless it has an idempotency key.
#[derive(Clone, Debug)]
pub struct Client {
    socket: PathBuf,
}

/// How to make one call to run a step.
#[derive(Default)]
pub struct Call<'a> {
    /// A repeat of the request with this key joins the job, or gets its recorded outcome.
    pub idempotency_key: Option<&'a str>,
    /// Is called with the job's progress and output as they happen.
    pub on_event: Option<&'a mut (dyn FnMut(Event) + Send)>,
}

/// Why a call gave no answer.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// Nothing serves the socket, or this user may not open it.
    #[error("cannot reach a runner at {}: {cause}", socket.display())]
    Connect {
        /// The socket's path.
        socket: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The runner answered with an error.
    #[error(transparent)]
    Api(#[from] ApiError),
    /// The request cannot be written as HTTP.
    #[error("the request cannot be sent: {0}")]
    Request(String),
    /// The connection broke before the answer was whole.
    #[error("the connection to the runner was lost: {0}")]
    Lost(io::Error),
    /// The answer is not one that a runner gives.
    #[error("the runner's answer cannot be read: {0}")]
    Malformed(#[from] serde_json::Error),
    /// The caller's writer failed.
    #[error("cannot write the artifact: {0}")]
    Write(io::Error),
}

impl Client {
    /// A client for the runner at `socket`. It connects on each call.
    pub fn new(socket: impl AsRef<Path>) -> Self {
        Self { socket: socket.as_ref().to_owned() }
    }

    /// The path of the runner's socket.
    pub fn socket(&self) -> &Path {
        &self.socket
    }

    /// Runs a shell step to its end.
    pub async fn shell(
        &self,
        request: &ShellRequest,
        call: Call<'_>,
    ) -> Result<ShellOutput, ClientError> {
        self.run_step("/v1/shell", request, call).await
    }

    /// Runs a container step to its end.
    pub async fn container_step(
        &self,
        request: &ContainerRequest,
        call: Call<'_>,
    ) -> Result<ContainerOutput, ClientError> {
        self.run_step("/v1/container-step", request, call).await
    }

    /// Pushes the stored patch of the job `id`. A repeat gives the same commit, with or without an
    /// idempotency key.
    pub async fn push(
        &self,
        id: &str,
        request: &PushRequest,
        call: Call<'_>,
    ) -> Result<ShellOutput, ClientError> {
        self.run_step(&format!("{}/push", item_uri("jobs", id)), request, call).await
    }

    /// Lists jobs, newest first.
    pub async fn jobs(&self, query: &JobQuery) -> Result<JobList, ClientError> {
        self.call_without_body(Method::GET, &query_uri("jobs", query)?).await
    }

    /// Lists the copies of caches.
    pub async fn caches(&self, query: &CacheQuery) -> Result<CacheList, ClientError> {
        self.call_without_body(Method::GET, &query_uri("caches", query)?).await
    }

    /// Clears caches, and returns the copies that are gone.
    pub async fn clear_caches(&self, query: &CacheQuery) -> Result<CacheList, ClientError> {
        self.call_without_body(Method::DELETE, &query_uri("caches", query)?).await
    }

    /// Looks up one job, with its result.
    pub async fn job(&self, id: &str) -> Result<Job, ClientError> {
        self.call_without_body(Method::GET, &item_uri("jobs", id)).await
    }

    /// Follows a job to its end, and returns its result. Dropping the future leaves the job alone.
    pub async fn follow(
        &self,
        id: &str,
        from: &EventQuery,
        on_event: &mut (dyn FnMut(Event) + Send),
    ) -> Result<Json, ClientError> {
        let query = serde_urlencoded::to_string(from).map_err(unsendable)?;
        let head = Request::get(format!("{}/events?{query}", item_uri("jobs", id)));
        read_stream(self.send(head, Vec::new()).await?, on_event).await
    }

    /// Cancels a job and waits for it to end. One that had already ended is left as it is.
    pub async fn cancel(&self, id: &str) -> Result<Job, ClientError> {
        self.call_without_body(Method::DELETE, &item_uri("jobs", id)).await
    }

    /// Cancels all of a team's jobs and sessions, and waits for them to end.
    pub async fn cancel_team(&self, team: &str) -> Result<CancelledJobs, ClientError> {
        let query = TeamQuery { team: team.to_owned() };
        self.call_without_body(Method::DELETE, &query_uri("jobs", &query)?).await
    }

    /// Answers a job's `confirmPush` event, and so lets that attempt at its push go ahead.
    pub async fn confirm_push(&self, id: &str, attempt: u64) -> Result<Job, ClientError> {
        let query = serde_urlencoded::to_string(ConfirmQuery { attempt }).map_err(unsendable)?;
        let uri = format!("{}/confirm?{query}", item_uri("jobs", id));
        self.call_without_body(Method::POST, &uri).await
    }

    /// Copies a stored artifact to `to`. A log is stdout and then stderr, or just `stream`.
    pub async fn artifact(
        &self,
        id: &str,
        stream: Option<Stream>,
        to: &mut (impl AsyncWrite + Unpin),
    ) -> Result<(), ClientError> {
        let query = serde_urlencoded::to_string([("stream", stream)]).map_err(unsendable)?;
        let head = Request::get(format!("{}?{query}", item_uri("artifacts", id)));
        copy_body(self.send(head, Vec::new()).await?, to).await
    }

    /// Asks whether the runner can take steps.
    pub async fn health(&self) -> Result<Health, ClientError> {
        self.call_without_body(Method::GET, "/v1/health").await
    }

    /// Reads the policy in force.
    pub async fn policy(&self) -> Result<PolicyView, ClientError> {
        self.call_without_body(Method::GET, "/v1/policy").await
    }

    pub(crate) async fn run_step<T: DeserializeOwned>(
        &self,
        route: &str,
        request: &(impl Serialize + Sync),
        call: Call<'_>,
    ) -> Result<T, ClientError> {
        let mut head = Request::post(route).header(CONTENT_TYPE, "application/json");
        if let Some(key) = call.idempotency_key {
            head = head.header("idempotency-key", key);
        }
        let body = serde_json::to_vec(request).map_err(unsendable)?;
        match call.on_event {
            None => read_json(self.send(head, body).await?).await,
            Some(on_event) => {
                let stream = self.send(head.header(ACCEPT, NDJSON), body).await?;
                read_stream(stream, on_event).await
            }
        }
    }

    pub(crate) async fn call_without_body<T: DeserializeOwned>(
        &self,
        method: Method,
        uri: &str,
    ) -> Result<T, ClientError> {
        let head = Request::builder().method(method).uri(uri);
        read_json(self.send(head, Vec::new()).await?).await
    }

    /// Sends one request on a new connection, and gives the body of a 2xx answer.
    pub(crate) async fn send(&self, head: Builder, body: Vec<u8>) -> Result<Incoming, ClientError> {
        self.send_body(head, Full::new(Bytes::from(body))).await
    }

    pub(crate) async fn send_body<B>(&self, head: Builder, body: B) -> Result<Incoming, ClientError>
    where
        B: Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
    {
        let request = head.header(HOST, "localhost").body(body).map_err(unsendable)?;
        let connect = async { UnixStream::connect(&SocketAddress::new(&self.socket)?).await };
        let stream = connect
            .await
            .map_err(|cause| ClientError::Connect { socket: self.socket.clone(), cause })?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
            .await
            .map_err(connection_lost)?;
        // The task ends, and so hangs up, when the response or its body is dropped.
        tokio::spawn(connection);
        let response = sender.send_request(request).await.map_err(connection_lost)?;
        if response.status().is_success() {
            return Ok(response.into_body());
        }
        let refusal: ErrorBody = read_json(response.into_body()).await?;
        Err(refusal.error.into())
    }
}

pub(crate) async fn copy_body(
    mut body: Incoming,
    to: &mut (impl AsyncWrite + Unpin),
) -> Result<(), ClientError> {
    while let Some(frame) = body.frame().await {
        if let Some(data) = frame.map_err(connection_lost)?.data_ref() {
            to.write_all(data).await.map_err(ClientError::Write)?;
        }
    }
    to.flush().await.map_err(ClientError::Write)
}

pub(crate) async fn read_json<T: DeserializeOwned>(body: Incoming) -> Result<T, ClientError> {
    let bytes = body.collect().await.map_err(connection_lost)?.to_bytes();
    Ok(serde_json::from_slice(&bytes)?)
}

/// Passes each event of a live stream to `on_event`, and returns the outcome on its last line.
pub(crate) async fn read_stream<T: DeserializeOwned>(
    body: Incoming,
    on_event: &mut (dyn FnMut(Event) + Send),
) -> Result<T, ClientError> {
    #[derive(Deserialize)]
    struct Line<T> {
        result: Option<T>,
        error: Option<ApiError>,
    }
    let mut lines = StreamReader::new(body.map_err(io::Error::other).into_data_stream()).lines();
    while let Some(text) = lines.next_line().await.map_err(ClientError::Lost)? {
        match serde_json::from_str(&text)? {
            Line { result: Some(result), .. } => return Ok(result),
            Line { error: Some(error), .. } => return Err(error.into()),
            // A later runner may send kinds of event that this client does not know.
            _ => {
                if let Ok(event) = serde_json::from_str(&text) {
                    on_event(event);
                }
            }
        }
    }
    Err(ClientError::Lost(io::ErrorKind::UnexpectedEof.into()))
}

pub(crate) fn item_uri(collection: &str, id: &str) -> String {
    format!("/v1/{collection}/{}", utf8_percent_encode(id, NON_ALPHANUMERIC))
}

fn connection_lost(cause: hyper::Error) -> ClientError {
    ClientError::Lost(io::Error::other(cause))
}

pub(crate) fn unsendable(cause: impl ToString) -> ClientError {
    ClientError::Request(cause.to_string())
}

fn query_uri(collection: &str, query: &impl Serialize) -> Result<String, ClientError> {
    let query = serde_urlencoded::to_string(query).map_err(unsendable)?;
    Ok(format!("/v1/{collection}?{query}"))
}
