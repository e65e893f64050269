//! The edge between the runner's own types and the API's.
//!
//! The stages of the pipeline return typed errors and outcomes, which know no error code, HTTP
//! status or exit code. `api` and `lifecycle` convert them here, just before a caller is answered
//! or an outcome is stored.

mod errors;
