//! The messages of a push, as gitprotocol-pack(5) describes them, for any transport.
//!
//! libgit2's own push holds each file in memory for as long as the server takes to accept it, and
//! stops at old commits that git accepts. The server's messages are hostile, and bounded here.

use std::io::{self, Read, Write};

use bstr::ByteSlice;
use git2::Oid;

use super::MESSAGE_BYTES;
use crate::cancel::CancelFlag;
use crate::content::for_each_chunk;
use crate::objects::OutgoingPack;

/// Ends a list of packets.
pub(super) const FLUSH: &[u8] = b"0000";
const LENGTH_DIGITS: usize = 4;
/// Twice what is shown of a text, so that a token across the cut is still recognised.
const KEPT_BYTES: usize = 2 * MESSAGE_BYTES;
/// A report on one ref is two packets.
const REPORT_BYTES: usize = 128 << 10;
const REPORT_BAND: u8 = 1;

/// What a server says of itself and of one ref, before a push.
#[derive(Default)]
pub(super) struct Advertisement {
    /// Where the ref is, if it exists.
    pub(super) current: Option<Oid>,
    reports: bool,
    has_bands: bool,
}

/// The request to move one ref.
pub(super) struct Update<'a> {
    command: Vec<u8>,
    pack: &'a OutgoingPack<'a>,
}

/// What a server answers. Whatever was heard before a failure is kept.
#[derive(Default)]
pub(super) struct Report {
    /// What its hooks printed.
    pub(super) printed: Vec<u8>,
    packets: Vec<u8>,
}

impl Advertisement {
    pub(super) fn read(
        source: &mut impl Read,
        name: &str,
        cancel: &CancelFlag,
    ) -> io::Result<Self> {
        let mut packet = read_packet(source)?;
        // Over HTTP, the list comes after one that names the service.
        if packet.as_ref().is_some_and(|line| line.starts_with(b"# service=")) {
            read_packet(source)?;
            packet = read_packet(source)?;
        }
        let mut advertisement = Self::default();
        while let Some(line) = packet {
            cancel.check_io()?;
            let line = line.trim_ascii_end();
            let (line, capabilities) = line.split_once_str("\0").unwrap_or((line, b""));
            for capability in capabilities.split_str(" ") {
                advertisement.reports |= capability == b"report-status";
                advertisement.has_bands |= capability == b"side-band-64k";
            }
            if let Some((id, listed)) = line.split_once_str(" ")
                && listed == name.as_bytes()
            {
                advertisement.current = Some(Oid::from_str(&id.to_str_lossy()).map_err(invalid)?);
            }
            packet = read_packet(source)?;
        }
        Ok(advertisement)
    }

    /// The request to move `name` from where it was advertised to `commit`.
    pub(super) fn update<'a>(
        &self,
        name: &str,
        commit: Oid,
        pack: &'a OutgoingPack<'a>,
    ) -> Update<'a> {
        let from = self.current.unwrap_or(Oid::ZERO_SHA1);
        let report = if self.reports { " report-status" } else { "" };
        let bands = if self.has_bands { " side-band-64k" } else { "" };
        let line = format!("{from} {commit} {name}\0{report}{bands}\n");
        let packet = format!("{:04x}{line}", line.len() + LENGTH_DIGITS);
        Update { command: [packet.as_bytes(), FLUSH].concat(), pack }
    }

    /// Reads the answer to an [`Update`] into `report`.
    pub(super) fn read_report(
        &self,
        source: &mut impl Read,
        report: &mut Report,
        cancel: &CancelFlag,
    ) -> io::Result<()> {
        while let Some(packet) = read_packet(source)? {
            match packet.split_first() {
                _ if !self.has_bands => {
                    let length = format!("{:04x}", packet.len() + LENGTH_DIGITS);
                    keep(&mut report.packets, &[length.as_bytes(), &packet].concat(), REPORT_BYTES);
                }
                Some((&REPORT_BAND, data)) => keep(&mut report.packets, data, REPORT_BYTES),
                Some((_, text)) => keep(&mut report.printed, text, KEPT_BYTES),
                None => {}
            }
            cancel.check_io()?;
        }
        Ok(())
    }
}

