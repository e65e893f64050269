//! Serves the tools of one session to an agent, by the Model Context Protocol. `sandstep mcp` runs it.
//!
//! This crate is an ordinary client of the runner, and enforces no rule itself. The operator fixes the
//! session's request, and no tool has an argument that could change it. The model is not trusted.
//!
//! | File | Job |
//! |---|---|
//! | `server` | The protocol: lists the tools, and calls one |
//! | `current` | The session that the tools work in, which is opened again after a long pause |
//! | `tool` | What each tool provides |
//! | `run`, `files`, `edit`, `changes` | The tools |
//! | `text` | Keeps an answer small enough for a model |

mod changes;
mod current;
mod edit;
mod files;
mod run;
mod server;
mod text;
mod tool;

pub use server::{ServeError, Server};
