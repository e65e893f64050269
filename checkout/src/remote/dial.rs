//! A TCP connection to a git server: through the proxy, if there is one for that host.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use sandstep_policy::{Connection, Endpoint, Proxy};
use url::Url;

use super::classify;
use crate::RemoteError;
use crate::context::Context;

/// The way to one connection's server, which is the only place that it leads.
pub(super) struct Dialler {
    server: Endpoint,
    /// What a direct dial gives the resolver.
    lookup: String,
    proxy: Option<Arc<Proxy>>,
    timeout: Duration,
}

impl Dialler {
    pub(super) fn new(context: &Context, connection: &Connection) -> Result<Self, RemoteError> {
        let server = connection.server().ok_or_else(|| {
            RemoteError::Setup("the url's host is neither a host name nor an address".into())
        })?;
        let lookup = server.for_lookup(is_rooted(connection.url.as_str()));
        Ok(Self { server, lookup, proxy: connection.proxy().cloned(), timeout: timeout(context) })
    }

    pub(super) fn server(&self) -> &Endpoint {
        &self.server
    }

    /// Every read and write on the socket has the timeout.
    pub(super) fn dial(&self) -> Result<TcpStream, RemoteError> {
        let unreachable =
            |error: io::Error| RemoteError::Unreachable(format!("{}: {error}", self.server));
        let socket = match &self.proxy {
            None => self.directly().map_err(|error| {
                match classify(format!("{}: {error}", self.server)) {
                    no_such_host @ RemoteError::NotFound(_) => no_such_host,
                    _ => unreachable(error),
                }
            })?,
            Some(proxy) => sandstep_proxy_and_ca::open_blocking(proxy, &self.server, self.timeout)
                .map_err(|cause| RemoteError::Proxy { server: self.server.to_string(), cause })?,
        };
        socket.set_nodelay(true).map_err(unreachable)?;
        socket.set_read_timeout(Some(self.timeout)).map_err(unreachable)?;
        socket.set_write_timeout(Some(self.timeout)).map_err(unreachable)?;
        Ok(socket)
    }

    fn directly(&self) -> io::Result<TcpStream> {
        let mut connected = Err(io::Error::other("the host has no address"));
        for address in self.lookup.to_socket_addrs()? {
            connected = connected.or_else(|_| TcpStream::connect_timeout(&address, self.timeout));
        }
        connected
    }
}

/// Whether the host ends in a dot, which an [`Endpoint`] does not keep.
fn is_rooted(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| url.host_str().is_some_and(|host| host.ends_with('.')))
}

/// How long a server may be silent. To a socket, zero would mean for ever.
pub(super) fn timeout(context: &Context) -> Duration {
    context.settings.network_timeout.max(Duration::from_millis(1))
}

#[cfg(test)]
mod tests {
    use sandstep_policy::Host;

    use super::*;

    #[test]
    fn trailing_dot_reaches_the_resolver() {
        let server = Endpoint { host: Host::parse("git.example.com.").unwrap(), port: 81 };
        for (url, looked_up) in [
            ("https://git.example.com.:81/a", "git.example.com.:81"),
            ("git://git.example.com.:81/a", "git.example.com.:81"),
            ("https://git.example.com:81/a.", "git.example.com:81"),
        ] {
            assert_eq!(server.for_lookup(is_rooted(url)), looked_up);
        }
    }
}
