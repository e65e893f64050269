//! TLS to a git server, with each connection's own idea of whom to trust.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::sync::Mutex;

use openssl::error::ErrorStack;
use openssl::ssl::{HandshakeError, SslConnector, SslMethod, SslStream, SslVersion};
use openssl::x509::X509VerifyResult;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyFlags;
use sandstep_policy::{Connection, Host};
use sandstep_proxy_and_ca::Authorities;

use crate::RemoteError;
use crate::task::lock;

/// Sets of authorities whose connector is kept.
const KEPT: usize = 32;

/// By whether the authorities stand alone, and by their PEM. Making one loads the system's store,
/// which takes longer than a whole fetch.
static CONNECTORS: Mutex<BTreeMap<(bool, Vec<u8>), SslConnector>> = Mutex::new(BTreeMap::new());

pub(super) struct Tls(SslConnector);

impl Tls {
    /// A connection's own `ca_file` stands in for all else. The network's add to the system's.
    pub(super) fn new(connection: &Connection) -> Result<Self, RemoteError> {
        let (alone, authorities) = match &connection.ca_file {
            Some(file) => (true, Authorities::read(&[file])),
            None => (false, Authorities::read(&connection.network.ca_files)),
        };
        let authorities = authorities.map_err(|error| RemoteError::Setup(error.to_string()))?;
        let (mut kept, key) = (lock(&CONNECTORS), (alone, authorities.pem().to_vec()));
        if let Some(connector) = kept.get(&key) {
            return Ok(Self(connector.clone()));
        }
        let connector = connector(alone, &authorities)
            .map_err(|error| RemoteError::Setup(format!("cannot set TLS up: {error}")))?;
        if kept.len() == KEPT {
            kept.pop_last();
        }
        kept.insert(key, connector.clone());
        Ok(Self(connector))
    }

    /// Returns only once the server has proved that it is `host`.
    pub(super) fn secure(
        &self,
        socket: TcpStream,
        host: &Host,
    ) -> Result<SslStream<TcpStream>, RemoteError> {
        self.0.connect(&host.to_string(), socket).map_err(|failure| match failure {
            HandshakeError::Failure(tls) if tls.ssl().verify_result() != X509VerifyResult::OK => {
                RemoteError::Certificate(tls.ssl().verify_result().to_string())
            }
            HandshakeError::WouldBlock(_) => RemoteError::Unreachable("timed out".into()),
            HandshakeError::Failure(tls) if is_disagreement(tls.error()) => {
                RemoteError::Refused(format!("TLS could not be agreed on: {}", tls.error()))
            }
            other => RemoteError::Unreachable(other.to_string()),
        })
    }
}

/// Whether the server speaks no TLS, or none that we do, as against having hung up or failed.
fn is_disagreement(error: &openssl::ssl::Error) -> bool {
    let reasons = error.ssl_error().map_or(&[][..], ErrorStack::errors);
    let passes =
        |reason: &str| reason.contains("unexpected eof") || reason.contains("internal error");
    reasons.iter().filter_map(|cause| cause.reason()).any(|reason| !passes(reason))
}

fn connector(alone: bool, authorities: &Authorities) -> Result<SslConnector, ErrorStack> {
    let mut builder = SslConnector::builder(SslMethod::tls_client())?;
    builder.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    if alone {
        builder.set_cert_store(X509StoreBuilder::new()?.build());
    }
    for authority in authorities.certificates() {
        builder.cert_store_mut().add_cert(authority.clone())?;
    }
    // As for curl and Go, an authority in the file need not be a root.
    builder.verify_param_mut().set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    Ok(builder.build())
}
