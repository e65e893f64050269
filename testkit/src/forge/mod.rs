//! Forges on loopback: a real [`Gitea`], and a [`StandIn`] for GitHub or GitLab.
//!
//! The stand-ins are written from those services' API documents, and have only the routes that
//! Sandstep uses. They have not been compared with the real services.

mod gitea;
mod github;
mod github_app;
mod gitlab;
mod message;
mod stand_in;
mod state;

pub use gitea::Gitea;
pub use message::Request;
pub use stand_in::{Fault, Imitates, StandIn};
pub use state::Pull;
