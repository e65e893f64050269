//! PID 1 of a sandbox, and the messages it exchanges with the runner.
