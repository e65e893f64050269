//! Posts one body to the collector, on a connection of its own.
//!
//! It follows no redirect and uses no proxy, so the headers, which may hold a key, go nowhere else.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::str::FromStr;

use bytes::Bytes;
use http_body_util::Full;
use hyper::client::conn::http1;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use openssl::error::ErrorStack;
use openssl::ssl::SslConnector;
use sandstep_policy::{SecretError, quote_path, read_secret};
use sandstep_proxy_and_ca::{Authorities, AuthorityError};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;
use tokio_util::task::AbortOnDropHandle;
use url::{Position, Url};

const TRACES_PATH: &str = "/v1/traces";

/// Why a request got no answer. It is only ever logged.
pub(crate) type NoAnswer = Box<dyn Error + Send + Sync>;

/// The URL to which spans are posted.
#[derive(Clone, Debug)]
pub struct CollectorUrl(Url);

/// Why a text is not a collector's URL.
#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    /// It is no URL of HTTP.
    #[error("write an http:// or https:// URL, such as http://127.0.0.1:4318")]
    NotHttp,
    /// It has a user or a password.
    #[error("every user can read a command line, so put the login in a file of headers")]
    HasLogin,
}

/// Why a collector cannot be set up. No message shows the value of a header.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    /// The file of headers cannot be read.
    #[error(transparent)]
    UnreadableHeaders(#[from] SecretError),
    /// A line of that file is no header.
    #[error("{} has a line that is not a header; write each as NAME: VALUE", quote_path(.0))]
    NotAHeader(PathBuf),
    /// A file of authorities is unusable.
    #[error(transparent)]
    Authorities(#[from] AuthorityError),
    /// OpenSSL failed.
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] ErrorStack),
}

/// Where spans go, and how to get there.
pub struct Collector {
    url: Url,
    headers: HeaderMap,
    /// There is none for plain HTTP.
    tls: Option<SslConnector>,
}

/// As in OpenTelemetry's own libraries, `/v1/traces` is added to the path, unless it is there.
impl FromStr for CollectorUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let mut url = Url::parse(text.trim()).map_err(|_| UrlError::NotHttp)?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(UrlError::NotHttp);
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(UrlError::HasLogin);
        }
        let base = url.path().trim_end_matches('/').trim_end_matches(TRACES_PATH);
        let path = format!("{base}{TRACES_PATH}");
        url.set_path(&path);
        Ok(Self(url))
    }
}

impl Collector {
    /// Reads the files. TLS trusts the system's authorities and those in `ca_files`. This blocks.
    pub fn new(
        CollectorUrl(url): CollectorUrl,
        headers_file: Option<&Path>,
        ca_files: &[PathBuf],
    ) -> Result<Self, SetupError> {
        let headers = headers_file.map(read_headers).transpose()?.unwrap_or_default();
        let mut tls = None;
        if url.scheme() == "https" {
            let includes_system = true;
            tls = Some(Authorities::read(ca_files)?.tls_connector(includes_system)?);
        }
        Ok(Self { url, headers, tls })
    }

    /// Posts JSON, and returns the status of the answer. The caller must limit the time.
    pub(crate) async fn post(&self, json: Bytes) -> Result<StatusCode, NoAnswer> {
        let url = &self.url;
        let mut request = Request::post(&url[Position::BeforePath..Position::AfterQuery])
            .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort])
            .header(header::USER_AGENT, "sandstep")
            .header(header::CONTENT_TYPE, "application/json")
            .body(Full::new(json))?;
        request.headers_mut().extend(self.headers.clone());

        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let port = url.port_or_known_default().unwrap_or_default();
        let tcp = TcpStream::connect((host, port)).await?;
        let Some(tls) = &self.tls else { return exchange(tcp, request).await };
        let mut stream = SslStream::new(tls.configure()?.into_ssl(host)?, tcp)?;
        Pin::new(&mut stream).connect().await?;
        exchange(stream, request).await
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Full<Bytes>>,
) -> Result<StatusCode, NoAnswer> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    Ok(sender.send_request(request).await?.status())
}

fn read_headers(path: &Path) -> Result<HeaderMap, SetupError> {
    let text = read_secret(path)?;
    let mut headers = HeaderMap::new();
    for line in text.expose().lines().map(str::trim) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, value) = parse_header(line).ok_or(SetupError::NotAHeader(path.to_owned()))?;
        headers.append(name, value);
    }
    Ok(headers)
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    let mut value = HeaderValue::from_str(value.trim()).ok()?;
    value.set_sensitive(true);
    Some((name.trim().parse().ok()?, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn url_gets_the_path_for_traces_once() {
        for (given, expected) in [
            ("http://example.com:4318", "http://example.com:4318/v1/traces"),
            (" https://example.com/otlp/ ", "https://example.com/otlp/v1/traces"),
            ("http://[::1]/v1/traces?a=b", "http://[::1]/v1/traces?a=b"),
        ] {
            assert_eq!(given.parse::<CollectorUrl>().unwrap().0.as_str(), expected);
        }
        for given in ["example.com:4318", "grpc://example.com", "http://user:key@example.com"] {
            assert!(given.parse::<CollectorUrl>().is_err(), "{given}");
        }
    }
}
