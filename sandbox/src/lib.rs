//! Locked, single-use containers.
