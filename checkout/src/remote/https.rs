//! Who gets the token, and which certificates are trusted.

use std::cell::RefCell;
use std::net::IpAddr;
use std::path::Path;

use git2::{CertificateCheckStatus, Cred, RemoteCallbacks};
use openssl::error::ErrorStack;
use openssl::stack::Stack;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::{X509CheckFlags, X509VerifyParam};
use openssl::x509::{X509, X509PurposeId, X509StoreContext, X509VerifyResult};
use sandstep_policy::{Connection, Credentials, Secret, read_secret};
use url::Url;

use crate::RemoteError;

pub(super) struct Http {
    url: Url,
    login: Option<(String, Secret)>,
    /// The connection's own authorities, which stand in for the system's.
    authorities: Option<Vec<X509>>,
}

impl Http {
    pub(super) fn new(url: Url, connection: &Connection) -> Result<Self, RemoteError> {
        let login = match &connection.credentials {
            Credentials::Token { username, file } => {
                let token = read_secret(file).map_err(|e| RemoteError::Setup(e.to_string()))?;
                Some((username.clone(), token))
            }
            Credentials::None | Credentials::Ssh { .. } => None,
        };
        let authorities = connection.ca_file.as_deref().map(read_authorities).transpose()?;
        Ok(Self { url, login, authorities })
    }

    pub(super) fn install<'a>(
        &'a self,
        callbacks: &mut RemoteCallbacks<'a>,
        verdict: &'a RefCell<Option<RemoteError>>,
    ) {
        let stop = move |error| {
            verdict.replace(Some(error));
            git2::Error::from_str("stopped by the runner")
        };
        let mut offered = false;
        callbacks.credentials(move |asker, _, _| {
            // After a redirect, it is the new server that asks.
            if !Url::parse(asker).is_ok_and(|asker| asker.origin() == self.url.origin()) {
                return Err(stop(RemoteError::Redirected));
            }
            match &self.login {
                None => Err(stop(RemoteError::Denied("the server wants a token".into()))),
                Some(_) if offered => {
                    Err(stop(RemoteError::Denied("the token was refused".into())))
                }
                Some((user, token)) => {
                    offered = true;
                    Cred::userpass_plaintext(user, token.expose())
                }
            }
        });
        // libgit2's own trust store is shared by the process, so an authority added to it would
        // vouch for every connection.
        if let Some(authorities) = &self.authorities {
            callbacks.certificate_check(move |certificate, host| {
                let leaf = certificate.as_x509().map_or(&[][..], |x509| x509.data());
                match verify(leaf, host, authorities) {
                    Ok(None) => Ok(CertificateCheckStatus::CertificateOk),
                    Ok(Some(fault)) => Err(stop(RemoteError::Certificate(fault.to_string()))),
                    Err(error) => Err(stop(RemoteError::Certificate(error.to_string()))),
                }
            });
        }
    }

    /// Hides the token, as it is and as it is sent, should a server repeat it.
    pub(super) fn mask(&self, text: &str) -> String {
        let Some((user, token)) = &self.login else { return text.to_owned() };
        let sent = openssl::base64::encode_block(format!("{user}:{}", token.expose()).as_bytes());
        text.replace(&sent, "***").replace(token.expose(), "***")
    }
}

fn read_authorities(file: &Path) -> Result<Vec<X509>, RemoteError> {
    let unusable = |why: &dyn std::fmt::Display| {
        RemoteError::Setup(format!("cannot use ca_file {}: {why}", file.display()))
    };
    let pem = std::fs::read(file).map_err(|error| unusable(&error))?;
    let authorities = X509::stack_from_pem(&pem).ok().filter(|found| !found.is_empty());
    authorities.ok_or_else(|| unusable(&"it holds no PEM certificate"))
}

/// What is wrong with a server's certificate, if anything. libgit2 shows us only that one, so
/// `authorities` must hold the rest of its chain.
fn verify(
    leaf: &[u8],
    host: &str,
    authorities: &[X509],
) -> Result<Option<X509VerifyResult>, ErrorStack> {
    let mut wanted = X509VerifyParam::new()?;
    wanted.set_purpose(X509PurposeId::SSL_SERVER)?;
    wanted.set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS);
    match host.parse::<IpAddr>() {
        Ok(address) => wanted.set_ip(address)?,
        Err(_) => wanted.set_host(host)?,
    }
    let mut store = X509StoreBuilder::new()?;
    store.set_param(&wanted)?;
    for authority in authorities {
        store.add_cert(authority.clone())?;
    }
    let (store, leaf, chain) = (store.build(), X509::from_der(leaf)?, Stack::new()?);
    X509StoreContext::new()?.init(&store, &leaf, &chain, |context| {
        Ok((!context.verify_cert()?).then(|| context.error()))
    })
}
