//! Finding byte strings, such as secrets, in a step's changes, and masking them.

use std::io;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use bstr::ByteSlice;
use git2::{ObjectType, Odb, Oid};

use super::Staged;
use crate::StorageError;
use crate::limits::large_file_turn;
use crate::task::Cancel;
use crate::tree::mode;

const MASK: &[u8] = b"***";

pub(super) struct Needles(AhoCorasick);

impl Needles {
    pub(super) fn new(needles: &[Vec<u8>]) -> io::Result<Self> {
        let needles = needles.iter().filter(|needle| !needle.is_empty());
        // The default kind would take hundreds of megabytes for a long key.
        let search =
            AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(needles);
        search.map(Self).map_err(io::Error::other)
    }

    pub(super) fn first_path(
        &self,
        staged: &Staged,
        cancel: &Cancel,
    ) -> Result<Option<String>, StorageError> {
        if self.is_empty() {
            return Ok(None);
        }
        let repo = staged.stage.open(&[])?;
        let odb = repo.odb()?;
        for edit in &staged.found.edits {
            cancel.check()?;
            if let Some(masked) = self.mask(&edit.path) {
                return Ok(Some(masked.to_str_lossy().into_owned()));
            }
            // A change of mode alone brings no new content.
            if let Some((_, id)) = edit.new
                && edit.old.is_none_or(|(_, old)| old != id)
                && self.in_blob(&odb, id)?
            {
                return Ok(Some(edit.path.to_str_lossy().into_owned()));
            }
        }
        Ok(None)
    }

    fn in_blob(&self, odb: &Odb<'_>, id: Oid) -> Result<bool, StorageError> {
        let (stream, ..) = odb.reader(id)?;
        Ok(self.0.stream_find_iter(stream).next().transpose()?.is_some())
    }

    /// A tree entry like `(mode, id)`, whose content holds no needle.
    pub(super) fn mask_object(
        &self,
        odb: &Odb<'_>,
        (mode, id): (i32, Oid),
    ) -> Result<(i32, Oid), git2::Error> {
        if self.is_empty() || mode == mode::SUBMODULE {
            return Ok((mode, id));
        }
        let _turn = large_file_turn(odb.read_header(id)?.0 as u64);
        let masked = self.mask(odb.read(id)?.data());
        Ok((mode, masked.map_or(Ok(id), |masked| odb.write(ObjectType::Blob, &masked))?))
    }

    /// `text` with one mask for each unbroken run of needles; `None` if it holds none.
    pub(super) fn mask(&self, text: &[u8]) -> Option<Vec<u8>> {
        if !self.0.is_match(text) {
            return None;
        }
        // Matches come by their ends, so a long needle can reach back over several short ones.
        let mut covered = vec![0_u64; text.len().div_ceil(64)];
        let mut run = 0..0;
        for found in self.0.find_overlapping_iter(text) {
            if found.start() > run.end {
                run = found.start()..found.start();
            }
            for index in (found.start()..run.start).chain(run.end..found.end()) {
                covered[index / 64] |= 1 << (index % 64);
            }
            run = run.start.min(found.start())..found.end();
        }
        let (mut masked, mut within) = (Vec::with_capacity(text.len()), false);
        for (index, byte) in text.iter().enumerate() {
            let hidden = covered[index / 64] >> (index % 64) & 1 == 1;
            match (hidden, within) {
                (false, _) => masked.push(*byte),
                (true, false) => masked.extend_from_slice(MASK),
                (true, true) => {}
            }
            within = hidden;
        }
        Some(masked)
    }

    fn is_empty(&self) -> bool {
        self.0.patterns_len() == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_overlapping_needles_is_left() {
        let needles = ["abcd", "cdef", "2", "4", "12345", ""].map(|text| text.as_bytes().to_vec());
        let needles = Needles::new(&needles).unwrap();
        assert_eq!(needles.mask(b"-abcdef-12345-2").unwrap(), b"-***-***-***");
        assert_eq!(needles.mask(b"abc def"), None);
    }
}
