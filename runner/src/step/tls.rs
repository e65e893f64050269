//! Prepares a step's TLS: the authorities that it trusts, and the interception of the hosts for which
//! its team has a credential or request rules.
//!
//! No key passes through here. The step gets only placeholders.

use std::sync::Arc;

use sandstep_intercept::{Authority, Interception, Keyring, RecordedRequest, Trust, request_log};
use sandstep_sandbox::UnusedSandbox;
use sandstep_state::blocking::run_blocking_in_place;
use tokio::sync::mpsc;

use super::ca_files::CaFiles;
use super::error::OpenError;
use crate::admit::Admitted;

/// What a step needs for TLS. Most steps need none of it.
#[derive(Default)]
pub struct StepTls {
    pub ca_files: Option<CaFiles>,
    /// The variable of each credential that the step named.
    pub placeholders: Vec<(String, String)>,
    pub intercepted: Option<Intercepted>,
}

/// An interceptor for the relay, and the requests that it has served.
pub struct Intercepted {
    pub interception: Interception,
    pub requests: mpsc::Receiver<RecordedRequest>,
}

/// Writes the step's authorities into `sandbox`.
pub fn prepare(step: &Admitted, sandbox: &UnusedSandbox) -> Result<StepTls, OpenError> {
    let rules = step.team().http();
    let ca_files = &step.team().network().ca_files;
    let keyring = Keyring::new(Arc::clone(rules), step.credentials());
    let mut tls = StepTls { placeholders: keyring.variables(), ..StepTls::default() };

    let intercepts_any_host = rules.intercepted_hosts().next().is_some();
    if step.egress().is_none() || (ca_files.is_empty() && !intercepts_any_host) {
        return Ok(tls);
    }
    run_blocking_in_place(|| {
        let trust = Trust::read(ca_files)?;
        let authority = if intercepts_any_host { Some(Authority::generate(rules)?) } else { None };
        tls.ca_files = Some(CaFiles::write(sandbox, trust.private(), authority.as_ref())?);
        if let Some(authority) = authority {
            let mask = step.secrets().mask().clone();
            let (log, requests) = request_log(move |text| mask.text(text));
            let interception = Interception::new(keyring, authority, trust, log);
            tls.intercepted = Some(Intercepted { interception, requests });
        }
        Ok(tls)
    })
}
