//! Verifies a real server's certificate, for the name that the step dialled.
//!
//! A key goes only to a server that has passed this check. The step has no say in it: a client that
//! is told to accept any certificate accepts the relay's, and nothing more.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, CipherSuite, ClientConfig, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
};
use sandstep_proxy_and_ca::{Authorities, AuthorityError};

/// The authorities that may vouch for a server: the public ones, and a team's `ca_file`s.
pub struct Trust {
    public: &'static Authorities,
    private: Authorities,
    /// It is made at the first connection, which many steps never have.
    verifier: OnceLock<Result<Arc<Verifier>, Error>>,
}

impl Trust {
    /// Reads the authorities. This blocks.
    pub fn read(ca_files: &[PathBuf]) -> Result<Self, AuthorityError> {
        let private = Authorities::read(ca_files)?;
        Ok(Self { public: Authorities::public()?, private, verifier: OnceLock::new() })
    }

    /// The authorities of the `ca_file`s.
    pub fn private(&self) -> &Authorities {
        &self.private
    }

    /// The client side of TLS, which offers these versions of HTTP.
    pub(crate) fn client_config(
        &self,
        protocols: Vec<Vec<u8>>,
    ) -> Result<Arc<ClientConfig>, Error> {
        let verifier = self.verifier.get_or_init(|| self.make_verifier()).clone()?;
        let mut config = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_no_client_auth();
        config.alpn_protocols = protocols;
        config.resumption = Resumption::disabled();
        Ok(Arc::new(config))
    }

    fn make_verifier(&self) -> Result<Arc<Verifier>, Error> {
        let mut roots = RootCertStore::empty();
        let all = self.private.der().chain(self.public.der());
        roots.add_parsable_certificates(all.map(CertificateDer::from));
        let standard = WebPkiServerVerifier::builder_with_provider(roots.into(), crypto_provider())
            .build()
            .map_err(|error| Error::General(error.to_string()))?;
        let private = self.private.der().map(<[u8]>::to_vec).collect();
        Ok(Arc::new(Verifier { standard, private }))
    }
}

/// The algorithms of both sides. The relay decrypts and encrypts every byte, so the fastest cipher
/// comes first.
pub fn crypto_provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        let mut provider = aws_lc_rs::default_provider();
        let fastest = CipherSuite::TLS13_AES_128_GCM_SHA256;
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != fastest);
        Arc::new(provider)
    });
    Arc::clone(&PROVIDER)
}

/// The standard verifier, which also accepts a server whose own certificate is in a `ca_file`.
///
/// `openssl req -x509` marks a self-signed certificate as an authority. OpenSSL and Go let a server
/// use it, and rustls does not. Without this, such a server would stop working once it is intercepted.
#[derive(Debug)]
struct Verifier {
    standard: Arc<WebPkiServerVerifier>,
    private: Vec<Vec<u8>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.standard.verify_server_cert(own, intermediates, name, ocsp_response, now) {
            // The standard verifier gives this error only after it has checked the dates.
            Err(error) if is_authority_used_by_server(&error) => {
                if !self.private.iter().any(|trusted| trusted == own.as_ref()) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}

fn is_authority_used_by_server(error: &Error) -> bool {
    let Error::InvalidCertificate(CertificateError::Other(other)) = error else { return false };
    other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
}
