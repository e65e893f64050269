//! Several teams on one runner: each gets its share, and can lose its rights at once.

mod fixture;
mod limits;
mod queue;
mod revocation;
mod storage;
