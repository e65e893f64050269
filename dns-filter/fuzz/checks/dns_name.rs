//! The input is read twice: as a DNS message from a step, and as a host that a person wrote.

use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock};

use hickory_resolver::proto::op::{Message, MessageType};
use sandstep_policy::{EgressEntry, EgressMode, EgressRules, Host, HostName};

use crate::dns::answer::admit_request;
use crate::dns::message::Request;
use crate::lock::lock;
use crate::state::FilterState;
use crate::upstream::Upstream;

const ALLOWLIST: [&str; 2] = ["a.example", "*.b.example"];
const STAND_IN: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 1);

/// Panics if a name outside the allowlist is admitted, if a name changes on its way, or if a reply or
/// the record is malformed.
pub fn check(input: &[u8]) {
    check_query(input);
    if let Ok(text) = str::from_utf8(input) {
        check_written_host(text);
    }
}

fn check_query(message: &[u8]) {
    let Some(request) = Request::parse(message) else { return };
    let question = request.question.clone().ok();
    let state = new_state();
    let admitted = admit_request(&request, &state);

    if let Ok(name) = &admitted {
        let question = question.as_ref().expect("an admitted request has a question");
        let labels: Vec<_> = question.name.iter().map(<[u8]>::to_ascii_lowercase).collect();
        let labels: Vec<&[u8]> = labels.iter().map(Vec::as_slice).collect();
        assert!(matches!(labels[..], [b"a", b"example"] | [_, .., b"b", b"example"]), "{name}");
        // The resolver splits the name in this way to ask the upstream.
        assert!(name.as_str().split('.').map(str::as_bytes).eq(labels));
        assert_is_plain_name(name);
    }
    for row in lock(&state.record).report().refused {
        assert!(admitted.is_err());
        assert!((1..=253).contains(&row.host.len()));
        assert!(row.host.bytes().all(|byte| byte.is_ascii_graphic()));
    }

    let is_admitted = admitted.is_ok();
    let reply = request.reply(admitted.map(|_| STAND_IN)).expect("every query gets a reply");
    assert!(reply.len() <= 512);
    assert_eq!(reply[..2], message[..2], "the reply has another id");
    let reply = Message::from_vec(&reply).expect("the reply is well formed");
    assert_eq!(reply.metadata.message_type, MessageType::Response);
    assert_eq!(reply.queries.first(), question.as_ref());
    assert!(is_admitted || reply.answers.is_empty());
}

/// No name is ever resolved with this state, so its upstream is never asked.
fn new_state() -> FilterState {
    static UPSTREAM: LazyLock<Upstream> =
        LazyLock::new(|| Upstream::new(None).expect("the limit on open files can be read"));
    let entries = ALLOWLIST.map(|entry| EgressEntry::parse(entry).expect("a valid entry"));
    let rules = EgressRules::new(entries.into(), EgressMode::Enforce, Vec::new());
    FilterState::new(Arc::new(rules), &UPSTREAM, None)
}

fn check_written_host(text: &str) {
    let host = Host::parse(text).ok();
    if let Some(on_the_wire) = HostName::from_wire(text.as_bytes()) {
        assert_eq!(host, Some(Host::Name(on_the_wire)));
    }
    let Some(host) = host else { return };
    assert_eq!(Host::parse(&host.to_string()).ok().as_ref(), Some(&host));
    if let Host::Name(name) = &host {
        assert_is_plain_name(name);
    }
}

/// A URL parser must take the name for that same name, or refuse it. It must never see an address.
fn assert_is_plain_name(name: &HostName) {
    let name = name.as_str();
    assert!(name.len() <= 253);
    assert!(name.split('.').all(|label| (1..=63).contains(&label.len())));
    if let Ok(host) = url::Host::parse(name) {
        assert_eq!(host, url::Host::Domain(name));
    }
}

#[test]
fn seeds_pass() {
    sandstep_fuzzing::check_seeds(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz"), "dns_name", check);
}
