//! The kernel's limit on a workspace, and the room that the runner keeps for its records.

mod choice;
mod fixture;
mod kept_work;
mod kernel_limit;
mod records;
