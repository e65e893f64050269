//! The binaries, driven from outside, against real sandboxes and real git servers.
//!
//! One test program with a module a topic, so that it is linked once. Each test starts its own
//! runner, so tests share nothing but the engine and the images.
//!
//! `SANDSTEP_BACKEND` chooses the backend, and `scripts/test` runs the program once for each. The
//! tests in `docker_only` and `native_only` name their backend themselves, and are run once.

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
mod delivery;
mod disk;
mod docker_only;
mod egress;
mod entrypoints;
mod example_agent;
mod example_images;
mod failed_pulls;
mod hang_ups;
mod history;
mod host_isolation;
mod hostile_calls;
mod hostile_images;
mod hostile_trees;
mod images;
mod jobs;
mod large_files;
mod lfs;
mod lifted_limits;
mod memory;
mod monitoring;
mod native_only;
mod operating;
mod outages;
mod pod_schema;
mod pool;
mod push_gate;
mod pushes;
mod python_client;
mod refs;
mod released_state;
mod remedies;
mod remotes;
mod retention;
mod retries;
mod revisions;
mod seccomp;
mod secrets;
mod services;
mod sessions;
mod shell;
mod shell_results;
mod sidecar;
mod signed_images;
mod site;
mod step;
mod streams;
mod submodules;
mod teams;
mod toolchains;
mod traces;
mod transports;
mod tutorial;
mod typescript_client;
mod verdicts;
mod watching;
mod workers;
mod workspaces;
