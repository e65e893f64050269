//! Splits a commit into its signature and the bytes that were signed.

const ARMOUR_END: &str = "-----END SSH SIGNATURE-----";

/// A commit, as far as a check needs it. Nothing in it is trusted until its signature is.
#[derive(Debug, Default)]
pub(super) struct RawCommit {
    pub(super) tree: String,
    pub(super) parents: Vec<String>,
    /// The committer's time, in seconds since 1970.
    pub(super) time: Option<i64>,
    pub(super) message: String,
    pub(super) signatures: Vec<Vec<u8>>,
    /// Whether a signature stands above a header that git expects in a fixed place.
    is_signed_too_early: bool,
    /// The whole commit without its signatures.
    pub(super) signed_bytes: Vec<u8>,
}

impl RawCommit {
    pub(super) fn parse(object: &[u8]) -> Self {
        let mut commit = Self::default();
        let mut lines = object.split_inclusive(|byte| *byte == b'\n').peekable();
        while let Some(line) = lines.next_if(|line| *line != b"\n") {
            let Some(start) = line.strip_prefix(b"gpgsig ") else {
                commit.read_header(&String::from_utf8_lossy(line));
                commit.signed_bytes.extend(line);
                continue;
            };
            let mut signature = start.to_vec();
            while let Some(continued) = lines.next_if(|line| line.starts_with(b" ")) {
                signature.extend(&continued[1..]);
            }
            commit.is_signed_too_early |= commit.time.is_none();
            commit.signatures.push(signature);
        }
        let body: Vec<u8> = lines.flatten().copied().collect();
        commit.message = String::from_utf8_lossy(&body).trim().to_owned();
        commit.signed_bytes.extend(body);
        commit
    }

    /// Whether the commit says something that no signature covers. Text can hide after the end of a
    /// signature, and a signature above the parents makes git overlook them.
    pub(super) fn has_unsigned_extras(&self) -> bool {
        let has_tail = |signature: &Vec<u8>| {
            let text = String::from_utf8_lossy(signature);
            text.split_once(ARMOUR_END).is_none_or(|(_, tail)| tail != "\n")
        };
        self.is_signed_too_early || self.signatures.iter().any(has_tail)
    }

    fn read_header(&mut self, line: &str) {
        match line.trim_end().split_once(' ') {
            Some(("tree", id)) if self.tree.is_empty() => self.tree = id.to_owned(),
            Some(("parent", id)) => self.parents.push(id.to_owned()),
            Some(("committer", person)) if self.time.is_none() => {
                self.time = person.rsplit(' ').nth(1).and_then(|seconds| seconds.parse().ok());
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_of_a_commit_is_either_signed_or_in_a_signature_header() {
        let pieces: [&[u8]; 8] =
            [b"\n", b"\n", b" ", b"gpgsig ", b"tree ", b"x", b"\xff", b"committer a 1 +0"];
        let mut random = fastrand::Rng::with_seed(18);
        for _ in 0..5000 {
            let object: Vec<u8> =
                (0..12).flat_map(|_| pieces[random.usize(..8)]).copied().collect();
            let commit = RawCommit::parse(&object);
            // The header's name and the space that starts each further line are in neither part.
            let header_bytes = |signature: &Vec<u8>| {
                let line_count = signature.split_inclusive(|byte| *byte == b'\n').count().max(1);
                "gpgsig".len() + line_count + signature.len()
            };
            let in_headers: usize = commit.signatures.iter().map(header_bytes).sum();
            let unexplained = object.len() - commit.signed_bytes.len() - in_headers;
            assert!(unexplained <= usize::from(object.ends_with(b"\n ")), "{object:?}");
        }
    }

    #[test]
    fn a_signature_above_the_parents_is_not_taken_for_a_whole_commit() {
        let signature = format!("gpgsig {ARMOUR_END}\n");
        let rest = "parent p\ncommitter c 1 +0\n";
        let has_extras = |text: String| RawCommit::parse(text.as_bytes()).has_unsigned_extras();
        assert!(has_extras(format!("tree t\n{signature}{rest}\n")));
        assert!(!has_extras(format!("tree t\n{rest}{signature}\n")));
    }

    #[test]
    fn a_signature_in_the_message_is_signed_text() {
        let commit = RawCommit::parse(b"tree t\ngpgsig a\n b\n\ngpgsig c\n");
        assert_eq!(commit.signatures, [b"a\nb\n"]);
        assert_eq!(commit.signed_bytes, b"tree t\n\ngpgsig c\n");
    }
}
