//! Sends one request, follows its redirects, and reads an answer within a limit.
//!
//! A credential goes only to the scheme, host and port that the request was first meant for. Once a
//! redirect has led elsewhere it is dropped for good. No error shows a URL, which may be signed.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use sandstep_policy::quote;
use tokio::time::timeout;
use url::{Position, Url};

use super::connect::Connector;
use crate::error::ImageError;

/// How long a server may take to begin an answer, to send a document, or between two pieces of a layer.
pub const MAX_SILENCE: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 10;
const ACCEPT: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json, */*";

pub struct Answer {
    pub response: Response<Incoming>,
    /// Whether a redirect has led to another server than the one that was asked.
    pub is_from_elsewhere: bool,
}

pub async fn get(
    connector: &Connector,
    mut url: Url,
    authorization: Option<&HeaderValue>,
) -> Result<Answer, ImageError> {
    let origin = url.origin();
    let mut is_from_elsewhere = false;
    for _ in 0..=MAX_REDIRECTS {
        let mut request = Request::builder().method(Method::GET).header(header::ACCEPT, ACCEPT);
        is_from_elsewhere |= url.origin() != origin;
        if let Some(authorization) = authorization.filter(|_| !is_from_elsewhere) {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let response = send(connector, &url, request, Bytes::new()).await?;
        let location = response.headers().get(header::LOCATION);
        let Some(location) = location.filter(|_| response.status().is_redirection()) else {
            return Ok(Answer { response, is_from_elsewhere });
        };
        let next = location.to_str().ok().and_then(|location| url.join(location).ok());
        url = next.ok_or_else(|| ImageError::refused("the registry sent a malformed redirect"))?;
    }
    Err(ImageError::refused(format!("the registry sent more than {MAX_REDIRECTS} redirects")))
}

/// The form holds a credential, so no redirect is followed.
pub async fn post_form(
    connector: &Connector,
    url: Url,
    form: String,
) -> Result<Answer, ImageError> {
    let request = Request::builder()
        .method(Method::POST)
        .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
    let response = send(connector, &url, request, form.into()).await?;
    Ok(Answer { response, is_from_elsewhere: false })
}

/// Each request has a connection of its own, which ends when its response is dropped.
async fn send(
    connector: &Connector,
    url: &Url,
    request: hyper::http::request::Builder,
    body: Bytes,
) -> Result<Response<Incoming>, ImageError> {
    let request = request
        .uri(&url[Position::BeforePath..Position::AfterQuery])
        .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(header::USER_AGENT, "sandstep")
        .body(Full::new(body))
        .map_err(|_| ImageError::refused("the registry sent a malformed address"))?;
    in_time(async {
        let stream = TokioIo::new(connector.connect(url).await?);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(stream).await.map_err(broken)?;
        tokio::spawn(connection);
        sender.send_request(request).await.map_err(broken)
    })
    .await
}

impl Answer {
    /// Reads the whole body into memory. `part` names it in an error.
    pub async fn read(self, part: &str, max_bytes: u64) -> Result<Bytes, ImageError> {
        let body = Limited::new(self.response.into_body(), max_bytes as usize);
        in_time(async {
            match body.collect().await {
                Ok(body) => Ok(body.to_bytes()),
                Err(error) if error.is::<LengthLimitError>() => {
                    Err(ImageError::invalid(format!("{part} is larger than {max_bytes} bytes")))
                }
                Err(error) => Err(broken(error)),
            }
        })
        .await
    }

    pub fn into_stream(self) -> impl Stream<Item = Result<Bytes, ImageError>> + Unpin {
        self.response.into_body().into_data_stream().map_err(broken)
    }
}

pub async fn in_time<T>(
    work: impl Future<Output = Result<T, ImageError>>,
) -> Result<T, ImageError> {
    timeout(MAX_SILENCE, work).await.unwrap_or_else(|_| {
        let seconds = MAX_SILENCE.as_secs();
        Err(ImageError::outage(format!("the registry did not answer within {seconds} s")))
    })
}

fn broken(error: impl std::fmt::Display) -> ImageError {
    ImageError::outage(format!("the connection to the registry failed: {}", quote(error)))
}
