//! Tests of the image store, through its public interface.

mod engine;
