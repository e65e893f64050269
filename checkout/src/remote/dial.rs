//! Opens TCP connections to a git server or a forge, through the proxy if the policy has one for that host.
//!
//! A [`Dialler`] is made from the policy and takes no address afterwards. So nothing that a server
//! sends, such as a redirect, can make the runner connect anywhere else.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use sandstep_policy::{Connection, Endpoint, GitTransport, Proxy};
use url::Url;

use super::failure::classify;
use crate::context::Context;
use crate::error::RemoteError;

/// Connects to one connection's server.
pub(super) struct Dialler {
    server: Endpoint,
    /// The `HOST:PORT` that the resolver is asked for when there is no proxy.
    name_to_resolve: String,
    proxy: Option<Arc<Proxy>>,
    timeout: Duration,
}

impl Dialler {
    pub(super) fn new(context: &Context, connection: &Connection) -> Result<Self, RemoteError> {
        let server = connection.url.server().cloned().ok_or_else(|| {
            RemoteError::Setup("the url's host is neither a host name nor an address".into())
        })?;
        let has_trailing_dot = match connection.url.transport() {
            GitTransport::Http(url) | GitTransport::Daemon(url) => host_ends_in_a_dot(url),
            GitTransport::Ssh(_) | GitTransport::Local(_) => false,
        };
        Ok(Self {
            name_to_resolve: server.for_lookup(has_trailing_dot),
            server,
            proxy: connection.proxy().cloned(),
            timeout: silence_timeout(context),
        })
    }

    /// Connects to the `server` at `url`, which the policy allows the connection besides its git server:
    /// the API of its forge, or a host of its LFS content.
    pub(super) fn to_other_server(
        context: &Context,
        connection: &Connection,
        server: &Endpoint,
        url: &Url,
    ) -> Self {
        Self {
            name_to_resolve: server.for_lookup(host_ends_in_a_dot(url)),
            server: server.clone(),
            proxy: connection.proxy_to(server).cloned(),
            timeout: silence_timeout(context),
        }
    }

    pub(super) fn server(&self) -> &Endpoint {
        &self.server
    }

    /// Returns a socket on which every read and write has the [`silence_timeout`].
    pub(super) fn dial(&self) -> Result<TcpStream, RemoteError> {
        let socket = match &self.proxy {
            Some(proxy) => sandstep_proxy_and_ca::open_blocking(proxy, &self.server, self.timeout)
                .map_err(|cause| RemoteError::Proxy { server: self.server.to_string(), cause })?,
            None => self.dial_directly().map_err(|error| self.explain(&error))?,
        };
        self.set_options(&socket).map_err(|error| self.explain(&error))?;
        Ok(socket)
    }

    /// Tries each of the server's addresses in turn.
    fn dial_directly(&self) -> io::Result<TcpStream> {
        let mut last_error = io::Error::other("the host has no address");
        for address in self.name_to_resolve.to_socket_addrs()? {
            match TcpStream::connect_timeout(&address, self.timeout) {
                Ok(socket) => return Ok(socket),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    fn set_options(&self, socket: &TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(self.timeout))?;
        socket.set_write_timeout(Some(self.timeout))
    }

    /// Every failure to connect is retryable, except that the host name does not exist.
    fn explain(&self, error: &io::Error) -> RemoteError {
        let text = format!("{}: {error}", self.server);
        match classify(text.clone()) {
            no_such_host @ RemoteError::NotFound(_) => no_such_host,
            _ => RemoteError::Unreachable(text),
        }
    }
}

/// A final dot tells the resolver not to try its search domains. An [`Endpoint`] does not keep it.
fn host_ends_in_a_dot(url: &Url) -> bool {
    url.host_str().is_some_and(|host| host.ends_with('.'))
}

/// How long a server may be silent. It is never zero, which to a socket would mean no limit.
pub(super) fn silence_timeout(context: &Context) -> Duration {
    context.settings.network_timeout.max(Duration::from_millis(1))
}

/// Runs a read or a write on a socket that has a timeout, again if a signal interrupts it. The
/// kernel reports that timeout as `WouldBlock`, which this returns as `TimedOut`.
pub(super) fn socket_io<T>(mut operation: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match operation() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(io::ErrorKind::TimedOut.into());
            }
            result => return result,
        }
    }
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
            assert_eq!(server.for_lookup(host_ends_in_a_dot(&Url::parse(url).unwrap())), looked_up);
        }
    }
}
