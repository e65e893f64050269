//! What `scripts/fuzz` asserts of the mask and the ndjson reader.
//!
//! Their source files are compiled into this crate, so that fuzzing them does not have to build the
//! rest of the runner, with its Docker, git and SQLite libraries. The files' own unit tests come
//! along, and find `secrets` at the same path as in the runner.

pub mod mask;
pub mod ndjson;

#[path = "../../src/secrets"]
mod secrets {
    #[allow(dead_code, reason = "the runner calls more of it")]
    pub mod mask;
    pub mod spellings;
}

#[path = "../../src/step"]
mod step {
    pub mod ndjson;
}
