//! The sandstep-runner binary.

fn main() {}
