//! The `ident` attribute: `$Id$` in the repository is `$Id: <the blob's id> $` in a checkout.

use std::io::{self, BufRead, Write};

use bstr::ByteSlice;
use git2::Oid;

use crate::content::for_each_chunk;
use crate::limits::MAX_IDENT_BYTES;

const COLLAPSED: &[u8] = b"$Id$";
const EXPANDED_START: &[u8] = b"$Id:";

pub(super) fn expand(source: impl BufRead, id: Oid, out: &mut impl Write) -> io::Result<()> {
    let expanded = format!("$Id: {id} $");
    replace_keywords(source, out, |keyword| (!is_foreign(keyword)).then_some(expanded.as_bytes()))
}

pub(super) fn collapse(source: impl BufRead, out: &mut impl Write) -> io::Result<()> {
    replace_keywords(source, out, |_| Some(COLLAPSED))
}

/// Whether a keyword has several words, as those of CVS and Subversion do. Git does not expand it.
fn is_foreign(keyword: &[u8]) -> bool {
    let inside = keyword.get("$Id: ".len()..keyword.len() - " $".len());
    inside.is_some_and(|inside| inside.contains(&b' '))
}

/// Copies `source` to `out`. Each `$Id$`, and each `$Id:…$` within one line, is replaced with what
/// `replacement` returns for it, or is kept if that is `None`.
fn replace_keywords<'a>(
    source: impl BufRead,
    out: &mut impl Write,
    replacement: impl Fn(&[u8]) -> Option<&'a [u8]>,
) -> io::Result<()> {
    let mut replacer = KeywordReplacer { out, replacement, pending: Vec::new() };
    for_each_chunk(source, |mut chunk| {
        while let Some(dollar) = chunk.find_byte(b'$') {
            replacer.add_text(&chunk[..dollar])?;
            replacer.add_dollar()?;
            chunk = &chunk[dollar + 1..];
        }
        replacer.add_text(chunk)
    })?;
    replacer.flush_pending()
}

struct KeywordReplacer<W, R> {
    out: W,
    replacement: R,
    /// Text that is held back because it may yet become a keyword. It starts with its only `$`.
    pending: Vec<u8>,
}

impl<'a, W: Write, R: Fn(&[u8]) -> Option<&'a [u8]>> KeywordReplacer<W, R> {
    /// Takes text that has no `$` in it.
    fn add_text(&mut self, text: &[u8]) -> io::Result<()> {
        if self.pending.is_empty() {
            return self.out.write_all(text);
        }
        self.pending.extend_from_slice(text);
        if text.contains(&b'\n') || !may_become_keyword(&self.pending) {
            self.flush_pending()?;
        }
        Ok(())
    }

    fn add_dollar(&mut self) -> io::Result<()> {
        self.pending.push(b'$');
        let is_keyword = self.pending == COLLAPSED || self.pending.starts_with(EXPANDED_START);
        if is_keyword && let Some(replacement) = (self.replacement)(&self.pending) {
            self.pending.clear();
            return self.out.write_all(replacement);
        }
        // This `$` ends no keyword that is replaced, so it may start one.
        self.pending.pop();
        self.flush_pending()?;
        self.pending.push(b'$');
        Ok(())
    }

    fn flush_pending(&mut self) -> io::Result<()> {
        self.out.write_all(&self.pending)?;
        self.pending.clear();
        Ok(())
    }
}

fn may_become_keyword(pending: &[u8]) -> bool {
    EXPANDED_START.starts_with(pending)
        || (pending.starts_with(EXPANDED_START) && pending.len() < MAX_IDENT_BYTES)
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    fn collapsed(text: &str, chunk_bytes: usize) -> Vec<u8> {
        let mut out = Vec::new();
        collapse(BufReader::with_capacity(chunk_bytes, text.as_bytes()), &mut out).unwrap();
        out
    }

    #[test]
    fn keywords_are_replaced_the_same_wherever_a_chunk_ends() {
        assert_eq!(collapsed("$$Id: a $ $Id: b\n$ $Id", 99), b"$$Id$ $Id: b\n$ $Id");
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..2000 {
            let pieces = ["$", "$Id", "$Id:", "$Id$", " ", "x", "\n"];
            let text: String = (0..12).filter_map(|_| random.choice(pieces)).collect();
            assert_eq!(collapsed(&text, random.usize(1..5)), collapsed(&text, 99), "{text:?}");
        }
    }
}
