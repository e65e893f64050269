//! The policy crate, through its public interface.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod connections;
mod diff;
mod egress;
mod egress_parsers;
mod file;
mod forges;
mod http;
mod images;
mod network;
mod other_repositories;
mod parsers;
mod quoting;
mod rules;

use std::path::Path;
use std::sync::Arc;

use sandstep_policy::{Policy, PolicyError, Team};

/// Parses `body`, which starts on line 2.
fn parse(body: &str) -> Result<Policy, PolicyError> {
    Policy::parse(&format!("version = 1\n{body}"), Path::new("/etc/sandstep"))
}

/// The team that these settings make. Further tables may follow them.
fn team(settings: &str) -> Arc<Team> {
    let policy = parse(&format!("[teams.web]\n{settings}")).unwrap();
    policy.teams().find(|team| team.name() == "web").cloned().unwrap()
}

#[track_caller]
fn assert_mentions(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}
