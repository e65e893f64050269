//! Tests whose subject is the Docker engine. They use that backend, whichever one is under test.

mod containers;
mod engines;
mod outages;
mod weak_engines;
