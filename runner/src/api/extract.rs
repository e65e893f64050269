//! The arguments that axum passes to handlers.
//!
//! Handlers take a path or a query as a `Result`, so that a bad one is answered with the API's
//! JSON error and not with axum's plain text.

use std::sync::Arc;

use axum::Extension;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use sandstep_policy::quote;
use sandstep_protocol::{ApiError, ErrorCode};

use super::connection_tasks::ConnectionTasks;
use super::parse::MAX_PARSER_MESSAGE_CHARS;
use crate::peer::Peer;
use crate::runner::Runner;

pub type RunnerArg = State<Arc<Runner>>;
/// The caller. `server` attaches it to every request, so no header can forge it.
pub type PeerArg = Extension<Peer>;
pub type ConnectionTasksArg = Extension<ConnectionTasks>;
/// The `{id}` in a route's path.
pub type IdArg = Result<Path<String>, PathRejection>;
pub type QueryArg<T> = Result<Query<T>, QueryRejection>;

pub fn checked_id(id: IdArg) -> Result<String, ApiError> {
    match id {
        Ok(Path(id)) => Ok(id),
        Err(rejection) => Err(ApiError::new(ErrorCode::NotFound, quote(rejection.body_text()))),
    }
}

pub fn checked_query<T>(query: QueryArg<T>) -> Result<T, ApiError> {
    match query {
        Ok(Query(query)) => Ok(query),
        Err(rejection) => {
            let message = quote(rejection.body_text()).up_to(MAX_PARSER_MESSAGE_CHARS);
            Err(ApiError::new(ErrorCode::InvalidRequest, message))
        }
    }
}
