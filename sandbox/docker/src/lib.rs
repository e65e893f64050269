//! The sandbox backend that uses a Docker engine on the same host.
//!
//! `request` is the part to audit: it says what a container is given and what it is denied. The
//! engine is not trusted to obey it. The `sandstep-sandbox` crate reads the result back from the
//! kernel. The engine never sees a command or a secret, since those travel over init's socket.
//!
//! The native backend's image store uses this crate too: for an engine's images, for the stored
//! logins, and to read an image's configuration.

#![forbid(unsafe_code)]

mod backend;
mod config;
mod container;
mod early_exit;
mod engine;
mod engine_images;
mod error;
mod images;
mod pull;
mod request;
mod support;

pub use backend::DockerBackend;
pub use config::{UnreadableLogin, stored_login};
pub use engine_images::{EngineImage, EngineImages, EngineSocket};
pub use error::ConnectError;
