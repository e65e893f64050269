//! The runner's requests, results and error codes, and a client for its socket.
//!
//! These types are the public contract: `docs/openapi.json` is generated from them. Fields and
//! codes are only ever added, so readers of answers ignore what they do not know. Requests are
//! strict: an unknown field is refused, so that a misspelt limit is not silently ignored.
//!
//! A later release may add fields to these structs. So that your code still compiles then, build a
//! request with `..Default::default()`, and end a pattern with `..`.

#![forbid(unsafe_code)]

mod cache;
mod client;
mod delivery;
mod error;
mod event;
pub mod forward;
mod history;
mod job;
mod json;
mod output;
mod request;
mod service;
mod session;
mod session_client;
mod socket;
mod status;

pub use cache::{CacheCopy, CacheList, CacheOrigin, CacheQuery, CacheUse};
pub use client::{Call, Client, ClientError};
pub use delivery::{
    ConfirmQuery, KeptFile, MAX_APPROVALS, PullRequest, PullRequestFields, PushRequest,
    VerifiedApproval,
};
pub use error::{ApiError, ErrorBody, ErrorCode};
pub use event::{Event, EventQuery, LastLine, NDJSON, Phase, Stream};
pub use history::{History, InvalidHistory};
pub use job::{Caller, CancelledJobs, Job, JobKind, JobList, JobQuery, JobState, TeamQuery};
pub use json::{Json, JsonError};
pub use output::{
    ContainerOutput, Egress, IMAGE_REFUSED, PASS_EXIT_CODES, PhaseTimes, Reached, Refused,
    SessionEnd, ShellOutput, Usage,
};
pub use request::{
    CommonFields, ContainerRequest, MAX_COMMAND_BYTES, Network, SessionRequest, ShellRequest,
    Sidecar, Transport,
};
pub use service::{MAX_SERVICES, Service, ServiceRecord};
pub use session::{
    CommandList, CommitRequest, Directory, DirectoryEntry, EntryKind, ExecRequest, Session,
    SessionCommand, SessionList, TerminalSize, Written,
};
pub use session_client::{OnEvent, SessionClient};
pub use socket::SocketAddress;
pub use status::{ConnectionView, Health, PolicyView, TeamView};
