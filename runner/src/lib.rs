//! The daemon: API, jobs, transports and records.
