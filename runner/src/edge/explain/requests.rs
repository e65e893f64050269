//! Says what to do about a request, or a connection, that was refused at an intercepted host.
//!
//! Only a policy file can have credentials and request rules, so no remedy here names a flag.

use sandstep_policy::{HostName, HttpRules, RequestRule};
use sandstep_protocol::Refused;

/// The remedy, or `None` if this is not one of the interceptor's reasons.
pub fn remedy(refused: &Refused, rules: &HttpRules) -> Option<String> {
    let remedy = match refused.reason.as_str() {
        "request_not_listed" => return Some(add_rule(refused, rules)),
        "ambiguous_request" => "send a plain request; the body of the 403 says what is wrong",
        "host_mismatch" => "name the dialled host in TLS and in the Host header",
        "other_key" => {
            "name the host's credential in the step's credentials, and send only its variable's value"
        }
        "credential_misplaced" => {
            "make the credential's header and hosts those that the client uses"
        }
        "credential_needs_tls" => "use https",
        "credential_unavailable" => "check the credential's file; the runner's log has the cause",
        "too_many_requests" => "raise the team's max_requests",
        "upload_too_large" => "raise the team's max_upload_bytes",
        "too_many_open_requests" => "send fewer requests at once",
        "server_not_trusted" => "check the server's certificate, or put its authority in a ca_file",
        "server_failed" => "check that the server speaks HTTP over TLS 1.2 or later on that port",
        "unreadable_answer" => "have the server answer in full, and plain or with gzip",
        "not_recorded" => "check the runner's audit log and its disk",
        "handshake_failed" => {
            "have the client trust the file in SSL_CERT_FILE; one that pins certificates cannot be used"
        }
        "not_http" => {
            "use HTTP, or write HOST:PORT in credentials and requests to leave this port out"
        }
        _ => return None,
    };
    Some(remedy.to_owned())
}

/// The step chose the request, so it is offered only if it parses as a rule. One that was cut, or
/// has a masked secret, is not.
fn add_rule(refused: &Refused, rules: &HttpRules) -> String {
    let is_rule = |text: &&str| text.is_ascii() && RequestRule::parse(text).is_ok();
    let rule = refused.request.as_deref().filter(is_rule).unwrap_or("METHOD /PATH");
    let host = HostName::from_wire(refused.host.as_bytes());
    let key = host.zip(refused.port).and_then(|(host, port)| rules.rules_key_for(&host, port));
    let key = key.map_or_else(|| "HOST".to_owned(), ToString::to_string);
    format!("add \"{rule}\" to the team's requests for \"{key}\"")
}
