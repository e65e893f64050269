//! Git's framing, which gitprotocol-common(5) calls "pkt-line".
//!
//! A packet is four hexadecimal digits that give its whole length, and then its data. The digits
//! `0000` are a *flush*, which ends a list of packets. So however hostile a server is, one packet
//! takes at most 64 KiB of memory.

use std::io::{self, Cursor, Read};

use bstr::ByteSlice;

use super::message::MAX_READ_BYTES;

pub(super) const FLUSH: &[u8] = b"0000";
pub(super) const LENGTH_DIGITS: usize = 4;

/// Makes a packet of `data`.
pub(super) fn encode(data: &[u8]) -> Vec<u8> {
    let length = format!("{:04x}", LENGTH_DIGITS + data.len());
    [length.as_bytes(), data].concat()
}

/// Reads the next packet's data, or `None` for a flush. An `ERR` packet is returned as an error.
pub(super) fn read(source: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut digits = [0; LENGTH_DIGITS];
    source.read_exact(&mut digits)?;
    if digits == FLUSH {
        return Ok(None);
    }
    let Some(length) = data_length(&digits) else {
        // Some servers print their refusal in place of the protocol.
        let mut text = digits.to_vec();
        let _ = source.take(MAX_READ_BYTES as u64).read_to_end(&mut text);
        return Err(invalid_data(format!("it does not speak git's protocol: {}", text.as_bstr())));
    };
    let mut data = vec![0; length];
    source.read_exact(&mut data)?;
    match data.strip_prefix(b"ERR ") {
        Some(text) => Err(invalid_data(text.as_bstr())),
        None => Ok(Some(data)),
    }
}

/// An error in what the server sent, as opposed to a failure of the network.
pub(super) fn invalid_data(text: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, text.to_string())
}

/// The length of the data of the packet that `bytes` start with. It is `None` for a flush, and for
/// bytes that are not a packet.
fn data_length(bytes: &[u8]) -> Option<usize> {
    let digits = bytes.get(..LENGTH_DIGITS)?.to_str().ok()?;
    usize::from_str_radix(digits, 16).ok()?.checked_sub(LENGTH_DIGITS)
}

/// The bytes of one packet as they arrived. They may be cut short, or not be a packet at all: the
/// code that they are passed on to reports that.
struct RawPacket(Vec<u8>);

impl RawPacket {
    fn read(source: &mut impl Read) -> io::Result<Self> {
        let mut bytes = Vec::new();
        source.take(LENGTH_DIGITS as u64).read_to_end(&mut bytes)?;
        if let Some(length) = data_length(&bytes) {
            source.take(length as u64).read_to_end(&mut bytes)?;
        }
        Ok(Self(bytes))
    }

    /// `None` for a flush, for bytes that are not a packet, and at the end of the input.
    fn data(&self) -> Option<&[u8]> {
        data_length(&self.0)?;
        Some(&self.0[LENGTH_DIGITS..])
    }
}

/// Drops the packets that come before the list of refs over HTTP: `# service=NAME`, any further
/// lines, and a flush. If the server has left them out, nothing is dropped.
pub(super) fn without_service_header<R: Read>(mut source: R) -> io::Result<impl Read + use<R>> {
    let first = RawPacket::read(&mut source)?;
    if !first.data().is_some_and(|line| line.starts_with(b"# service=")) {
        return Ok(Cursor::new(first.0).chain(source));
    }
    while RawPacket::read(&mut source)?.data().is_some() {}
    Ok(Cursor::default().chain(source))
}

/// Passes a conversation on, without those lines of its opening list of refs that git accepts and
/// libgit2 does not.
///
/// - `shallow ID` says that the server's own repository is shallow. The server names that boundary
///   again when it answers a fetch.
/// - `version 1` names a protocol that differs from the original one only by that line.
pub(super) struct RefListFilter<R> {
    source: R,
    /// The part of the current packet that has not been passed on yet.
    pending: Cursor<Vec<u8>>,
    list_has_ended: bool,
}

impl<R> RefListFilter<R> {
    pub(super) fn new(source: R) -> Self {
        Self { source, pending: Cursor::default(), list_has_ended: false }
    }

    pub(super) fn source_mut(&mut self) -> &mut R {
        &mut self.source
    }
}

impl<R: Read> Read for RefListFilter<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.pending.position() == self.pending.get_ref().len() as u64 {
            if self.list_has_ended {
                return self.source.read(buffer);
            }
            let packet = RawPacket::read(&mut self.source)?;
            match packet.data() {
                Some(line) if line.starts_with(b"shallow ") => continue,
                Some(line) if line.trim_ascii_end() == b"version 1" => continue,
                Some(_) => {}
                None => self.list_has_ended = true,
            }
            self.pending = Cursor::new(packet.0);
        }
        self.pending.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn for_libgit2(answer: &[u8]) -> Vec<u8> {
        let mut passed = Vec::new();
        let list = without_service_header(answer).unwrap();
        RefListFilter::new(list).read_to_end(&mut passed).unwrap();
        passed
    }

    #[test]
    fn only_the_opening_list_is_filtered_and_a_cut_one_is_never_completed() {
        let header = [&encode(b"# service=git-upload-pack\n"), &encode(b"more\n"), FLUSH].concat();
        let version = encode(b"version 1\n");
        let branch = encode(b"1234 refs/heads/main\n");
        let shallow = encode(b"shallow 1234\n");
        let answer = [&header, &version, &branch, &shallow, FLUSH, &shallow].concat();
        let expected = [&branch, FLUSH, &shallow].concat();
        assert_eq!(for_libgit2(&answer), expected);
        assert_eq!(for_libgit2(&expected), expected);

        let end_of_list = answer.len() - shallow.len();
        for length in 0..end_of_list {
            let passed = for_libgit2(&answer[..length]);
            assert!(!passed.starts_with(&[&branch, FLUSH].concat()), "cut at {length}");
        }
    }
}
