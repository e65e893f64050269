//! Real toolchains, PostgreSQL and Compose, run by `scripts/test-slow`.
//!
//! The images are packed from this machine's programs, and the registries are local.

#[path = "../e2e/site.rs"]
#[allow(dead_code, reason = "the other suite uses the rest")]
mod site;
#[path = "../e2e/step.rs"]
#[allow(dead_code, reason = "the other suite uses the rest")]
mod step;

mod agent_frameworks;
mod caches;
mod company;
mod compose;
mod credentials;
mod database;
mod history;
mod images;
mod limits;
mod network;
mod page;
mod pod;
mod projects;
mod services;
mod signed_images;
mod toolchains;
mod whole_project;
