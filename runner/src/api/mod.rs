//! The HTTP API on the runner's Unix socket. Nothing outside this directory knows a route or an
//! HTTP status.
//!
//! Any member of the socket's group can connect. The kernel says who a caller is; everything that
//! the caller sends is untrusted, and so is the pace at which it sends and reads.
//!
//! A connection passes through `socket`, `server` and `connections`, and each of its requests
//! through `routes`. A request for a job goes on to `new_job`, which uses `body`, `parse` and
//! `headers` to read it, `connection_tasks` to admit it even if its caller hangs up, `refusal` to
//! record a refusal, and `step_answer` to answer. The other files each serve one group of routes,
//! with the help of `extract` and `response`. `monitoring` serves health and metrics over TCP.

mod artifacts;
mod body;
mod caches;
mod confirm;
mod connection_tasks;
mod connections;
mod extract;
mod forward;
mod headers;
mod health;
mod job_list;
mod jobs;
mod monitoring;
mod new_job;
mod openapi;
mod parse;
mod refusal;
mod response;
mod routes;
mod server;
mod sessions;
mod socket;
mod status;
mod step_answer;
mod steps;

pub use monitoring::MonitoringPort;
pub use server::Server;
pub use socket::{Socket, SocketError};
