//! Makes a step's programs trust its team's private authorities.

use sandstep_protocol::{ApiError, ErrorCode};
use sandstep_proxy_and_ca::{Authorities, AuthorityError};
use sandstep_sandbox::{Sandbox, SandboxError};
use tokio::task::block_in_place;

use super::prepare::no_sandbox;
use crate::admit::Admitted;

/// Each replaces a program's own roots, so its file must have the public ones too.
const REPLACING: [&str; 6] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
];
const ADDING: &str = "NODE_EXTRA_CA_CERTS";

/// The variables, after making the files that they name. Those are read-only and outside the
/// workspace, so they end up in no commit and no cache.
pub fn variables(
    step: &Admitted,
    sandbox: &Sandbox,
) -> Result<Vec<(&'static str, String)>, ApiError> {
    let files = &step.team().network().ca_files;
    if files.is_empty() || step.egress().is_none() {
        return Ok(Vec::new());
    }
    let read = || Ok::<_, AuthorityError>((Authorities::read(files)?, Authorities::public()?));
    let (private, public) =
        block_in_place(read).map_err(|cause| ApiError::new(ErrorCode::SecretUnavailable, cause))?;
    let add = |name, pem: &[u8]| {
        sandbox.add_file(name, pem).map_err(|cause| no_sandbox(SandboxError::Storage(cause)))
    };
    let bundle = add("ca-bundle.pem", &[private.pem(), public.pem()].concat())?;
    let mut variables = Vec::from(REPLACING.map(|name| (name, bundle.clone())));
    variables.push((ADDING, add("ca.pem", private.pem())?));
    Ok(variables)
}
