//! The bounds on what intercepted traffic can cost the runner. Each applies to one step.
//! `docs/credentials.md` lists them for operators.

use std::time::Duration;

// Connections.

/// Intercepted connections that are served at one time. Further ones wait.
pub const MAX_CONNECTIONS: usize = 128;
/// How long such a connection waits.
pub const CONNECTION_QUEUE_TIMEOUT: Duration = Duration::from_secs(8);
/// Connections that speak HTTP/2. Further ones get HTTP/1.1.
///
/// The HTTP/2 library keeps a whole read buffer for as long as any frame in it is unread. With small
/// frames, a step can so make its upload window cost 64 times its size. Hence few, small windows.
pub const MAX_HTTP2_CONNECTIONS: usize = 8;
/// The time for the step's first byte and its TLS handshake, and separately for the server's.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

// Requests.

/// Requests whose answers have not ended, WebSockets included. Further ones wait.
pub const MAX_OPEN_REQUESTS: usize = 128;
/// A request over HTTP/2 counts as this many, since the relay must buffer its whole window.
pub const HTTP2_REQUEST_WEIGHT: u32 = 3;
/// Requests that have been read and not yet answered. Further ones are refused at once.
pub const MAX_PENDING_REQUESTS: usize = 384;
/// How long a request waits for an open one to end.
pub const REQUEST_QUEUE_TIMEOUT: Duration = Duration::from_secs(30);
/// Header fields in a request or an answer.
pub const MAX_HEADER_FIELDS: usize = 256;
/// For how long the rest of a body is read and dropped, once its request has been answered.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

// Buffers.

/// What a connection buffers in each direction. This is also the limit on a head.
pub const BUFFER_BYTES: usize = 64 << 10;
/// Streams that the step may open on one HTTP/2 connection. They can all be open at once, so that none
/// waits with its body in the window that the others need.
pub const MAX_STREAMS: u32 = MAX_OPEN_REQUESTS as u32 / HTTP2_REQUEST_WEIGHT;
/// How far the step may send ahead, on one HTTP/2 stream and on its whole connection.
pub const UPLOAD_STREAM_WINDOW: u32 = 32 << 10;
pub const UPLOAD_CONNECTION_WINDOW: u32 = 96 << 10;
/// How far a server may send ahead on one HTTP/2 stream.
pub const DOWNLOAD_STREAM_WINDOW: u32 = 512 << 10;
/// This has room for every stream, so that one which the step does not read holds up no other.
pub const DOWNLOAD_CONNECTION_WINDOW: u32 = DOWNLOAD_STREAM_WINDOW * MAX_STREAMS;

// The audit log.

/// Entries that are being made or wait for the disk. When these are used up, requests wait.
pub const MAX_UNWRITTEN_ENTRIES: usize = 1024;
/// How much of a path is recorded.
pub const MAX_RECORDED_PATH_BYTES: usize = 512;

// Keys.

/// How many values of a rotated key are looked for in answers.
pub const MAX_REMEMBERED_KEYS: usize = 4;
