//! The certificate authority of one sandbox.
//!
//! Its key is made in memory for one step, and is never stored. Only that step trusts it, and its
//! name constraints limit it to the team's intercepted hosts.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints,
};
use rustls::ServerConfig;
use rustls::server::NoServerSessionStorage;
use sandstep_policy::{EgressTarget, HostName, HttpRules};

use crate::trust::crypto_provider;

/// Verifiers refuse a certificate that starts even a moment after the time on their clock.
const BACKDATING: Duration = Duration::from_secs(60 * 60);
const LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// An authority that vouches for the relay to one step.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: Certificate,
}

/// A key or a certificate could not be made.
#[derive(Debug, thiserror::Error)]
pub enum AuthorityFailed {
    /// Generating or signing failed.
    #[error("cannot make a certificate for the step: {0}")]
    Certificate(#[from] rcgen::Error),
    /// The TLS library refuses what was made.
    #[error("cannot use the step's certificate: {0}")]
    Tls(#[from] rustls::Error),
}

impl Authority {
    /// Makes an authority that is valid only for the hosts which these rules intercept.
    pub fn generate(rules: &HttpRules) -> Result<Self, AuthorityFailed> {
        let mut params = certificate_params(Vec::new(), "Sandstep authority for one step")?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.name_constraints = Some(name_constraints(rules));
        let key = KeyPair::generate()?;
        let certificate = params.self_signed(&key)?;
        Ok(Self { issuer: Issuer::new(params, key), certificate })
    }

    /// The authority's certificate in PEM.
    pub fn pem(&self) -> String {
        self.certificate.pem()
    }

    /// The authority's certificate in DER.
    pub fn der(&self) -> &[u8] {
        self.certificate.der()
    }

    /// The server side of TLS for one connection to `host`, with a new key and certificate.
    pub(crate) fn server_config(
        &self,
        host: &HostName,
        protocols: &[&[u8]],
    ) -> Result<Arc<ServerConfig>, AuthorityFailed> {
        let mut params = certificate_params(vec![host.to_string()], "Sandstep relay")?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Strict verifiers, such as Python's since 3.13, refuse a certificate without it.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.issuer)?;

        let mut config = ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key.into())?;
        config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
        config.ignore_client_order = true;
        // These settings serve one connection, so no session could be resumed.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }
}

fn certificate_params(
    names: Vec<String>,
    common_name: &str,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    let now = SystemTime::now();
    params.not_before = (now - BACKDATING).into();
    params.not_after = (now + LIFETIME).into();
    Ok(params)
}

/// X.509 cannot permit a name without the names below it. Addresses are all excluded.
fn name_constraints(rules: &HttpRules) -> NameConstraints {
    let mut permitted_subtrees = Vec::new();
    for hosts in rules.intercepted_hosts() {
        if let EgressTarget::Name(name) | EgressTarget::Below(name) = &hosts.target {
            let subtree = GeneralSubtree::DnsName(name.to_string());
            if !permitted_subtrees.contains(&subtree) {
                permitted_subtrees.push(subtree);
            }
        }
    }
    let all_addresses = [CidrSubnet::V4([0; 4], [0; 4]), CidrSubnet::V6([0; 16], [0; 16])];
    let excluded_subtrees = all_addresses.map(GeneralSubtree::IpAddress).into();
    NameConstraints { permitted_subtrees, excluded_subtrees }
}
