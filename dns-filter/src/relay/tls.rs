//! Checks the server name in a TLS handshake. Nothing is decrypted or changed.

use rustls::server::Acceptor;
use sandstep_policy::{AllowedAddress, Host, HostName};

use super::gate::{Gate, Stop};
use crate::refusal::Reason;

pub const ALERT: u8 = 21;
pub const HANDSHAKE: u8 = 22;
/// A ServerHello, up to the end of its random value.
pub const OPENING_BYTES: usize = 43;

const HEADER_BYTES: usize = 5;
/// The random value that makes a ServerHello a request for another ClientHello (RFC 8446, 4.1.3).
pub(super) const RETRY_REQUEST: [u8; 32] = [
    0xcf, 0x21, 0xad, 0x74, 0xe5, 0x9a, 0x61, 0x11, 0xbe, 0x1d, 0x8c, 0x02, 0x1e, 0x65, 0xb8, 0x91,
    0xc2, 0xa2, 0x11, 0x16, 0x7a, 0xbb, 0x8c, 0x5e, 0x07, 0x9e, 0x09, 0xe2, 0xc8, 0xa8, 0x33, 0x9c,
];

pub async fn check(gate: &mut Gate<'_>, dial: &AllowedAddress) -> Result<(), Stop> {
    pass_hello(gate, dial).await?;
    if !gate.hold(1, Reason::BadTls).await? {
        return Ok(());
    }
    // Not every server insists that the second ClientHello name the same host as the first.
    if gate.server_opening(OPENING_BYTES).await.get(11..OPENING_BYTES) == Some(&RETRY_REQUEST) {
        loop {
            match record_at(gate, 0).await? {
                None => return Ok(()),
                Some((HANDSHAKE, _)) => break,
                Some((_, end)) => gate.pass(end as u64).await?,
            };
        }
        pass_hello(gate, dial).await?;
    }
    gate.open().await
}

/// A ClientHello can span several records. None goes out before the last has been read.
async fn pass_hello(gate: &mut Gate<'_>, dial: &AllowedAddress) -> Result<(), Stop> {
    let mut acceptor = Acceptor::default();
    let mut read = 0;
    let hello = loop {
        let Some((HANDSHAKE, end)) = record_at(gate, read).await? else {
            return Err(Reason::BadTls.into());
        };
        let mut record = &gate.held()[read..end];
        while !record.is_empty() {
            acceptor.read_tls(&mut record).ok().filter(|n| *n > 0).ok_or(Reason::BadTls)?;
        }
        read = end;
        if let Some(hello) = acceptor.accept().map_err(|_| Reason::BadTls)? {
            break hello;
        }
    };
    let named = hello.client_hello().server_name().map(|name| HostName::from_wire(name.as_bytes()));
    let named = named.map(|name| name.map(Host::Name).ok_or(Reason::BadTls)).transpose()?;
    dial.admit_name(named.as_ref())?;
    gate.pass(read as u64).await.map(drop)
}

/// Waits for the whole record that starts at `start`, and returns its type and its end.
async fn record_at(gate: &mut Gate<'_>, start: usize) -> Result<Option<(u8, usize)>, Stop> {
    if !gate.hold(start + HEADER_BYTES, Reason::BadTls).await? {
        return Ok(None);
    }
    let header = &gate.held()[start..];
    let (kind, length) = (header[0], u16::from_be_bytes([header[3], header[4]]));
    let end = start + HEADER_BYTES + usize::from(length);
    Ok(gate.hold(end, Reason::BadTls).await?.then_some((kind, end)))
}
