//! Checks a log's signatures, and finds the entries that no signature vouches for.
//!
//! Someone who can write the files, but lacks the key, can still remove signatures, compute the
//! hashes again and wait for a runner to start and sign on top. So one sound signature at the end
//! proves little. Each process of the runner must also begin exactly where the one before it closed
//! the log.

use jiff::Timestamp;
use serde::Serialize;

use crate::entry::Line;
use crate::event::{Event, Kind};
use crate::signature::HeadSignature;

/// Takes in a log's entries in order. The reader has checked that their hashes form a chain.
#[derive(Default)]
pub struct SignatureCheck {
    /// The number of the first entry that was read.
    first_seq: Option<u64>,
    /// Whether the next signature can be compared with the last one. It cannot after a bad one.
    last_was_bad: bool,
    coverage: Coverage,
    seams: Vec<Seam>,
}

/// How much of a log is signed.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Coverage {
    /// How many signatures were sound.
    pub count: u64,
    /// The last sound signature.
    pub last: Option<SignedPosition>,
    /// How many entries follow it. Anyone who can write the files could have made those.
    pub unsigned_tail: u64,
    /// The longest time between two signatures, in seconds.
    pub longest_pause_seconds: i64,
}

/// A sound signature's place in the log.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SignedPosition {
    /// The number of its entry.
    pub seq: u64,
    /// When it was made.
    pub time: Timestamp,
    /// The fingerprint of its key.
    pub key: String,
    /// Whether the runner made it as it stopped.
    pub closing: bool,
    #[serde(skip)]
    since: u64,
}

/// A place where a runner started on a log that did not end in a closing signature. A crash leaves
/// one, and so does cutting or rewriting the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seam {
    /// The first entry after the last signature before that start.
    pub unsigned_from: u64,
    /// The first entry of the runner that started. It is `unsigned_from` if none lies between.
    pub restart: u64,
}

/// A `signature` entry that does not hold.
#[derive(Debug, thiserror::Error)]
pub enum BadSignature<E> {
    /// The entry has no signature, or has fields that the signature does not cover.
    #[error("entry {0} is not a signature as a runner writes one")]
    Malformed(u64),
    /// The signature is not one of a trusted key on this chain.
    #[error("the signature in entry {0} {1}")]
    Refused(u64, E),
}

impl SignatureCheck {
    /// Adds the next entry. `verify` is given a text and a signature, and returns the fingerprint of
    /// the trusted key that made that signature on that text.
    pub fn add<E>(
        &mut self,
        line: &Line,
        verify: impl FnOnce(&[u8], &str) -> Result<String, E>,
    ) -> Result<(), BadSignature<E>> {
        let entry = &line.entry;
        self.first_seq.get_or_insert(entry.seq);
        self.coverage.unsigned_tail += 1;
        if entry.event.event != Kind::Signature {
            return Ok(());
        }
        let follows_a_bad_one = std::mem::replace(&mut self.last_was_bad, true);
        let signature = signature_of(line).ok_or(BadSignature::Malformed(entry.seq))?;
        let text = signature.signed_text(entry.seq, entry.time, &entry.prev);
        let key = verify(text.as_bytes(), &signature.ssh)
            .map_err(|cause| BadSignature::Refused(entry.seq, cause))?;
        self.last_was_bad = false;

        if !follows_a_bad_one {
            self.seams.extend(self.seam_before(signature));
        }
        let coverage = &mut self.coverage;
        if let Some(last) = &coverage.last {
            let pause = entry.time.duration_since(last.time).as_secs();
            coverage.longest_pause_seconds = coverage.longest_pause_seconds.max(pause);
        }
        coverage.count += 1;
        coverage.unsigned_tail = 0;
        coverage.last = Some(SignedPosition {
            seq: entry.seq,
            time: entry.time,
            key,
            closing: signature.closing,
            since: signature.since,
        });
        Ok(())
    }

    /// How much of what has been added is signed.
    pub fn coverage(&self) -> &Coverage {
        &self.coverage
    }

    /// The seams in what has been added, oldest first.
    pub fn seams(&self) -> &[Seam] {
        &self.seams
    }

    fn seam_before(&self, signature: &HeadSignature) -> Option<Seam> {
        let restart = signature.since;
        let (unsigned_from, was_closed) = match &self.coverage.last {
            Some(last) if last.since == restart => return None,
            Some(last) => (last.seq + 1, last.closing),
            None => (self.first_seq?, true),
        };
        if was_closed && restart <= unsigned_from {
            return None;
        }
        Some(Seam { unsigned_from, restart })
    }
}

impl Coverage {
    /// Whether the log's last entry is the signature of a runner that was stopping.
    pub fn is_closed(&self) -> bool {
        self.unsigned_tail == 0 && self.last.as_ref().is_some_and(|last| last.closing)
    }
}

/// A signature does not cover its own line, so that line must hold nothing else, known or unknown.
fn signature_of(Line { entry, text }: &Line) -> Option<&HeadSignature> {
    let signature = entry.event.signature.as_ref()?;
    let has_no_other_field = entry.event == Event::of_signature(signature.clone());
    let is_as_written = serde_json::to_vec(entry).is_ok_and(|written| written == *text);
    (has_no_other_field && is_as_written).then_some(signature)
}
