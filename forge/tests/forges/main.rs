//! Tests against a real Gitea, and against stand-ins for GitHub and GitLab.

mod app;
mod faults;
mod fixture;
mod gitea;
mod pull_requests;
mod stand_in;
