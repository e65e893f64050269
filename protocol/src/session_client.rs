//! The client's calls for sessions.

use futures_util::TryStreamExt;
use http_body_util::StreamBody;
use hyper::body::Frame;
use hyper::header::ACCEPT;
use hyper::{Method, Request};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::ReaderStream;

use crate::client::{copy_body, item_uri, read_json, read_stream, unsendable};
use crate::{
    Call, Client, ClientError, CommandList, CommitRequest, Directory, Event, ExecRequest, Job,
    NDJSON, Session, SessionCommand, SessionList, SessionRequest, ShellOutput, TerminalSize,
    Written,
};

const UPLOAD_PIECE_BYTES: usize = 64 << 10;

/// Is called with a command's id, and then with its output as it is printed.
pub type OnEvent<'a> = &'a mut (dyn FnMut(Event) + Send);

/// Calls one session. Dropping it leaves the session open.
#[derive(Clone, Debug)]
pub struct SessionClient {
    client: Client,
    uri: String,
}

impl Client {
    /// Opens a session. A repeat with the same `idempotency_key` gets the same one.
    pub async fn open_session(
        &self,
        request: &SessionRequest,
        idempotency_key: Option<&str>,
    ) -> Result<Session, ClientError> {
        self.run_step("/v1/sessions", request, Call { idempotency_key, on_event: None }).await
    }

    /// Lists the open sessions.
    pub async fn sessions(&self) -> Result<SessionList, ClientError> {
        self.call_without_body(Method::GET, "/v1/sessions").await
    }

    /// Returns a client for the session `id`, without asking the runner anything.
    pub fn session(&self, id: &str) -> SessionClient {
        SessionClient { client: self.clone(), uri: item_uri("sessions", id) }
    }
}

impl SessionClient {
    /// Describes the session. This does not count as a use of it.
    pub async fn describe(&self) -> Result<Session, ClientError> {
        self.client.call_without_body(Method::GET, &self.uri).await
    }

    /// Runs a command. With `on_event`, the output goes there and not into the answer. Dropping the
    /// future kills the command, unless it runs in the background.
    pub async fn exec(
        &self,
        request: &ExecRequest,
        on_event: Option<OnEvent<'_>>,
    ) -> Result<SessionCommand, ClientError> {
        let call = Call { idempotency_key: None, on_event };
        self.client.run_step(&format!("{}/exec", self.uri), request, call).await
    }

    /// Lists the commands.
    pub async fn commands(&self) -> Result<CommandList, ClientError> {
        self.client.call_without_body(Method::GET, &format!("{}/commands", self.uri)).await
    }

    /// Looks up one command, with its output so far.
    pub async fn command(&self, id: u64) -> Result<SessionCommand, ClientError> {
        self.client.call_without_body(Method::GET, &self.command_uri(id)).await
    }

    /// Follows a command's output from its start, and returns when the command has ended.
    pub async fn follow(
        &self,
        id: u64,
        on_event: OnEvent<'_>,
    ) -> Result<SessionCommand, ClientError> {
        let head = Request::get(self.command_uri(id)).header(ACCEPT, NDJSON);
        read_stream(self.client.send(head, Vec::new()).await?, on_event).await
    }

    /// Kills a command and its children, and waits until they are gone.
    pub async fn kill(&self, id: u64) -> Result<SessionCommand, ClientError> {
        self.client.call_without_body(Method::DELETE, &self.command_uri(id)).await
    }

    /// Sends bytes to a command's stdin or terminal. With `close`, its input then ends.
    pub async fn send_input(
        &self,
        id: u64,
        bytes: Vec<u8>,
        close: bool,
    ) -> Result<(), ClientError> {
        let head = Request::post(format!("{}/stdin?close={close}", self.command_uri(id)));
        self.client.send(head, bytes).await.map(drop)
    }

    /// Changes the size of a command's terminal.
    pub async fn resize(&self, id: u64, size: TerminalSize) -> Result<(), ClientError> {
        let uri = format!("{}/resize", self.command_uri(id));
        self.client.run_step::<TerminalSize>(&uri, &size, Call::default()).await.map(drop)
    }

    /// Copies a file to `to`.
    pub async fn read_file(
        &self,
        path: &str,
        to: &mut (impl AsyncWrite + Unpin),
    ) -> Result<(), ClientError> {
        let head = Request::get(self.path_uri("files", path)?);
        copy_body(self.client.send(head, Vec::new()).await?, to).await
    }

    /// Writes a file, and makes the directories above it.
    pub async fn write_file(
        &self,
        path: &str,
        content: impl AsyncRead + Send + 'static,
    ) -> Result<Written, ClientError> {
        let pieces = ReaderStream::with_capacity(content, UPLOAD_PIECE_BYTES).map_ok(Frame::data);
        let head = Request::put(self.path_uri("files", path)?);
        read_json(self.client.send_body(head, StreamBody::new(pieces)).await?).await
    }

    /// Lists a directory.
    pub async fn list_directory(&self, path: &str) -> Result<Directory, ClientError> {
        self.client.call_without_body(Method::GET, &self.path_uri("directory", path)?).await
    }

    /// Copies the patch of the changes since the last commit to `to`.
    pub async fn diff(&self, to: &mut (impl AsyncWrite + Unpin)) -> Result<(), ClientError> {
        let head = Request::get(format!("{}/diff", self.uri));
        copy_body(self.client.send(head, Vec::new()).await?, to).await
    }

    /// Commits those changes. The commit is a job of its own, which goes on if the caller hangs up.
    pub async fn commit(
        &self,
        request: &CommitRequest,
        call: Call<'_>,
    ) -> Result<ShellOutput, ClientError> {
        self.client.run_step(&format!("{}/commit", self.uri), request, call).await
    }

    /// Ends the session, and returns its job. Work that was not committed is that job's patch.
    pub async fn close(&self) -> Result<Job, ClientError> {
        self.client.call_without_body(Method::DELETE, &self.uri).await
    }

    fn command_uri(&self, id: u64) -> String {
        format!("{}/commands/{id}", self.uri)
    }

    fn path_uri(&self, route: &str, path: &str) -> Result<String, ClientError> {
        let query = serde_urlencoded::to_string([("path", path)]).map_err(unsendable)?;
        Ok(format!("{}/{route}?{query}", self.uri))
    }
}
