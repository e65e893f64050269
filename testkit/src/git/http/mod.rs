//! A git server for smart HTTP and HTTPS: the real `git http-backend` behind a token check.
//!
//! A test can make it refuse, redirect, lose an answer, or copy a [`Habit`] of real servers.

mod habit;
mod message;
mod server;
mod site;

pub use habit::Habit;
pub use server::HttpServer;
