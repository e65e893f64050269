//! The binaries, driven from outside, against real Docker and real git servers.
//!
//! One test program with a module a topic, so that it is linked once. Each test starts its own
//! runner, so tests share nothing but the engine and its images.

mod allowlist;
mod auditing;
mod bad_input;
mod caches;
mod caller;
mod callers;
mod checkouts;
mod cli;
mod confinement;
mod daemon;
mod damage;
mod database;
mod egress;
mod engines;
mod entrypoints;
mod example_images;
mod hang_ups;
mod hostile_calls;
mod hostile_images;
mod hostile_trees;
mod images;
mod jobs;
mod large_files;
mod lifted_limits;
mod memory;
mod operating;
mod outages;
mod pool;
mod push_gate;
mod pushes;
mod released_state;
mod remedies;
mod remotes;
mod retention;
mod retries;
mod revisions;
mod seccomp;
mod secrets;
mod shell;
mod sidecar;
mod site;
mod step;
mod streams;
mod toolchains;
mod transports;
mod tutorial;
mod verdicts;
mod weak_engines;
mod workers;
