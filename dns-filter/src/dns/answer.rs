//! The reply to one query. It is made here: no byte of the step's or the upstream's is passed on.

use std::net::Ipv4Addr;

use hickory_resolver::proto::op::{
    Header, Message, MessageType, Metadata, OpCode, Query, ResponseCode,
};
use hickory_resolver::proto::rr::{DNSClass, RData, Record, RecordType};
use hickory_resolver::proto::serialize::binary::{BinDecodable, BinDecoder};
use sandstep_policy::{Host, HostName};

use crate::context::Context;
use crate::refusal::{Reason, Refusal};
use crate::resolver::Missing;

const TTL_SECONDS: u32 = 60;
const SHOWN_CHARS: usize = 253;

/// `None` for what is not a query. A reply always fits the 512 bytes of plain UDP.
pub async fn answer(bytes: &[u8], context: &Context) -> Option<Vec<u8>> {
    // Only the header and the question are read; the other sections could only cost time.
    let mut decoder = BinDecoder::new(bytes);
    let Header { metadata, counts } = Header::read(&mut decoder).ok()?;
    if metadata.message_type != MessageType::Query {
        return None;
    }
    let mut reply = Message::response(metadata.id, metadata.op_code);
    reply.metadata = Metadata::response_from_request(&metadata);
    reply.metadata.recursion_available = true;
    reply.metadata.response_code = match Query::read(&mut decoder) {
        _ if metadata.op_code != OpCode::Query => ResponseCode::NotImp,
        Ok(query) if counts.queries == 1 => {
            let outcome = look_up(&query, context).await;
            if let (Ok(stand_in), RecordType::A | RecordType::ANY) = (outcome, query.query_type) {
                let data = RData::A(stand_in.into());
                reply.add_answer(Record::from_rdata(query.name.clone(), TTL_SECONDS, data));
            }
            reply.add_query(query);
            outcome.err().unwrap_or(ResponseCode::NoError)
        }
        _ => ResponseCode::FormErr,
    };
    reply.to_vec().ok()
}

async fn look_up(query: &Query, context: &Context) -> Result<Ipv4Addr, ResponseCode> {
    let refuse = |refusal: Refusal, code| {
        context.refuse(refusal);
        code
    };
    let Some(name) = HostName::from_labels(query.name.iter()) else {
        return Err(refuse(Reason::InvalidName.of_lookup(shown(query)), ResponseCode::NXDomain));
    };
    // Many tools ask for their peer's name unbidden. That is not worth a record.
    if [".in-addr.arpa", ".ip6.arpa"].iter().any(|zone| name.as_str().ends_with(zone)) {
        return Err(ResponseCode::NXDomain);
    }
    context.rules.admit_lookup(&name).map_err(|no| refuse(no.into(), ResponseCode::NXDomain))?;
    if query.query_class != DNSClass::IN {
        return Err(ResponseCode::NotImp);
    }

    let failure = |reason: Reason| refuse(reason.of_lookup(&name), ResponseCode::ServFail);
    let entry = context.names.enter(&name).ok_or_else(|| failure(Reason::TooManyNames))?;
    if context.rules.proxy_for(&Host::Name(name.clone()), None).is_some() {
        return Ok(entry.stand_in);
    }
    match context.names.addresses(&entry, &context.budget).await {
        Ok(_) => Ok(entry.stand_in),
        Err(Missing::NoSuchName) => Err(ResponseCode::NXDomain),
        Err(Missing::NoAddress) => Err(ResponseCode::NoError),
        Err(Missing::Failed) => Err(failure(Reason::LookupFailed)),
    }
}

/// A name that is not a host name, made safe to print.
fn shown(query: &Query) -> String {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    let labels = query.name.iter().map(|label| {
        label.iter().map(|byte| if plain(byte) { char::from(*byte) } else { '?' }).collect()
    });
    let name: String =
        labels.collect::<Vec<String>>().join(".").chars().take(SHOWN_CHARS).collect();
    if name.is_empty() { ".".to_owned() } else { name }
}
