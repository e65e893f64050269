//! Tests of the image store, through its public interface.

#![allow(clippy::unwrap_used)]

mod archives;
mod engine;
mod fake_registry;
mod fixture;
mod honest_layers;
mod hostile_layers;
mod hostile_registries;
mod layer;
mod logins;
mod model;
mod pulling;
mod signatures;
mod store;
mod test_image;
