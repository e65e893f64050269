//! The core, through its public interface, with a host that is played by the test.

mod context;
mod delivery;
mod expressions;
mod failures;
mod fan_out;
mod findings;
mod flows;
mod host;
mod properties;
mod schema;
mod waits;
