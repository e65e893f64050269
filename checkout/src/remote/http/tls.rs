//! TLS to a git server, with OpenSSL.
//!
//! The version is at least 1.2, and the server's chain and name are always verified. Which
//! certificate authorities count is decided for each connection, so one connection's private
//! authority cannot vouch for another connection's server.

use std::collections::BTreeMap;
use std::io;
use std::net::TcpStream;
use std::sync::Mutex;

use openssl::error::ErrorStack;
use openssl::ssl::{self, HandshakeError, SslConnector, SslStream};
use openssl::x509::X509VerifyResult;
use sandstep_policy::{Connection, Host};
use sandstep_proxy_and_ca::Authorities;

use crate::error::RemoteError;
use crate::task::lock;

const MAX_CACHED_CONNECTORS: usize = 32;
/// OpenSSL's reason when the server closes the socket without ending TLS first.
const UNEXPECTED_EOF: &str = "unexpected eof";

/// Making a connector loads the system's authorities, which takes longer than a whole fetch.
static CONNECTORS: Mutex<BTreeMap<Trust, SslConnector>> = Mutex::new(BTreeMap::new());

/// Which authorities a connector trusts. It holds the certificates and not their files' names, so a
/// rotated `ca_file` takes effect at once.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Trust {
    includes_system: bool,
    private_pem: Vec<u8>,
}

/// The TLS settings of one connection.
pub(super) struct Tls(SslConnector);

impl Tls {
    /// A connection with a `ca_file` of its own trusts only that. Any other trusts the system's
    /// authorities, and the `ca_file`s of the network and of its team.
    pub(super) fn new(connection: &Connection) -> Result<Self, RemoteError> {
        let private = match &connection.ca_file {
            Some(file) => Authorities::read(&[file]),
            None => Authorities::read(&connection.network.ca_files),
        };
        let private = private.map_err(|error| RemoteError::Setup(error.to_string()))?;
        let trust = Trust {
            includes_system: connection.ca_file.is_none(),
            private_pem: private.pem().to_vec(),
        };

        let mut cache = lock(&CONNECTORS);
        if let Some(connector) = cache.get(&trust) {
            return Ok(Self(connector.clone()));
        }
        let connector = private
            .tls_connector(trust.includes_system)
            .map_err(|error| RemoteError::Setup(format!("cannot set TLS up: {error}")))?;
        if cache.len() == MAX_CACHED_CONNECTORS {
            cache.pop_last();
        }
        cache.insert(trust, connector.clone());
        Ok(Self(connector))
    }

    /// Succeeds only if the server proves that it is `host`.
    pub(super) fn handshake(
        &self,
        socket: TcpStream,
        host: &Host,
    ) -> Result<SslStream<TcpStream>, RemoteError> {
        self.0.connect(&host.to_string(), socket).map_err(|failure| match failure {
            HandshakeError::Failure(tls) if tls.ssl().verify_result() != X509VerifyResult::OK => {
                RemoteError::Certificate(tls.ssl().verify_result().to_string())
            }
            HandshakeError::WouldBlock(_) => RemoteError::Unreachable("timed out".into()),
            HandshakeError::Failure(tls) if is_incompatible(tls.error()) => {
                RemoteError::Refused(format!("TLS could not be agreed on: {}", tls.error()))
            }
            other => RemoteError::Unreachable(other.to_string()),
        })
    }
}

/// Whether a read failed because the server closed the socket without ending TLS first.
pub(super) fn is_unexpected_eof(error: &io::Error) -> bool {
    let tls_error = error.get_ref().and_then(|cause| cause.downcast_ref::<ssl::Error>());
    tls_error.is_some_and(|error| reasons(error).any(|reason| reason.contains(UNEXPECTED_EOF)))
}

/// Whether the server speaks no TLS, or no version or cipher that we do. A retry cannot help with
/// that, whereas it can when the server hung up or had an internal error.
fn is_incompatible(error: &ssl::Error) -> bool {
    let is_temporary =
        |reason: &str| reason.contains(UNEXPECTED_EOF) || reason.contains("internal error");
    reasons(error).any(|reason| !is_temporary(reason))
}

fn reasons(error: &ssl::Error) -> impl Iterator<Item = &'static str> {
    let causes = error.ssl_error().map(ErrorStack::errors).unwrap_or_default();
    causes.iter().filter_map(|cause| cause.reason())
}