impl Update<'_> {
    pub(super) fn size(&self) -> u64 {
        self.command.len() as u64 + self.pack.size()
    }

    /// A server makes nothing of a pack that is cut short, so a cancel can stop this.
    pub(super) fn send(&self, out: &mut impl Write, cancel: &CancelFlag) -> io::Result<()> {
        let mut out = io::BufWriter::new(out);
        for_each_chunk(self.command.as_slice().chain(self.pack.reader()), |chunk| {
            cancel.check_io()?;
            out.write_all(chunk)
        })?;
        out.flush()
    }
}

impl Report {
    /// Whether `name` was moved, and if not then why. `None` if the server did not say.
    pub(super) fn verdict(&self, name: &str) -> Option<Result<(), String>> {
        let mut packets = self.packets.as_slice();
        let mut unpacking_failure = None;
        while let Ok(Some(line)) = read_packet(&mut packets) {
            let line = line.trim_ascii_end().to_str_lossy();
            let (word, rest) = line.split_once(' ').unwrap_or((&line, ""));
            let (subject, reason) = rest.split_once(' ').unwrap_or((rest, "no reason given"));
            match word {
                "unpack" if rest != "ok" => unpacking_failure = Some(rest.to_owned()),
                "ok" if subject == name && unpacking_failure.is_none() => return Some(Ok(())),
                "ng" if subject == name => {
                    let cause = unpacking_failure.map(|cause| format!(": {cause}"));
                    return Some(Err(format!("{reason}{}", cause.unwrap_or_default())));
                }
                _ => {}
            }
        }
        unpacking_failure.map(Err)
    }
}

/// The next packet's data, or `None` for a flush. A packet that is an error becomes one.
fn read_packet(source: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut digits = [0; LENGTH_DIGITS];
    source.read_exact(&mut digits)?;
    if digits == FLUSH {
        return Ok(None);
    }
    let length = digits.to_str().ok().and_then(|hex| usize::from_str_radix(hex, 16).ok());
    let Some(length) = length.and_then(|length| length.checked_sub(LENGTH_DIGITS)) else {
        // Some servers print their refusal in place of the protocol.
        let mut text = digits.to_vec();
        let _ = source.take(KEPT_BYTES as u64).read_to_end(&mut text);
        return Err(invalid(format!("it does not speak git's protocol: {}", text.as_bstr())));
    };
    let mut data = vec![0; length];
    source.read_exact(&mut data)?;
    match data.strip_prefix(b"ERR ") {
        Some(text) => Err(invalid(text.as_bstr())),
        None => Ok(Some(data)),
    }
}

fn keep(kept: &mut Vec<u8>, more: &[u8], limit: usize) {
    kept.extend(more.iter().take(limit.saturating_sub(kept.len())));
}

fn invalid(text: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, text.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &str = "refs/heads/main";

    fn packet(data: &[u8]) -> Vec<u8> {
        [format!("{:04x}", data.len() + LENGTH_DIGITS).as_bytes(), data].concat()
    }

    fn verdict(has_bands: bool, mut answer: &[u8]) -> Option<Result<(), String>> {
        let mut report = Report::default();
        let server = Advertisement { has_bands, ..Advertisement::default() };
        let _ = server.read_report(&mut answer, &mut report, &CancelFlag::default());
        report.verdict(NAME)
    }

    #[test]
    fn report_is_read_however_it_is_split_and_is_no_success_when_cut() {
        let mut random = fastrand::Rng::with_seed(7);
        for (status, expected) in [
            ("ok refs/heads/main\n", Some(Ok(()))),
            ("ok refs/heads/main-2\n", None),
            ("ng refs/heads/main not today\n", Some(Err("not today".to_owned()))),
        ] {
            let plain = [packet(b"unpack ok\n"), packet(status.as_bytes())].concat();
            assert_eq!(verdict(false, &plain), expected);
            for _ in 0..200 {
                let mut banded = packet(b"\x020017ok refs/heads/main\n");
                for piece in plain.chunks(random.usize(1..20)) {
                    banded.extend(packet(&[&[REPORT_BAND], piece].concat()));
                }
                assert_eq!(verdict(true, &banded), expected);
                assert_eq!(verdict(true, &banded[..random.usize(..banded.len())]), None);
            }
        }
    }
}
