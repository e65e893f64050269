//! Opens a connection for a URL: through the policy's proxy if it applies, and with verified TLS.
//!
//! As in Docker, only a registry on loopback may speak plain HTTP. No proxy variable is read.

use std::io;
use std::pin::Pin;

use openssl::ssl::SslConnector;
use openssl::x509::X509VerifyResult;
use sandstep_policy::{Endpoint, Host, Network, quote};
use sandstep_proxy_and_ca::{Authorities, ResolvedProxy};
use sandstep_sandbox::run_blocking;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;
use url::Url;

use crate::error::ImageError;

pub trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

pub struct Connector {
    network: Network,
    tls: SslConnector,
    /// The registry's own URL.
    pub registry: Url,
}

impl Connector {
    /// `host` is the registry's, with its port if it has one.
    pub async fn new(network: Network, host: &str) -> Result<Self, ImageError> {
        let files = network.ca_files.clone();
        let tls = run_blocking(move || {
            let authorities = Authorities::read(&files).map_err(ImageError::refused)?;
            authorities.tls_connector(true).map_err(ImageError::refused)
        });
        let mut connector = Self { network, tls: tls.await?, registry: url_of("https", host)? };
        if is_loopback(&connector.registry) && !connector.speaks_tls().await? {
            connector.registry = url_of("http", host)?;
        }
        Ok(connector)
    }

    /// A certificate that does not verify still counts as TLS, so it is no way to plain HTTP.
    async fn speaks_tls(&self) -> Result<bool, ImageError> {
        let Ok(server) = endpoint_of(&self.registry) else { return Ok(true) };
        let Ok(tcp) = self.dial(&server).await else {
            // With no port in the name, plain HTTP has another port. Either way it is tried next.
            return Ok(false);
        };
        let mut stream = self.wrap(tcp, &server)?;
        let shook_hands = Pin::new(&mut stream).connect().await.is_ok();
        Ok(shook_hands || stream.ssl().verify_result() != X509VerifyResult::OK)
    }

    pub async fn connect(&self, url: &Url) -> Result<Box<dyn Connection>, ImageError> {
        let server = endpoint_of(url)?;
        match url.scheme() {
            "https" => Ok(Box::new(self.handshake(self.dial(&server).await?, &server).await?)),
            "http" if self.registry.scheme() == "http" && is_loopback(url) => {
                Ok(Box::new(self.dial(&server).await?))
            }
            _ => Err(ImageError::refused(format!(
                "the registry sent the runner to {server} without TLS"
            ))),
        }
    }

    async fn dial(&self, server: &Endpoint) -> Result<TcpStream, ImageError> {
        let applies = |proxy: &&sandstep_policy::Proxy| {
            proxy.bypass_reason(&server.host, Some(server.port)).is_none()
        };
        let Some(proxy) = self.network.proxy.as_deref().filter(applies) else {
            let direct = TcpStream::connect(server.for_lookup(false)).await;
            return direct.map_err(|error| cannot_connect(server, &error));
        };
        let tunnel = async { ResolvedProxy::find(proxy).await?.open(server).await };
        match tunnel.await {
            Ok((stream, _proxy_address)) => Ok(stream),
            Err(error) => Err(ImageError::Source {
                cause: format!("no tunnel to {server}: {error}"),
                retryable: error.retryable(),
            }),
        }
    }

    fn wrap(&self, tcp: TcpStream, server: &Endpoint) -> Result<SslStream<TcpStream>, ImageError> {
        let ssl = self.tls.configure().and_then(|ssl| ssl.into_ssl(&server.host.to_string()));
        ssl.and_then(|ssl| SslStream::new(ssl, tcp)).map_err(ImageError::refused)
    }

    async fn handshake(
        &self,
        tcp: TcpStream,
        server: &Endpoint,
    ) -> Result<SslStream<TcpStream>, ImageError> {
        let mut stream = self.wrap(tcp, server)?;
        let Err(error) = Pin::new(&mut stream).connect().await else { return Ok(stream) };
        let verdict = stream.ssl().verify_result();
        if verdict != X509VerifyResult::OK {
            return Err(ImageError::refused(format!(
                "the certificate of {server} is not trusted ({verdict}); if a private authority \
                 signed it, name that in network.ca_file"
            )));
        }
        let cause = format!("TLS with {server} failed: {error}");
        let hung_up = error.ssl_error().is_none() || cause.contains("unexpected eof");
        Err(ImageError::Source { cause, retryable: hung_up })
    }
}

fn url_of(scheme: &str, host: &str) -> Result<Url, ImageError> {
    Url::parse(&format!("{scheme}://{host}/"))
        .map_err(|error| ImageError::refused(format!("{host:?} is not a server's name: {error}")))
}

fn endpoint_of(url: &Url) -> Result<Endpoint, ImageError> {
    let host = url.host_str().and_then(|host| Host::parse(host).ok());
    match (host, url.port_or_known_default()) {
        (Some(host), Some(port)) => Ok(Endpoint { host, port }),
        _ => Err(ImageError::refused(format!(
            "{:?} is not a server's name",
            quote(url.host_str().unwrap_or_default())
        ))),
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Every failure to connect is retryable, except that the host's name does not exist.
fn cannot_connect(server: &Endpoint, error: &io::Error) -> ImageError {
    let cause = format!("cannot connect to {server}: {error}");
    let no_such_host = cause.contains("not known") || cause.contains("No address associated");
    ImageError::Source { cause, retryable: !no_such_host }
}
