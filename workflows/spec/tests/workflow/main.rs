//! The core, through its public interface, with a host that is played by the test.

mod bindings;
mod context;
mod delivery;
mod expressions;
mod failures;
mod fan_out;
mod findings;
mod flows;
mod guards;
mod host;
mod numbers;
mod properties;
mod references;
mod retries;
mod rules;
mod schema;
mod stubs;
mod traces;
mod waits;
