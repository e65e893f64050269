//! The routes that list and clear dependency caches.

use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::response::Response;
use sandstep_audit::Event;
use sandstep_policy::CacheName;
use sandstep_protocol::{ApiError, CacheList, CacheQuery, ErrorBody, ErrorCode};

use super::reply::{self, Reply};
use super::{State, Who};
use crate::caches::CacheFilter;
use crate::peer::Peer;
use crate::runner::Runner;

type Asked = Result<Query<CacheQuery>, QueryRejection>;

/// List caches
#[utoipa::path(get, path = "/v1/caches", params(CacheQuery), responses(
    (status = 200, description = "Each branch's copy.", body = CacheList),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn list_caches(runner: State, peer: Who, query: Asked) -> Reply<Response> {
    let filter = filter(&runner, &peer, query?.0).await?;
    let caches = runner.caches.list(filter).await?;
    Ok(reply::of_value(&runner, || CacheList { caches }).await)
}

/// Clear caches
///
/// A step that is running with one of them saves nothing when it ends.
#[utoipa::path(delete, path = "/v1/caches", params(CacheQuery), responses(
    (status = 200, description = "The copies that were removed.", body = CacheList),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn clear_caches(runner: State, peer: Who, query: Asked) -> Reply<Response> {
    let filter = filter(&runner, &peer, query?.0).await?;
    let copies = runner.caches.list(filter.clone()).await?;
    for event in filter.cleared_events(&copies, peer.caller) {
        let policy = Some(runner.policy().hash().to_owned());
        runner.audit.record(Event { policy, ..event }).await?;
    }
    let caches = runner.caches.clear(filter).await?;
    Ok(reply::of_value(&runner, || CacheList { caches }).await)
}

async fn filter(runner: &Runner, peer: &Peer, query: CacheQuery) -> Result<CacheFilter, ApiError> {
    let name = query.name.as_deref().map(CacheName::parse).transpose();
    let name = name.map_err(|cause| ApiError::new(ErrorCode::InvalidRequest, cause))?;
    let policy = runner.policy();
    let mut filter =
        CacheFilter { teams: peer.scope(&policy), connection: query.connection, name: None };
    match filter.connection.as_deref().map(|connection| policy.connection(connection)) {
        Some(Ok((connection, team))) => {
            let refusal = |other| ApiError::new(ErrorCode::CallerNotAllowed, other);
            peer.may_act_for(team).map_err(refusal)?;
            filter.connection = Some(connection.name.clone());
        }
        // One that has left the policy may still have caches. A misspelt one must not pass for
        // one that has been cleared.
        Some(Err(unknown)) => {
            let left = runner.caches.list(filter.clone()).await?;
            left.first().ok_or_else(|| ApiError::new(ErrorCode::UnknownConnection, unknown))?;
        }
        None => {}
    }
    Ok(CacheFilter { name, ..filter })
}
