//! The runner: a daemon that takes steps from callers on a Unix socket and runs each in a sandbox.
//!
//! Callers are identified by the kernel and held to the policy. Steps are hostile.
//!
//! To review this crate, follow one request through these modules:
//!
//! 1. `api` reads the request, within limits of size and time. `peer` says who sent it.
//! 2. `admit` checks it against the policy, and makes the `Admitted` that a step needs to run.
//!    `secrets` reads the step's secrets, and masks them in everything that leaves the runner.
//! 3. `lifecycle` makes it a job, waits for a slot, runs it, and records its outcome. `jobs` has
//!    the queue, the idempotency key locks and the state of each unfinished job.
//! 4. `step` runs the command in a sandbox, and stores what it changed. `delivery` pushes that, at
//!    once or after an approval, and opens the pull request.
//!    `session` keeps a sandbox open for many commands and commits, with the same stages.
//! 5. `edge` turns outcomes and typed errors into the API's answers and error codes.
//!
//! That path relies on four other crates:
//!
//! - `policy` parses the policy file, and decides what a caller and a step may do.
//! - `sandbox` starts and checks sandboxes: `sandbox/docker` makes them, `sandbox/init` is PID 1.
//! - `dns-filter` is a sandbox's DNS server, and the relay for all of its egress. `host_audit` records
//!   the hosts that come up there.
//! - `checkout` fetches a branch, and turns a step's changes into a patch or a pushed commit.
//!
//! If a connection has a signing key, the `provenance` crate signs. If it has a forge, the `forge`
//! crate talks to that.
//!
//! If a team has credentials or request rules, the `intercept` crate reads its steps' requests, and
//! `request_audit` records them. `forward` sends a caller's own request the same way.
//!
//! The other modules support that path. `store` and `caches` hold what outlives the process.
//! `runner` is the state that all requests share, and `policy_in_force` is the part of it that a
//! reload replaces. `daemon` starts and stops the whole, `backend` chooses what makes the sandboxes,
//! and `upkeep` does the periodic work.
//! `watching` sets up the optional outputs: `audit_signer` signs the audit log, and `job_spans`
//! describes a job for the `traces` crate. `metrics` and `team_metrics` count jobs for Prometheus.
//! `allocator` makes glibc give large freed blocks back.
//! `lock` locks a mutex even after a panic.
//!
//! Imports go one way: `daemon` → `api` → `lifecycle` → `edge` → `session` → `step` → `delivery` →
//! `runner` → `jobs` → `admit` → `secrets` and `store`. Only the table of open sessions, which `runner`
//! holds, goes the other way.

mod admit;
mod allocator;
mod api;
mod audit_signer;
mod backend;
mod caches;
mod daemon;
mod delivery;
mod disk_limit;
mod edge;
mod forward;
mod host_audit;
mod job_spans;
mod jobs;
mod lifecycle;
mod lock;
mod metrics;
mod peer;
mod policy_in_force;
mod request_audit;
mod runner;
mod secrets;
mod session;
mod step;
mod store;
mod team_metrics;
mod upkeep;
mod watching;

pub use api::{Socket, SocketError};
pub use audit_signer::AuditSigning;
pub use backend::{BackendChoice, BackendError};
pub use daemon::{Config, Daemon, StartError};
pub use disk_limit::{DiskLimitChoice, NoKernelLimit};
pub use sandstep_sandbox::unmount_disks_in;
pub use sandstep_traces::CollectorUrl;
pub use watching::{Watching, WatchingError};
