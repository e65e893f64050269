//! The Docker backend, through the unit as the package ships it.

mod engine;
mod limits;
mod seccomp;
