//! `sandstep-temporal` against a real dev server, real runners and Docker.

#![expect(clippy::unwrap_used, reason = "a test's helper fails by panicking")]

mod activities;
mod cancelling;
mod cluster;
mod debugging;
mod delivery;
mod failover;
mod flows;
mod guards;
mod histories;
mod messages;
mod notices;
mod same;
mod settings;
mod signed_answers;
