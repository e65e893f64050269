//! The three messages of a push, as gitprotocol-pack(5) describes them, for any transport.
//!
//! The server sends an [`Advertisement`], the runner sends an [`Update`], and the server answers
//! with a [`Report`]. The server is hostile, so only a bounded part of what it sends is kept.
//!
//! libgit2's own push is not used. It holds each file in memory for as long as the server takes to
//! accept it, and it fails on malformed old commits that git accepts.

use std::io::{self, BufRead, Read, Write};

use bstr::ByteSlice;
use git2::Oid;

use super::message::MAX_READ_BYTES;
use super::packet::{self, FLUSH};
use crate::cancel::CancelFlag;
use crate::content::for_each_chunk;
use crate::objects::OutgoingPack;

/// A report on one ref is two packets, each of at most 64 KiB.
const MAX_REPORT_BYTES: usize = 128 << 10;
/// With side bands, each packet's first byte names a channel. This one carries the report, and the
/// others carry text for people.
const REPORT_BAND: u8 = 1;

/// What a server says about itself and about one ref, before a push.
#[derive(Default)]
pub(super) struct Advertisement {
    /// Where the ref is, if it exists.
    pub(super) current: Option<Oid>,
    supports_reports: bool,
    supports_side_bands: bool,
}

/// The request to move one ref.
pub(super) struct Update<'a> {
    command: Vec<u8>,
    pack: &'a OutgoingPack<'a>,
}

/// What a server answers to an [`Update`].
#[derive(Default)]
pub(super) struct Report {
    /// What the server's hooks printed.
    pub(super) printed: Vec<u8>,
    /// The packets that say what became of the pack and of the ref.
    status_packets: Vec<u8>,
}

/// What a [`Report`] says about a ref.
#[derive(Debug, PartialEq)]
pub(super) enum RefStatus {
    Updated,
    Rejected(String),
}

impl Advertisement {
    /// Reads the server's whole list of refs, and keeps only the one called `ref_name`.
    pub(super) fn read(
        source: &mut impl Read,
        ref_name: &str,
        cancel: &CancelFlag,
    ) -> io::Result<Self> {
        let mut advertisement = Self::default();
        while let Some(line) = packet::read(source)? {
            cancel.check_io()?;
            // A line is `ID NAME`. The first one goes on with a NUL and the server's capabilities.
            let line = line.trim_ascii_end();
            let (id_and_name, capabilities) = line.split_once_str("\0").unwrap_or((line, b""));
            for capability in capabilities.split_str(" ") {
                advertisement.supports_reports |= capability == b"report-status";
                advertisement.supports_side_bands |= capability == b"side-band-64k";
            }
            if let Some((id, name)) = id_and_name.split_once_str(" ")
                && name == ref_name.as_bytes()
            {
                let id = Oid::from_str(&id.to_str_lossy()).map_err(packet::invalid_data)?;
                advertisement.current = Some(id);
            }
        }
        Ok(advertisement)
    }

    /// The request to move `ref_name` from where it was advertised to `commit`.
    pub(super) fn update<'a>(
        &self,
        ref_name: &str,
        commit: Oid,
        pack: &'a OutgoingPack<'a>,
    ) -> Update<'a> {
        let old = self.current.unwrap_or(Oid::ZERO_SHA1);
        let reports = if self.supports_reports { " report-status" } else { "" };
        let side_bands = if self.supports_side_bands { " side-band-64k" } else { "" };
        let line = format!("{old} {commit} {ref_name}\0{reports}{side_bands}\n");
        Update { command: [&packet::encode(line.as_bytes()), FLUSH].concat(), pack }
    }

    /// Reads the answer to an [`Update`]. After an error, `report` holds what had arrived.
    pub(super) fn read_report(
        &self,
        source: &mut impl Read,
        report: &mut Report,
        cancel: &CancelFlag,
    ) -> io::Result<()> {
        while let Some(data) = packet::read(source)? {
            if !self.supports_side_bands {
                append_up_to(&mut report.status_packets, &packet::encode(&data), MAX_REPORT_BYTES);
            } else if let Some((&band, content)) = data.split_first() {
                if band == REPORT_BAND {
                    append_up_to(&mut report.status_packets, content, MAX_REPORT_BYTES);
                } else {
                    append_up_to(&mut report.printed, content, MAX_READ_BYTES);
                }
            }
            cancel.check_io()?;
        }
        Ok(())
    }
}

