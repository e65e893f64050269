//! Checks that a ClientHello's list of server names has no more than one entry.
//!
//! rustls stops reading that list at an entry of a type that it does not know. A server may skip
//! such an entry instead, and act on a second host name behind it, which the relay never checked.
//! No real client sends more than one entry. rustls has already checked the rest of the message.

const SERVER_NAME_EXTENSION: [u8; 2] = [0, 0];
/// The message's type and length, the protocol version, and the random value.
const FIXED_START_BYTES: usize = 1 + 3 + 2 + 32;

/// Counts the bytes that follow the first server name of `hello`, which is one handshake message.
/// Returns `None` if the lengths in the message do not add up.
pub fn bytes_after_first_name(mut hello: &[u8]) -> Option<usize> {
    hello.split_off(..FIXED_START_BYTES)?;
    let _session_id = take_with_length(&mut hello, 1)?;
    let _cipher_suites = take_with_length(&mut hello, 2)?;
    let _compression_methods = take_with_length(&mut hello, 1)?;

    let mut extensions = take_with_length(&mut hello, 2)?;
    while let Some(extension_type) = extensions.split_off(..2) {
        let mut extension = take_with_length(&mut extensions, 2)?;
        if extension_type == SERVER_NAME_EXTENSION {
            let mut names = take_with_length(&mut extension, 2)?;
            let _name_type = names.split_off(..1)?;
            let _first_name = take_with_length(&mut names, 2)?;
            return Some(names.len() + extension.len());
        }
    }
    Some(0)
}

/// Takes a big-endian length that is `length_bytes` long, and then that many bytes.
fn take_with_length<'a>(unread: &mut &'a [u8], length_bytes: usize) -> Option<&'a [u8]> {
    let mut length = 0;
    for byte in unread.split_off(..length_bytes)? {
        length = length * 256 + usize::from(*byte);
    }
    unread.split_off(..length)
}
