//! Tests whose subject is the native backend. They use that backend, whichever one is under test.

mod images;
