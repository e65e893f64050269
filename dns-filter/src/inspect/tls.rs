//! Checks that the server name (SNI) in a step's TLS ClientHello is the host that it dialled.
//!
//! This file finds the records, and rustls parses the ClientHello in them. Nothing is decrypted or
//! changed, so a host that is named only inside the encrypted stream is not seen.

use std::ops::Range;

use rustls::server::{Accepted, Acceptor};
use sandstep_policy::{AllowedAddress, Host, HostName};

use super::abort::Abort;
use super::server_name_list::bytes_after_first_name;
use super::upload::{Forward, Received, Upload};
use crate::refusal::Reason::BadTls;

/// The first byte of a record is its type.
pub const ALERT_RECORD: u8 = 21;
pub const HANDSHAKE_RECORD: u8 = 22;
/// The second byte of a record, in every version of TLS.
pub const MAJOR_VERSION: u8 = 3;
/// The type, the version in two bytes, and the length in two bytes.
const RECORD_HEADER_BYTES: usize = 5;

/// Where the ServerHello's random value lies in the first bytes that a server sends.
pub const SERVER_RANDOM: Range<usize> = 11..43;
/// The random value that makes a ServerHello a HelloRetryRequest, which asks the client for a second
/// ClientHello (RFC 8446, 4.1.3).
pub const RETRY_REQUEST_RANDOM: [u8; 32] = [
    0xcf, 0x21, 0xad, 0x74, 0xe5, 0x9a, 0x61, 0x11, 0xbe, 0x1d, 0x8c, 0x02, 0x1e, 0x65, 0xb8, 0x91,
    0xc2, 0xa2, 0x11, 0x16, 0x7a, 0xbb, 0x8c, 0x5e, 0x07, 0x9e, 0x09, 0xe2, 0xc8, 0xa8, 0x33, 0x9c,
];

/// A complete record among the held bytes.
struct Record {
    content_type: u8,
    /// The offset after its last byte.
    end: usize,
}

/// Checks each ClientHello, and then forwards the rest of the connection unchecked.
pub async fn check_handshake(
    upload: &mut Upload<'_, impl Forward>,
    allowed: &AllowedAddress,
) -> Result<(), Abort> {
    check_client_hello(upload, allowed).await?;
    if upload.hold(1, BadTls).await? == Received::EndOfStream {
        return Ok(());
    }

    // Not every server insists that a second ClientHello name the same host as the first. So nothing
    // more is forwarded until the server's answer shows whether it expects one.
    let server_prefix = upload.server_prefix(SERVER_RANDOM.end).await;
    if server_prefix.get(SERVER_RANDOM) == Some(&RETRY_REQUEST_RANDOM) {
        if forward_until_handshake_record(upload).await? == Received::EndOfStream {
            return Ok(());
        }
        check_client_hello(upload, allowed).await?;
    }
    upload.forward_rest().await
}

/// A ClientHello can span several records. None is forwarded until the whole of it has passed.
async fn check_client_hello(
    upload: &mut Upload<'_, impl Forward>,
    allowed: &AllowedAddress,
) -> Result<(), Abort> {
    let mut acceptor = Acceptor::default();
    let mut hello_bytes = 0;
    let hello = loop {
        let record = hold_record(upload, hello_bytes).await?.ok_or(BadTls)?;
        if record.content_type != HANDSHAKE_RECORD {
            return Err(BadTls.into());
        }
        let parsed = parse_record(&mut acceptor, &upload.held()[hello_bytes..record.end])?;
        hello_bytes = record.end;
        if let Some(hello) = parsed {
            break hello;
        }
    };

    if bytes_after_first_name(&join_records(&upload.held()[..hello_bytes])) != Some(0) {
        return Err(BadTls.into());
    }

    let named_host = match hello.client_hello().server_name() {
        Some(name) => Some(Host::Name(HostName::from_wire(name.as_bytes()).ok_or(BadTls)?)),
        None => None,
    };
    allowed.admit_name(named_host.as_ref())?;
    upload.forward(hello_bytes as u64).await?;
    Ok(())
}

/// Joins the contents of `records`, all of which are complete.
fn join_records(mut records: &[u8]) -> Vec<u8> {
    let mut contents = Vec::new();
    while !records.is_empty() {
        let (record, rest) = records.split_at(record_length(records));
        contents.extend(&record[RECORD_HEADER_BYTES..]);
        records = rest;
    }
    contents
}

/// The length of the record that `header` begins, including the header itself.
fn record_length(header: &[u8]) -> usize {
    RECORD_HEADER_BYTES + usize::from(u16::from_be_bytes([header[3], header[4]]))
}

/// Gives one record to rustls. Returns the ClientHello if this record completes it.
fn parse_record(acceptor: &mut Acceptor, mut record: &[u8]) -> Result<Option<Accepted>, Abort> {
    while !record.is_empty() {
        if let Ok(0) | Err(_) = acceptor.read_tls(&mut record) {
            return Err(BadTls.into());
        }
    }
    acceptor.accept().map_err(|_| BadTls.into())
}

/// Forwards the records that may precede a second ClientHello, such as ChangeCipherSpec.
async fn forward_until_handshake_record(
    upload: &mut Upload<'_, impl Forward>,
) -> Result<Received, Abort> {
    while let Some(record) = hold_record(upload, 0).await? {
        if record.content_type == HANDSHAKE_RECORD {
            return Ok(Received::All);
        }
        upload.forward(record.end as u64).await?;
    }
    Ok(Received::EndOfStream)
}

/// Reads the whole record that begins at `start` of the held bytes. `None` if the stream ends first.
async fn hold_record(
    upload: &mut Upload<'_, impl Forward>,
    start: usize,
) -> Result<Option<Record>, Abort> {
    if upload.hold(start + RECORD_HEADER_BYTES, BadTls).await? == Received::EndOfStream {
        return Ok(None);
    }
    let header = &upload.held()[start..];
    let content_type = header[0];
    let end = start + record_length(header);
    if upload.hold(end, BadTls).await? == Received::EndOfStream {
        return Ok(None);
    }
    Ok(Some(Record { content_type, end }))
}
