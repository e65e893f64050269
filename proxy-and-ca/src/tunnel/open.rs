//! Finds the proxy, connects to it, and sends `CONNECT`.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use sandstep_policy::{Endpoint, Proxy, Secret};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, lookup_host};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::error::TunnelError;
use super::login::read_login;
use super::reply::read_status;

/// The limit on resolving the proxy's name.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit on connecting to one of the proxy's addresses.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit on opening a tunnel, from the first attempt to connect until the end of the reply.
const OPEN_TIMEOUT: Duration = Duration::from_secs(30);

/// A proxy whose name has been resolved and whose login has been read.
pub struct ResolvedProxy {
    addresses: Vec<SocketAddr>,
    /// `USER:PASSWORD`, in base64.
    login: Option<Secret>,
}

impl ResolvedProxy {
    /// Reads the login, and resolves the proxy's name with the host's own resolver.
    pub async fn find(proxy: &Proxy) -> Result<Self, TunnelError> {
        let mut login = None;
        if let Some(file) = proxy.auth_file() {
            let file = file.to_owned();
            let reading = spawn_blocking(move || read_login(&file));
            login = Some(reading.await.map_err(io::Error::from)??);
        }
        let lookup = timeout(LOOKUP_TIMEOUT, lookup_host(proxy.for_lookup()));
        let addresses = lookup.await.map_err(io::Error::from)??.collect();
        Ok(Self { addresses, login })
    }

    /// What the proxy's name resolved to.
    pub fn addresses(&self) -> Vec<IpAddr> {
        self.addresses.iter().map(SocketAddr::ip).collect()
    }

    /// Opens a tunnel to `target`. Returns it with the address of the proxy that gave it.
    pub async fn open(&self, target: &Endpoint) -> Result<(TcpStream, SocketAddr), TunnelError> {
        match timeout(OPEN_TIMEOUT, self.ask_for_tunnel(target)).await {
            Ok(result) => result,
            Err(_) => {
                Err(TunnelError::Unreachable(format!("no reply in {} s", OPEN_TIMEOUT.as_secs())))
            }
        }
    }

    async fn ask_for_tunnel(
        &self,
        target: &Endpoint,
    ) -> Result<(TcpStream, SocketAddr), TunnelError> {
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
    }

    /// Tries each of the proxy's addresses in turn.
    async fn connect(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let mut last_error = io::Error::other("it has no address");
        for &address in &self.addresses {
            match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => return Ok((stream, address)),
                Ok(Err(error)) => last_error = error,
                Err(timed_out) => last_error = timed_out.into(),
            }
        }
        Err(last_error)
    }

    /// A step may have chosen `target`. It cannot add a header, because an [`Endpoint`] can hold no
    /// space and no line break.
    fn request(&self, target: &Endpoint) -> String {
        let authorization = match &self.login {
            Some(login) => format!("Proxy-Authorization: Basic {}\r\n", login.expose()),
            None => String::new(),
        };
        format!(
            "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nUser-Agent: sandstep\r\n{authorization}\r\n"
        )
    }
}

/// Opens one tunnel within `time_limit`, on a thread that may block. The socket is a blocking one.
pub fn open_blocking(
    proxy: &Proxy,
    target: &Endpoint,
    time_limit: Duration,
) -> Result<std::net::TcpStream, TunnelError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let opened = runtime.block_on(async {
        let find_and_open = async { ResolvedProxy::find(proxy).await?.open(target).await };
        let (stream, _proxy_address) =
            timeout(time_limit, find_and_open).await.map_err(io::Error::from)??;
        let stream = stream.into_std()?;
        stream.set_nonblocking(false)?;
        Ok(stream)
    });
    // A lookup that has timed out cannot be stopped, and dropping the runtime would wait for it.
    runtime.shutdown_background();
    opened
}

#[cfg(test)]
mod tests;
