//! `CONNECT`: asking the proxy for a connection to a host that only it needs to resolve.
//!
//! Of the proxy's reply only the status is ever passed on. Its words may repeat the credentials.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandstep_policy::{Endpoint, Proxy, Secret, quote_path, read_secret};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

/// Looking the proxy up, and connecting to one of its addresses.
const ATTEMPT: Duration = Duration::from_secs(10);
/// From the first try at connecting to the end of the reply.
const OPENING: Duration = Duration::from_secs(30);
const REPLY_BYTES: usize = 16 << 10;
const REPLY_FIELDS: usize = 128;

/// A proxy whose addresses and credentials are at hand.
pub struct Gateway {
    addresses: Vec<SocketAddr>,
    /// `USER:PASSWORD`, in base64.
    login: Option<Secret>,
}

/// Why there is no tunnel. No message holds a credential, or any text of the proxy's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TunnelError {
    /// `proxy_auth_file` is unusable.
    #[error("cannot use proxy_auth_file: {0}")]
    Login(String),
    /// The proxy has no address, takes no connection, or stays silent.
    #[error("the proxy cannot be reached ({0}); check network.proxy")]
    Unreachable(String),
    /// The proxy wants credentials, or other ones.
    #[error("the proxy wants a login that it accepts (status {0}); check proxy_auth_file")]
    Unauthorised(u16),
    /// The proxy's own rules forbid the host or the port.
    #[error("the proxy forbids that host or port (status {0}); have it allowed, or use no_proxy")]
    Denied(u16),
    /// The proxy could not resolve or reach the host.
    #[error("the proxy could not reach the host (status {0}); check the name, or try again")]
    Failed(u16),
    /// What answered is not an HTTP proxy.
    #[error("the proxy's reply is not HTTP, or is over 16 KiB; check network.proxy")]
    BadReply,
}

impl TunnelError {
    /// The stable code in a step's `egress.refused`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Login(_) => "proxy_auth_file_unusable",
            Self::Unreachable(_) => "proxy_unreachable",
            Self::Unauthorised(_) => "proxy_login_refused",
            Self::Denied(_) => "proxy_denied",
            Self::Failed(_) => "proxy_could_not_connect",
            Self::BadReply => "proxy_bad_reply",
        }
    }

    /// Whether the same request could succeed later with nothing changed on our side.
    pub fn retryable(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Failed(_))
    }
}

impl From<io::Error> for TunnelError {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error.to_string())
    }
}

impl Gateway {
    /// Reads the credentials, and looks the proxy's own name up as the host's programs do.
    pub async fn find(proxy: &Proxy) -> Result<Self, TunnelError> {
        let login = proxy.auth_file().map(read_login).transpose()?;
        let found = timeout(ATTEMPT, lookup_host(proxy.for_lookup())).await;
        Ok(Self { addresses: found.map_err(io::Error::from)??.collect(), login })
    }

    /// What the proxy's name resolved to.
    pub fn addresses(&self) -> Vec<IpAddr> {
        self.addresses.iter().map(SocketAddr::ip).collect()
    }

    /// A connection on which the next byte either way is the target's, and the proxy's address.
    pub async fn open(&self, target: &Endpoint) -> Result<(TcpStream, SocketAddr), TunnelError> {
        let opening = async {
            let (mut stream, address) = self.connect().await?;
            stream.set_nodelay(true)?;
            stream.write_all(self.request(target).as_bytes()).await?;
            match read_status(&mut stream).await? {
                200..=299 => Ok((stream, address)),
                // tinyproxy answers a wrong password with 401.
                status @ (401 | 407) => Err(TunnelError::Unauthorised(status)),
                status @ (408 | 429 | 500..) => Err(TunnelError::Failed(status)),
                status => Err(TunnelError::Denied(status)),
            }
        };
        let silent = || TunnelError::Unreachable(format!("no reply in {} s", OPENING.as_secs()));
        timeout(OPENING, opening).await.map_err(|_| silent())?
    }

    async fn connect(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let mut failure = io::Error::other("it has no address");
        for &address in &self.addresses {
            match timeout(ATTEMPT, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => return Ok((stream, address)),
                Ok(Err(error)) => failure = error,
                Err(late) => failure = late.into(),
            }
        }
        Err(failure)
    }

    /// An [`Endpoint`] can hold no space and no line break.
    fn request(&self, target: &Endpoint) -> String {
        let field = |login: &Secret| format!("Proxy-Authorization: Basic {}\r\n", login.expose());
        let login = self.login.as_ref().map(field).unwrap_or_default();
        format!(
            "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nUser-Agent: sandstep\r\n{login}\r\n"
        )
    }
}

/// Opens one tunnel from a thread that may block, within `patience`. The socket blocks too.
pub fn open_blocking(
    proxy: &Proxy,
    target: &Endpoint,
    patience: Duration,
) -> Result<std::net::TcpStream, TunnelError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let opened = runtime.block_on(async {
        let opening = async { Gateway::find(proxy).await?.open(target).await };
        let (stream, _) = timeout(patience, opening).await.map_err(io::Error::from)??;
        let stream = stream.into_std()?;
        stream.set_nonblocking(false)?;
        Ok(stream)
    });
    // A lookup that was given up on cannot be stopped, and a drop would wait for it.
    runtime.shutdown_background();
    opened
}

pub(crate) fn read_login(file: &Path) -> Result<Secret, TunnelError> {
    let login = read_secret(file).map_err(|cause| TunnelError::Login(cause.to_string()))?;
    if !login.expose().contains(':') || login.expose().contains(char::is_control) {
        let path = quote_path(file);
        return Err(TunnelError::Login(format!("{path} must hold USER:PASSWORD on one line")));
    }
    Ok(Secret::new(BASE64_STANDARD.encode(login.expose())))
}

/// Takes the reply's head and not a byte more: a server that speaks first is right behind it.
async fn read_status(stream: &mut TcpStream) -> Result<u16, TunnelError> {
    let (mut buffer, mut start, mut taken) = (vec![0; REPLY_BYTES], 0, 0);
    while taken < REPLY_BYTES {
        let seen = match stream.peek(&mut buffer[taken..]).await? {
            0 => return Err(TunnelError::Unreachable("it hung up".into())),
            count => taken + count,
        };
        let head = parse_head(&buffer[start..seen])?;
        let end = head.map_or(seen, |(length, _)| start + length);
        stream.read_exact(&mut buffer[taken..end]).await?;
        taken = end;
        match head {
            None => {}
            Some((_, 100..=199)) => start = end,
            Some((_, status)) => return Ok(status),
        }
    }
    Err(TunnelError::BadReply)
}

/// The length and status of a head that is complete.
fn parse_head(bytes: &[u8]) -> Result<Option<(usize, u16)>, TunnelError> {
    let mut fields = [httparse::EMPTY_HEADER; REPLY_FIELDS];
    let mut reply = httparse::Response::new(&mut fields);
    let mut lenient = httparse::ParserConfig::default();
    lenient.ignore_invalid_headers_in_responses(true);
    Ok(match lenient.parse_response(&mut reply, bytes).map_err(|_| TunnelError::BadReply)? {
        httparse::Status::Complete(length) => reply.code.map(|status| (length, status)),
        httparse::Status::Partial => None,
    })
}

#[cfg(test)]
mod tests;
