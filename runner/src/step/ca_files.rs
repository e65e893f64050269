//! Makes a step's programs trust its team's private certificate authorities.
//!
//! The certificates are given as read-only files outside the workspace, so that they end up in no
//! commit and no cache.

use sandstep_proxy_and_ca::Authorities;
use sandstep_sandbox::{SandboxError, UnusedSandbox};
use sandstep_state::blocking::run_blocking_in_place;

use super::error::OpenError;
use crate::admit::Admitted;

/// Each of these replaces a program's own list of authorities, so the file that they name must
/// include the public authorities too.
const BUNDLE_VARIABLES: [&str; 6] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
];
/// Node adds the authorities in this file to its own list.
const NODE_VARIABLE: &str = "NODE_EXTRA_CA_CERTS";

/// Writes the certificates into `sandbox`, and returns the variables that point programs to them.
pub fn install(
    step: &Admitted,
    sandbox: &UnusedSandbox,
) -> Result<Vec<(String, String)>, OpenError> {
    let ca_files = &step.team().network().ca_files;
    if ca_files.is_empty() || step.egress().is_none() {
        return Ok(Vec::new());
    }
    run_blocking_in_place(|| {
        let private = Authorities::read(ca_files)?;
        let public = Authorities::public()?;
        let bundle = [private.pem(), public.pem()].concat();
        let bundle_path =
            sandbox.add_file("ca-bundle.pem", &bundle).map_err(SandboxError::Storage)?;
        let private_path =
            sandbox.add_file("ca.pem", private.pem()).map_err(SandboxError::Storage)?;

        let mut variables = Vec::new();
        for name in BUNDLE_VARIABLES {
            variables.push((name.to_owned(), bundle_path.clone()));
        }
        variables.push((NODE_VARIABLE.to_owned(), private_path));
        Ok(variables)
    })
}
