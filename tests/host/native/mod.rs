//! The native backend, through the unit with one of the package's drop-ins.
//!
//! `root` runs only with `native-root.conf`, and `rootless` only with `native-rootless.conf`.

mod root;
mod rootless;
mod service;