impl Update<'_> {
    /// How many bytes [`Self::reader`] gives.
    pub(super) fn size(&self) -> u64 {
        self.command.len() as u64 + self.pack.size()
    }

    pub(super) fn reader(&self) -> impl BufRead {
        self.command.as_slice().chain(self.pack.reader())
    }

    /// It is safe to cancel this at any point, since a server discards a pack that is cut short.
    pub(super) fn write_to(&self, stream: &mut impl Write, cancel: &CancelFlag) -> io::Result<()> {
        let mut stream = io::BufWriter::new(stream);
        for_each_chunk(self.reader(), |chunk| {
            cancel.check_io()?;
            stream.write_all(chunk)
        })?;
        stream.flush()
    }
}

impl Report {
    /// What became of `ref_name`, or `None` if the server did not say.
    ///
    /// A report is `unpack ok` or `unpack ERROR`, and then `ok NAME` or `ng NAME REASON`.
    pub(super) fn status_of(&self, ref_name: &str) -> Option<RefStatus> {
        let mut packets = self.status_packets.as_slice();
        let mut unpack_error = None;
        while let Ok(Some(line)) = packet::read(&mut packets) {
            let line = line.trim_ascii_end().to_str_lossy();
            let (keyword, rest) = line.split_once(' ').unwrap_or((&line, ""));
            let (name, reason) = rest.split_once(' ').unwrap_or((rest, "no reason given"));
            match keyword {
                "unpack" if rest != "ok" => unpack_error = Some(rest.to_owned()),
                "ok" if name == ref_name && unpack_error.is_none() => {
                    return Some(RefStatus::Updated);
                }
                "ng" if name == ref_name => {
                    return Some(RefStatus::Rejected(match unpack_error {
                        Some(cause) => format!("{reason}: {cause}"),
                        None => reason.to_owned(),
                    }));
                }
                _ => {}
            }
        }
        unpack_error.map(RefStatus::Rejected)
    }
}

/// Appends as much of `more` as keeps `kept` within `max_bytes`.
fn append_up_to(kept: &mut Vec<u8>, more: &[u8], max_bytes: usize) {
    let room = max_bytes.saturating_sub(kept.len());
    kept.extend(more.iter().take(room));
}

#[cfg(test)]
mod tests {
    use super::packet::encode;
    use super::*;

    fn status(server: &Advertisement, mut answer: &[u8]) -> Option<RefStatus> {
        let mut report = Report::default();
        let _ = server.read_report(&mut answer, &mut report, &CancelFlag::default());
        report.status_of("refs/heads/main")
    }

    #[test]
    fn report_is_read_however_it_is_split_and_is_no_success_when_cut() {
        let without_bands = Advertisement::default();
        let with_bands = Advertisement { supports_side_bands: true, ..Advertisement::default() };
        let mut random = fastrand::Rng::with_seed(7);
        for (line, expected) in [
            ("ok refs/heads/main\n", Some(RefStatus::Updated)),
            ("ok refs/heads/main-2\n", None),
            ("ng refs/heads/main not today\n", Some(RefStatus::Rejected("not today".into()))),
        ] {
            let plain = [encode(b"unpack ok\n"), encode(line.as_bytes())].concat();
            assert_eq!(status(&without_bands, &plain), expected);
            for _ in 0..200 {
                // A hook prints what looks like a report.
                let mut banded = encode(b"\x020017ok refs/heads/main\n");
                for piece in plain.chunks(random.usize(1..20)) {
                    banded.extend(encode(&[&[REPORT_BAND], piece].concat()));
                }
                assert_eq!(status(&with_bands, &banded), expected);
                assert_eq!(status(&with_bands, &banded[..random.usize(..banded.len())]), None);
            }
        }
    }
}
