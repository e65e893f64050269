//! A package registry for npm, pip, Go and Cargo, which counts what is downloaded from it.
//!
//! | Client | Its setting |
//! |---|---|
//! | npm | `NPM_CONFIG_REGISTRY=URL/npm/` |
//! | pip | `PIP_INDEX_URL=URL/python/` |
//! | Go | `GOPROXY=URL/go` |
//! | Cargo | `CARGO_REGISTRIES_NAME_INDEX=sparse+URL/cargo/` |

mod archive;
mod cargo;
mod go;
mod npm;
mod python;
mod server;

pub use server::Packages;
