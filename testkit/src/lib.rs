//! Local images, git servers and a runner for tests and benchmarks.
