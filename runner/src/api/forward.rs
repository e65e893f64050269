//! The route that forwards a caller's request to a server, with a credential's key added.

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{HOST, UPGRADE};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::Response;
use http_body_util::BodyExt;
use sandstep_protocol::forward::{
    CONNECTION_HEADER, CREDENTIAL_HEADER, FORWARDED_HEADER, URL_HEADER,
};
use sandstep_protocol::{ApiError, ErrorBody};

use super::extract::{ConnectionTasksArg, PeerArg, RunnerArg};
use super::refusal::{RequestNames, record_refusal};
use super::response::ApiResult;
use crate::forward::{self, Call, CallError};

/// Send this request to a server, with the key of one of the team's credentials
#[utoipa::path(
    method(get, post, put, patch, delete),
    path = "/v1/forward",
    params(
        ("Sandstep-Connection" = String, Header, description = "A connection. Its team's rules apply."),
        ("Sandstep-Credential" = String, Header, description = "One of that team's credentials."),
        ("Sandstep-Url" = String, Header, description = "The server's https URL."),
    ),
    responses(
        (status = 200, description = "The server's answer, with any status. It has the header `Sandstep-Forwarded`."),
        (status = "default", description = "Without that header, an error of the runner's.", body = ErrorBody),
    ),
)]
pub async fn forward(
    runner: RunnerArg,
    peer: PeerArg,
    tasks: ConnectionTasksArg,
    request: Request,
) -> ApiResult<Response> {
    let connection = request.headers().get(CONNECTION_HEADER).and_then(|name| name.to_str().ok());
    let names = RequestNames::of_connection(connection);
    let outcome = match separate(request) {
        Ok((call, request)) => {
            forward::forward(&runner, &peer, call, request, |task| tasks.spawn(task)).await
        }
        Err(error) => Err(error),
    };
    let error = match outcome {
        Ok(mut response) => {
            response.headers_mut().insert(FORWARDED_HEADER, HeaderValue::from_static("true"));
            return Ok(response.map(Body::new));
        }
        Err(error) if error.is_recorded() => return Err(ApiError::from(error).into()),
        Err(error) => ApiError::from(error),
    };

    // The refusal is recorded even if the caller hangs up.
    let refusal = error.clone();
    let _ = tasks.spawn(async move { record_refusal(&runner, &peer, names, &refusal).await }).await;
    Err(error.into())
}

/// Separates what is meant for the runner from what is meant for the server.
fn separate(
    request: Request,
) -> Result<(Call, hyper::Request<sandstep_intercept::Body>), CallError> {
    let (head, body) = request.into_parts();
    let mut headers = head.headers;
    let call = Call {
        connection: take_header(&mut headers, CONNECTION_HEADER)?,
        credential: take_header(&mut headers, CREDENTIAL_HEADER)?,
        url: take_header(&mut headers, URL_HEADER)?,
    };
    headers.remove(HOST);
    headers.remove(UPGRADE);

    let mut request = hyper::Request::new(body.map_err(Into::into).boxed_unsync());
    *request.method_mut() = head.method;
    *request.headers_mut() = headers;
    Ok((call, request))
}

/// Removes a header that must be there exactly once.
fn take_header(headers: &mut HeaderMap, name: &'static str) -> Result<String, CallError> {
    let is_single = headers.get_all(name).iter().count() == 1;
    match headers.remove(name).as_ref().map(HeaderValue::to_str) {
        Some(Ok(value)) if is_single => Ok(value.to_owned()),
        _ => Err(CallError::Header(name)),
    }
}
