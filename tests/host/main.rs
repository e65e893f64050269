//! What only a host with systemd, cgroup v2 and swap can show. `scripts/test-host` runs it.
//!
//! These tests reload systemd and restart Docker, so they run one at a time, and only in a guest.
//! `in-guest` sets the machine up for each module, and picks its tests by name.

#[path = "../slow/pod/mod.rs"]
mod pod;
#[path = "../e2e/site.rs"]
#[allow(dead_code, reason = "the other suite uses the rest")]
mod site;
#[path = "../e2e/step.rs"]
#[allow(dead_code, reason = "the other suite uses the rest")]
mod step;

mod docker;
mod native;
mod systemd;
mod unit;

/// A command that holds a string of 64 MiB.
const GROW: &str = "x=x n=0; while [ $n -lt 26 ]; do x=$x$x n=$((n + 1)); done";
