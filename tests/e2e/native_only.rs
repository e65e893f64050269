//! Tests whose subject is the native backend, or the choice between the two. They name their
//! backend themselves, whichever one is under test.

mod choice;
mod crashes;
mod images;
mod kernel;
mod outages;
mod overlays;
