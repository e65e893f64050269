//! Local images, git servers and a runner for tests and benchmarks.
//!
//! Everything here is real (Docker, git, sshd, a registry) and stays on loopback. A fixture that
//! cannot be set up panics with the reason, and cleans up after itself when it is dropped.

mod api;
mod approver;
mod backend;
mod chat;
mod containers;
pub mod docker;
mod docker_proxy;
pub mod forge;
pub mod git;
mod http;
mod image;
mod mcp;
pub mod net;
mod packages;
mod postgres;
mod process;
mod registry;
mod reserved_port;
mod runner;
pub mod service;
mod temporal;
mod wait;
mod weak_engine;

pub use api::ApiServer;
pub use approver::Approver;
pub use backend::{Backend, IMAGE_DIR_VARIABLE, shared_image_dir};
pub use chat::{ChatServer, Reply};
pub use containers::{Container, Containers, HostProcess, Limit};
pub use docker_proxy::DockerProxy;
pub use http::{Answer, Call, Events};
pub use image::{Image, TEST_LABEL};
pub use mcp::McpServer;
pub use nix::sys::signal::Signal;
pub use packages::Packages;
pub use postgres::Postgres;
pub use process::{as_root, python_with, python_with_client, stdout_of};
pub use registry::{Published, Registry};
pub use runner::{FailedStart, HOLD, Held, Launch, Runner};
pub use temporal::{Service, Temporal};
pub use wait::{WAIT_TIMEOUT, wait_for, wait_until_past, with_growing_limit};
pub use weak_engine::WeakEngine;
