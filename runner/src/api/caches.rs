//! The routes that list and clear dependency caches. Both reach only the caches of the teams that
//! the caller may act for.

use axum::response::Response;
use futures_util::TryFutureExt;
use sandstep_audit::Event;
use sandstep_policy::CacheName;
use sandstep_protocol::{ApiError, CacheCopy, CacheList, CacheQuery, ErrorBody, ErrorCode};

use super::extract::{PeerArg, QueryArg, RunnerArg, checked_query};
use super::response::{ApiResult, JSON, payload_response};
use crate::caches::CacheFilter;
use crate::peer::Peer;
use crate::runner::Runner;
use crate::store::StoreError;

/// List caches
#[utoipa::path(get, path = "/v1/caches", params(CacheQuery), responses(
    (status = 200, description = "Each branch's copy.", body = CacheList),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn list_caches(
    runner: RunnerArg,
    peer: PeerArg,
    query: QueryArg<CacheQuery>,
) -> ApiResult<Response> {
    let filter = cache_filter(&runner, &peer, checked_query(query)?).await?;
    cache_list_response(&runner, runner.caches.list(filter)).await
}

/// Clear caches
///
/// A step that is running with one of them saves nothing when it ends.
#[utoipa::path(delete, path = "/v1/caches", params(CacheQuery), responses(
    (status = 200, description = "The copies that were removed.", body = CacheList),
    (status = "default", description = "An error.", body = ErrorBody),
))]
pub async fn clear_caches(
    runner: RunnerArg,
    peer: PeerArg,
    query: QueryArg<CacheQuery>,
) -> ApiResult<Response> {
    let filter = cache_filter(&runner, &peer, checked_query(query)?).await?;
    cache_list_response(&runner, record_and_clear(&runner, &peer, filter)).await
}

/// Clears the copies that match, and returns the list of them.
async fn record_and_clear(
    runner: &Runner,
    peer: &Peer,
    filter: CacheFilter,
) -> Result<Vec<CacheCopy>, StoreError> {
    // The audit entries come first, so that nothing is cleared if they cannot be written.
    let copies = runner.caches.list(filter.clone()).await?;
    for event in filter.cleared_events(&copies, peer.caller) {
        let policy = Some(runner.policy().hash().to_owned());
        runner.audit.record(Event { policy, ..event }).await?;
    }
    runner.caches.clear(filter).await
}

/// Answers with a list of copies. The spool decides when `get_copies` runs, so that callers cannot
/// each have a list in memory.
async fn cache_list_response(
    runner: &Runner,
    get_copies: impl Future<Output = Result<Vec<CacheCopy>, StoreError>>,
) -> ApiResult<Response> {
    let render = |caches| serde_json::to_vec(&CacheList { caches }).unwrap_or_default();
    let json = runner.artifacts.spool().hold_list(get_copies.map_ok(render)).await?;
    Ok(payload_response(JSON, vec![json]))
}

/// Checks a query, and narrows it to the caller's teams.
async fn cache_filter(runner: &Runner, peer: &Peer, query: CacheQuery) -> ApiResult<CacheFilter> {
    let name = match query.name.as_deref().map(CacheName::parse) {
        None => None,
        Some(Ok(name)) => Some(name),
        Some(Err(problem)) => return Err(ApiError::new(ErrorCode::InvalidRequest, problem).into()),
    };
    let policy = runner.policy();
    let teams = peer.scope(&policy);
    let Some(requested) = query.connection else {
        return Ok(CacheFilter { teams, connection: None, name });
    };

    match policy.connection(&requested) {
        Ok((connection, team)) => {
            peer.may_act_for(team)
                .map_err(|refusal| ApiError::new(ErrorCode::CallerNotAllowed, refusal))?;
            Ok(CacheFilter { teams, connection: Some(connection.name.clone()), name })
        }
        // A connection that has left the policy may still have caches, so its name stays usable
        // while it has any. Any other name is refused: for a misspelt one, an empty answer would
        // look as if its caches had been cleared.
        Err(unknown) => {
            let any_name = CacheFilter { teams, connection: Some(requested), name: None };
            if runner.caches.list(any_name.clone()).await?.is_empty() {
                return Err(ApiError::new(ErrorCode::UnknownConnection, unknown).into());
            }
            Ok(CacheFilter { name, ..any_name })
        }
    }
}
