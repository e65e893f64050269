//! Git's framing, which gitprotocol-common(5) calls "pkt-line".
//!
//! A packet is four hexadecimal digits that give its whole length, and then its data. The digits
//! `0000` are a *flush*, which ends a list of packets. So however hostile a server is, one packet
//! takes at most 64 KiB of memory.

use std::io::{self, Cursor, Read};

use bstr::ByteSlice;
use sandstep_policy::format_size;

use super::message::MAX_READ_BYTES;
use crate::limits::{MAX_NEGOTIATION_BYTES, MAX_REF_LIST_BYTES};

pub(super) const FLUSH: &[u8] = b"0000";
pub(super) const LENGTH_DIGITS: usize = 4;
/// About what libgit2 allocates for a packet, however short the packet is.
const MIN_PACKET_CHARGE_BYTES: usize = 64;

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

/// Stands between a server and libgit2 during a fetch, and passes the server's packets on.
///
/// libgit2 keeps in memory every packet of the list of refs, and of the negotiation that follows.
/// So this limits both. The pack itself is limited where it is stored.
///
/// It also drops two lines of the list that git accepts and libgit2 does not:
///
/// - `shallow ID` says that the server's own repository is shallow. The server names that boundary
///   again when it answers a fetch.
/// - `version 1` names a protocol that differs from the original one only by that line.
pub(super) struct FetchFilter<R> {
    source: R,
    /// The part of the current packet that has not been passed on yet.
    pending: Cursor<Vec<u8>>,
    part: Part,
    /// What the packets of the current part have been charged.
    charged_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    RefList,
    /// The server's acknowledgements, and then the pack in side-band packets.
    Negotiation,
    /// Bytes that are not packets. libgit2 either reads them as a pack or refuses them.
    Unframed,
}

impl<R> FetchFilter<R> {
    /// For a stream that begins with the list of refs.
    pub(super) fn from_ref_list(source: R) -> Self {
        Self { source, pending: Cursor::default(), part: Part::RefList, charged_bytes: 0 }
    }

    /// For the answer to an HTTP `POST`, which has no list of refs.
    pub(super) fn from_negotiation(source: R) -> Self {
        Self { part: Part::Negotiation, ..Self::from_ref_list(source) }
    }

    pub(super) fn source_mut(&mut self) -> &mut R {
        &mut self.source
    }

    /// Counts `packet` against its limit, and returns whether to pass it on.
    fn admit(&mut self, packet: &RawPacket) -> io::Result<bool> {
        let Some(line) = packet.data() else {
            if packet.0 != FLUSH {
                self.part = Part::Unframed;
            } else if self.part == Part::RefList {
                self.part = Part::Negotiation;
                self.charged_bytes = 0;
            }
            return Ok(true);
        };
        if self.part == Part::RefList {
            self.charge(packet, MAX_REF_LIST_BYTES, "its list of refs")?;
            return Ok(!line.starts_with(b"shallow ") && line.trim_ascii_end() != b"version 1");
        }
        let is_side_band = matches!(line.first(), Some(1..=3));
        if !is_side_band {
            self.charge(packet, MAX_NEGOTIATION_BYTES, "what it sends before the pack")?;
        }
        Ok(true)
    }

    fn charge(&mut self, packet: &RawPacket, limit: usize, subject: &str) -> io::Result<()> {
        self.charged_bytes += packet.0.len().max(MIN_PACKET_CHARGE_BYTES);
        if self.charged_bytes > limit {
            let limit = format_size(limit as u64);
            return Err(invalid_data(format!("{subject} is over the limit of {limit}")));
        }
        Ok(())
    }
}

impl<R: Read> Read for FetchFilter<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.pending.position() == self.pending.get_ref().len() as u64 {
            if self.part == Part::Unframed {
                return self.source.read(buffer);
            }
            let packet = RawPacket::read(&mut self.source)?;
            if self.admit(&packet)? {
                self.pending = Cursor::new(packet.0);
            }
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
        FetchFilter::from_ref_list(list).read_to_end(&mut passed).unwrap();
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

    /// Gives the same packet `count` times.
    fn repeated(data: &[u8], count: usize) -> impl Read + use<> {
        struct Endless(Cursor<Vec<u8>>);
        impl Read for Endless {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                if self.0.position() == self.0.get_ref().len() as u64 {
                    self.0.set_position(0);
                }
                self.0.read(buffer)
            }
        }
        let packet = encode(data);
        let length = packet.len() * count;
        Endless(Cursor::new(packet)).take(length as u64)
    }

    fn pass_on(mut filter: impl Read) -> Result<(), String> {
        io::copy(&mut filter, &mut io::sink()).map(drop).map_err(|error| error.to_string())
    }

    #[test]
    fn the_list_of_refs_is_limited_whatever_its_packets_are() {
        let packet_bytes = 32 << 10;
        let most = MAX_REF_LIST_BYTES / packet_bytes;
        for start in [&b"1234 refs/heads/"[..], b"shallow ", b"\x01"] {
            let mut line = start.to_vec();
            line.resize(packet_bytes - LENGTH_DIGITS, b'a');
            assert_eq!(pass_on(FetchFilter::from_ref_list(repeated(&line, most))), Ok(()));
            let refusal = pass_on(FetchFilter::from_ref_list(repeated(&line, most + 1)));
            assert_eq!(refusal.unwrap_err(), "its list of refs is over the limit of 256m");
        }
    }

    #[test]
    fn the_negotiation_is_limited_and_the_pack_is_not() {
        let most = MAX_NEGOTIATION_BYTES / MIN_PACKET_CHARGE_BYTES;
        assert_eq!(pass_on(FetchFilter::from_negotiation(repeated(b"ACK 1", most))), Ok(()));
        assert_eq!(pass_on(FetchFilter::from_negotiation(repeated(b"\x01a", most + 1))), Ok(()));

        // Neither a flush nor a part of the pack starts the count again.
        let pause = [FLUSH, &encode(b"\x01a")].concat();
        let answer = repeated(b"ACK 1", most).chain(&pause[..]).chain(repeated(b"ACK 1", 1));
        let refusal = pass_on(FetchFilter::from_ref_list(FLUSH.chain(answer)));
        assert!(refusal.unwrap_err().contains("before the pack"));
    }
}
