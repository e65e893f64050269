//! The sandstep binary.

fn main() {}
