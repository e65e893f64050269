//! Reads a step's DNS query, and writes the reply. It makes no decision on the name.
//!
//! The query is hostile. Only its header and its question are read, since the other sections could
//! only cost time. The reply is built here from that question and a stand-in address, so it holds
//! nothing that the upstream sent.

use std::net::Ipv4Addr;

use hickory_resolver::proto::op::{
    Header, Message, MessageType, Metadata, OpCode, Query, ResponseCode,
};
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use hickory_resolver::proto::serialize::binary::{BinDecodable, BinDecoder};

const STAND_IN_TTL_SECONDS: u32 = 60;

/// A DNS message from the step that deserves a reply.
pub struct Request {
    metadata: Metadata,
    /// Its one question or, if it is not an ordinary query, the error code to reply with.
    pub question: Result<Query, ResponseCode>,
}

impl Request {
    /// `None` if the bytes have no DNS header, or are themselves a reply.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut decoder = BinDecoder::new(bytes);
        let Header { metadata, counts } = Header::read(&mut decoder).ok()?;
        if metadata.message_type != MessageType::Query {
            return None;
        }
        let question = if metadata.op_code != OpCode::Query {
            Err(ResponseCode::NotImp)
        } else if counts.queries != 1 {
            Err(ResponseCode::FormErr)
        } else {
            Query::read(&mut decoder).map_err(|_| ResponseCode::FormErr)
        };
        Some(Self { metadata, question })
    }

    /// Encodes the reply, which always fits in the 512 bytes of plain UDP.
    ///
    /// `outcome` is the name's stand-in address, or the response code of a reply with no address.
    /// Only A records are served, so a question of another type gets an empty reply.
    pub fn reply(self, outcome: Result<Ipv4Addr, ResponseCode>) -> Option<Vec<u8>> {
        let mut reply = Message::response(self.metadata.id, self.metadata.op_code);
        reply.metadata = Metadata::response_from_request(&self.metadata);
        reply.metadata.recursion_available = true;
        reply.metadata.response_code = outcome.err().unwrap_or(ResponseCode::NoError);
        if let Ok(question) = self.question {
            if let Ok(stand_in) = outcome
                && matches!(question.query_type, RecordType::A | RecordType::ANY)
            {
                let name = question.name.clone();
                let address = RData::A(stand_in.into());
                reply.add_answer(Record::from_rdata(name, STAND_IN_TTL_SECONDS, address));
            }
            reply.add_query(question);
        }
        reply.to_vec().ok()
    }
}
