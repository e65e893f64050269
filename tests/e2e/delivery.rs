//! How a step's work arrives: its message, its files, its approval, its signature and its pull request.

mod approval;
mod artifacts;
mod commits;
mod confirming;
pub mod fixture;
mod late_pushes;
mod pull_requests;
mod signed_approvals;
mod signing;
mod verifying;
