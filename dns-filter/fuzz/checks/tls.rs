//! The input is what a step sends to a TLS server. The relay parses it with rustls, and this check
//! reads what was forwarded with a lenient parser of its own, as a careless server might.

use super::in_memory::{Connection, DIALLED_HOST, stretch};
use crate::inspect::tls::{HANDSHAKE_RECORD, RETRY_REQUEST_RANDOM, SERVER_RANDOM};

const CLIENT_HELLO: u8 = 1;
const SERVER_NAME_EXTENSION: [u8; 2] = [0, 0];
const HOST_NAME_ENTRY: [u8; 1] = [0];

/// Panics if the relay changes a byte, depends on how the bytes arrive, or forwards a ClientHello
/// that names anything but the dialled host.
pub fn check(input: &[u8]) {
    // Input that starts with a letter can be HTTP, which has its own target.
    if input
        .first()
        .is_none_or(|first| first.is_ascii_graphic() || *first <= b'\r' || *first == b' ')
    {
        return;
    }
    let sent = stretch(input);
    for (server_random, hellos_expected) in [([7; 32], 1), (RETRY_REQUEST_RANDOM, 2)] {
        let mut server_hello = [0; SERVER_RANDOM.end];
        server_hello[SERVER_RANDOM].copy_from_slice(&server_random);
        let connection = Connection { port: 443, step_sends: &sent, server_sends: &server_hello };
        let outcome = connection.run_however_cut();
        assert!(sent.starts_with(&outcome.server_received));

        let mut unread = &outcome.server_received[..];
        if !unread.is_empty() {
            assert_eq!(unread[0], HANDSHAKE_RECORD);
        }
        for _ in 0..hellos_expected {
            let Some(message) = next_handshake_message(&mut unread) else { break };
            assert_names_only_dialled_host(&message);
        }
    }
}

/// Joins handshake records until they hold one message, which must end where a record ends. `None` if
/// there is no further handshake record.
fn next_handshake_message(unread: &mut &[u8]) -> Option<Vec<u8>> {
    let mut message = Vec::new();
    while !unread.is_empty() {
        let header = take(unread, 3).expect("only whole records are forwarded");
        let content = take_sized(unread, 2).expect("only whole records are forwarded");
        if header[0] != HANDSHAKE_RECORD {
            assert!(message.is_empty(), "another record interrupts a ClientHello");
            continue;
        }
        message.extend(content);
        let mut after_type = message.get(1..).unwrap_or_default();
        if take_sized(&mut after_type, 3).is_some() {
            assert!(after_type.is_empty(), "unchecked bytes follow a ClientHello in its record");
            return Some(message);
        }
    }
    assert!(message.is_empty(), "part of a ClientHello was forwarded");
    None
}

fn assert_names_only_dialled_host(message: &[u8]) {
    assert_eq!(message[0], CLIENT_HELLO);
    let names = server_names(&message[4..]).expect("the ClientHello is well formed");
    assert!(!names.is_empty(), "the ClientHello names no host");
    for name in names {
        let name = name.strip_suffix(b".").unwrap_or(name);
        assert!(name.eq_ignore_ascii_case(DIALLED_HOST.as_bytes()), "{}", name.escape_ascii());
    }
}

/// Every host name in every server name extension. `None` if the lengths do not add up.
fn server_names(mut hello: &[u8]) -> Option<Vec<&[u8]>> {
    let _version_and_random = take(&mut hello, 2 + 32)?;
    let _session_id = take_sized(&mut hello, 1)?;
    let _cipher_suites = take_sized(&mut hello, 2)?;
    let _compression_methods = take_sized(&mut hello, 1)?;
    let mut extensions = take_sized(&mut hello, 2)?;
    let mut names = Vec::new();
    while !extensions.is_empty() {
        let extension_type = take(&mut extensions, 2)?;
        let mut extension = take_sized(&mut extensions, 2)?;
        if extension_type != SERVER_NAME_EXTENSION {
            continue;
        }
        let mut entries = take_sized(&mut extension, 2)?;
        while let Some(entry_type) = take(&mut entries, 1) {
            let Some(name) = take_sized(&mut entries, 2) else { break };
            if entry_type == HOST_NAME_ENTRY {
                names.push(name);
            }
        }
    }
    Some(names)
}

fn take<'a>(unread: &mut &'a [u8], count: usize) -> Option<&'a [u8]> {
    unread.split_off(..count)
}

/// Takes a big-endian length of `length_bytes`, and then that many bytes.
fn take_sized<'a>(unread: &mut &'a [u8], length_bytes: usize) -> Option<&'a [u8]> {
    let digits = take(unread, length_bytes)?;
    let length = digits.iter().fold(0, |length, digit| length * 256 + usize::from(*digit));
    take(unread, length)
}

#[test]
fn seeds_pass() {
    sandstep_fuzzing::check_seeds(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz"), "tls", check);
}
