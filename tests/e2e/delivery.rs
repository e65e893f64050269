//! How a step's work arrives: its message, its files, its approval, its signature and its pull request.

mod approval;
mod artifacts;
mod commits;
pub mod fixture;
mod pull_requests;
mod signing;
mod verifying;
