//! The edge between the runner's own types and the API's.
//!
//! The stages of the pipeline return typed errors and outcomes, which know no error code, HTTP
//! status or exit code. `api` and `lifecycle` convert them here, just before a caller is answered
//! or an outcome is stored. Nothing in this directory decides what a step may do.

mod answer;
mod container;
mod errors;
mod exit_code;
mod explain;
mod session;
mod session_end;
mod shell;
mod step_errors;
mod store_errors;

pub use answer::{Answer, AuditFacts};
pub use container::{container_answer, container_image_refused};
pub use session::{describe_command, describe_directory, describe_session, session_error};
pub use session_end::{crashed_session, session_answer, session_not_opened};
pub use shell::{commit_answer, push_answer, shell_answer, shell_image_refused};
pub use store_errors::{from_invalid_query, from_lookup_error, from_store_error};
