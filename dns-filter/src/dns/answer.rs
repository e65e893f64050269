//! Decides on one DNS query of a step. A label in its name can hold any bytes, so the name is parsed
//! as a [`HostName`] and checked against the policy before anything else is done with it.

use std::net::Ipv4Addr;

use hickory_resolver::proto::op::{Query, ResponseCode};
use hickory_resolver::proto::rr::{DNSClass, Name};
use sandstep_policy::{Host, HostName};

use super::message::Request;
use crate::refusal::{Reason, Refusal};
use crate::resolver::LookupError;
use crate::state::FilterState;

const REVERSE_LOOKUP_ZONES: [&str; 2] = [".in-addr.arpa", ".ip6.arpa"];
/// The length of the longest valid host name.
const MAX_PRINTED_NAME_BYTES: usize = 253;

/// The reply to a message from the step, or `None` if the message is not a query.
pub async fn answer(message: &[u8], state: &FilterState) -> Option<Vec<u8>> {
    let request = Request::parse(message)?;
    let outcome = match admit_request(&request, state) {
        Ok(name) => find_stand_in(&name, state).await,
        Err(code) => Err(code),
    };
    if outcome.is_err() {
        state.wait_for_audit_log().await;
    }
    request.reply(outcome)
}

/// The name that was asked for, if the policy allows it. This does no I/O.
pub fn admit_request(request: &Request, state: &FilterState) -> Result<HostName, ResponseCode> {
    let question: &Query = request.question.as_ref().map_err(|code| *code)?;
    let Some(name) = HostName::from_labels(question.name.iter()) else {
        state.record_refusal(Refusal::lookup(&printable(&question.name), Reason::InvalidName));
        return Err(ResponseCode::NXDomain);
    };
    // Many tools look up the name of their peer's address without being told to. Such a query is
    // refused, but would only clutter the record.
    if REVERSE_LOOKUP_ZONES.iter().any(|zone| name.as_str().ends_with(zone)) {
        return Err(ResponseCode::NXDomain);
    }
    if let Err(refusal) = state.rules.admit_lookup(&name) {
        state.record_refusal(refusal.into());
        return Err(ResponseCode::NXDomain);
    }
    if state.is_revoked(|revocations| revocations.keeps_name(&name)) {
        state.record_refusal(Refusal::lookup(name.as_str(), Reason::Revoked));
        return Err(ResponseCode::NXDomain);
    }
    if question.query_class != DNSClass::IN {
        return Err(ResponseCode::NotImp);
    }
    Ok(name)
}

/// The stand-in address of an allowed name, if the name has a real address.
async fn find_stand_in(name: &HostName, state: &FilterState) -> Result<Ipv4Addr, ResponseCode> {
    let Some(entry) = state.names.get_or_insert(name) else {
        state.record_refusal(Refusal::lookup(name.as_str(), Reason::TooManyNames));
        return Err(ResponseCode::ServFail);
    };
    // The proxy resolves this name when the step connects. The runner may have no DNS for it.
    if state.rules.proxy_for(&Host::Name(name.clone()), None).is_some() {
        return Ok(entry.stand_in);
    }
    match state.names.real_addresses(&entry, &state.budget).await {
        Ok(_) => Ok(entry.stand_in),
        Err(LookupError::NoSuchName) => Err(ResponseCode::NXDomain),
        // In DNS, a name that exists and has no address gets an empty reply with no error.
        Err(LookupError::NoAddress) => Err(ResponseCode::NoError),
        Err(LookupError::UpstreamFailed) => {
            state.record_refusal(Refusal::lookup(name.as_str(), Reason::LookupFailed));
            Err(ResponseCode::ServFail)
        }
    }
}

/// An invalid name as the record shows it, with `?` for each byte that no host name can have.
fn printable(name: &Name) -> String {
    let mut text = String::new();
    for label in name.iter() {
        if !text.is_empty() {
            text.push('.');
        }
        for &byte in label {
            let is_plain = byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
            text.push(if is_plain { char::from(byte) } else { '?' });
        }
    }
    if text.is_empty() {
        return ".".to_owned();
    }
    text.truncate(MAX_PRINTED_NAME_BYTES);
    text
}
