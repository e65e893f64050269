//! Makes a step's programs trust its team's private certificate authorities, and the authority with
//! which the relay intercepts its connections.
//!
//! The certificates are given as read-only files outside the workspace, so that they end up in no
//! commit and no cache.

use sandstep_intercept::Authority;
use sandstep_proxy_and_ca::{Authorities, java_trust_store};
use sandstep_sandbox::{SandboxError, UnusedSandbox};

use super::error::OpenError;

/// Each of these replaces a program's own list of authorities, so the file that they name must
/// include the public authorities too.
const BUNDLE_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];
/// Node and Deno add the authorities in this file to their own lists.
const EXTRA_VARIABLES: [&str; 2] = ["NODE_EXTRA_CA_CERTS", "DENO_CERT"];
/// Every Java virtual machine reads options from this variable.
const JAVA_VARIABLE: &str = "JAVA_TOOL_OPTIONS";

/// The paths of the files, as the step sees them.
pub struct CaFiles {
    bundle: String,
    extra: String,
    java_store: String,
}

impl CaFiles {
    /// Writes the certificates into `sandbox`. This blocks.
    pub fn write(
        sandbox: &UnusedSandbox,
        private: &Authorities,
        own: Option<&Authority>,
    ) -> Result<Self, OpenError> {
        let public = Authorities::public()?;
        let own_pem = own.map(Authority::pem).unwrap_or_default();
        let extra = [own_pem.as_bytes(), private.pem()].concat();
        let own_der = own.map(Authority::der).into_iter();
        let all_der: Vec<&[u8]> = own_der.chain(private.der()).chain(public.der()).collect();

        let add =
            |name, content: &[u8]| sandbox.add_file(name, content).map_err(SandboxError::Storage);
        Ok(Self {
            bundle: add("ca-bundle.pem", &[&extra, public.pem()].concat())?,
            extra: add("ca.pem", &extra)?,
            java_store: add("ca-bundle.jks", &java_trust_store(&all_der))?,
        })
    }

    /// The variables that point programs to the files.
    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let bundle = BUNDLE_VARIABLES.map(|name| (name.to_owned(), self.bundle.clone()));
        let extra = EXTRA_VARIABLES.map(|name| (name.to_owned(), self.extra.clone()));
        bundle.into_iter().chain(extra)
    }

    /// The variable for Java, given all other variables. People set it for options such as the heap's
    /// size, so its value is kept. That comes last, where it can still name another trust store.
    pub fn java_variable(&self, env: &[(String, String)]) -> (String, String) {
        let mut options = format!("-Djavax.net.ssl.trustStore={}", self.java_store);
        if let Some((_, others)) = env.iter().rfind(|(name, _)| name == JAVA_VARIABLE) {
            options = format!("{options} {others}");
        }
        (JAVA_VARIABLE.to_owned(), options)
    }
}
