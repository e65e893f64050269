//! The routes that list and clear dependency caches.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use sandstep_audit::{Event, Kind};
use sandstep_policy::CacheName;
use sandstep_protocol::{ApiError, CacheList, CacheQuery, ErrorBody, ErrorCode};

use super::reply::Reply;
use super::{State, Who};
use crate::caches::Filter;
use crate::peer::Peer;
use crate::runner::Runner;
use crate::store::StoreError;

type Asked = Result<Query<CacheQuery>, QueryRejection>;

/// List caches
#[utoipa::path(get, path = "/v1/caches", params(CacheQuery), responses(
    (status = 200, description = "Each branch's copy.", body = CacheList),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn list_caches(runner: State, peer: Who, query: Asked) -> Reply<Json<CacheList>> {
    let filter = filter(&runner, &peer, query?.0).await?;
    Ok(Json(CacheList { caches: runner.caches.list(filter).await.map_err(failed)? }))
}

/// Clear caches
///
/// A step that is running with one of them saves nothing when it ends.
#[utoipa::path(delete, path = "/v1/caches", params(CacheQuery), responses(
    (status = 200, description = "The copies that were removed.", body = CacheList),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn clear_caches(runner: State, peer: Who, query: Asked) -> Reply<Json<CacheList>> {
    let filter = filter(&runner, &peer, query?.0).await?;
    let event = Event {
        event: Kind::CacheCleared,
        policy: Some(runner.policy().hash().to_owned()),
        caller: Some(peer.caller),
        connection: filter.connection.clone(),
        cache: filter.name.as_ref().map(CacheName::to_string),
        ..Event::default()
    };
    let copies = runner.caches.list(filter.clone()).await.map_err(failed)?;
    for team in BTreeSet::from_iter(copies.into_iter().map(|copy| copy.team)) {
        let event = Event { team: Some(team), ..event.clone() };
        runner.audit.record(event).await.map_err(ApiError::from)?;
    }
    Ok(Json(CacheList { caches: runner.caches.clear(filter).await.map_err(failed)? }))
}

async fn filter(runner: &Runner, peer: &Peer, query: CacheQuery) -> Result<Filter, ApiError> {
    let name = query.name.as_deref().map(CacheName::parse).transpose();
    let name = name.map_err(|cause| ApiError::new(ErrorCode::InvalidRequest, cause))?;
    let policy = runner.policy();
    let mut filter =
        Filter { teams: peer.scope(&policy), connection: query.connection, name: None };
    match filter.connection.as_deref().map(|connection| policy.connection(connection)) {
        Some(Ok((connection, team))) => {
            let refusal = |other| ApiError::new(ErrorCode::CallerNotAllowed, other);
            peer.may_act_for(team).map_err(refusal)?;
            filter.connection = Some(connection.name.clone());
        }
        // One that has left the policy may still have caches. A misspelt one must not pass for
        // one that has been cleared.
        Some(Err(unknown)) => {
            let left = runner.caches.list(filter.clone()).await.map_err(failed)?;
            left.first().ok_or_else(|| ApiError::new(ErrorCode::UnknownConnection, unknown))?;
        }
        None => {}
    }
    Ok(Filter { name, ..filter })
}

fn failed(error: std::io::Error) -> ApiError {
    StoreError::Io(error).into()
}
