//! The `text` and `eol` attributes: a text file is stored with LF, and may have CRLF in a checkout.

use std::io::{self, Write};

use bstr::ByteSlice;

use crate::content::{Content, Spooler, for_each_chunk};

/// DOS ends a text file with this control character. As the last byte, it does not count as one.
const END_OF_FILE: u8 = 0x1a;

/// How one file's line ends are converted.
#[derive(Clone, Copy)]
pub(crate) struct LineEnds {
    /// With `text=auto`, the file is converted only if it looks like text.
    pub(crate) only_if_text: bool,
    /// Whether the attributes say `eol=crlf`.
    pub(crate) crlf_in_checkout: bool,
}

impl LineEnds {
    pub(super) fn to_checkout(self, content: Content, spooler: Spooler<'_>) -> io::Result<Content> {
        if !self.crlf_in_checkout {
            return Ok(content);
        }
        if self.only_if_text {
            let counts = ByteCounts::count(&content)?;
            if counts.is_binary() || counts.crlf > 0 {
                return Ok(content);
            }
        }
        spooler.capture(|out| add_carriage_returns(&content, out))
    }

    pub(super) fn to_repository(
        self,
        content: Content,
        previous: impl FnOnce() -> Option<Content>,
        spooler: Spooler<'_>,
    ) -> io::Result<Content> {
        if !has_carriage_return(&content)? {
            return Ok(content);
        }
        if self.only_if_text {
            if !ByteCounts::count(&content)?.is_text_with_crlf() {
                return Ok(content);
            }
            // A file that was committed with CRLF keeps it.
            if let Some(previous) = previous()
                && ByteCounts::count(&previous)?.is_text_with_crlf()
            {
                return Ok(content);
            }
        }
        spooler.capture(|out| remove_carriage_returns(&content, out))
    }
}

fn has_carriage_return(content: &Content) -> io::Result<bool> {
    let mut found = false;
    for_each_chunk(content.reader(), |chunk| {
        found |= chunk.find_byte(b'\r').is_some();
        Ok(())
    })?;
    Ok(found)
}

fn add_carriage_returns(content: &Content, out: &mut impl Write) -> io::Result<()> {
    let mut previous = 0;
    let mut converted = Vec::new();
    for_each_chunk(content.reader(), |chunk| {
        converted.clear();
        for &byte in chunk {
            if byte == b'\n' && previous != b'\r' {
                converted.push(b'\r');
            }
            converted.push(byte);
            previous = byte;
        }
        out.write_all(&converted)
    })
}

fn remove_carriage_returns(content: &Content, out: &mut impl Write) -> io::Result<()> {
    // A CR is held back until the next byte shows whether it is part of a CRLF.
    let mut has_pending_cr = false;
    let mut converted = Vec::new();
    for_each_chunk(content.reader(), |chunk| {
        converted.clear();
        for &byte in chunk {
            if has_pending_cr && byte != b'\n' {
                converted.push(b'\r');
            }
            has_pending_cr = byte == b'\r';
            if !has_pending_cr {
                converted.push(byte);
            }
        }
        out.write_all(&converted)
    })?;
    out.write_all(if has_pending_cr { b"\r" } else { b"" })
}

/// The counts by which git tells text from binary.
#[derive(Default)]
struct ByteCounts {
    carriage_returns: u64,
    crlf: u64,
    nuls: u64,
    printable: u64,
    unprintable: u64,
}

impl ByteCounts {
    fn count(content: &Content) -> io::Result<Self> {
        let mut counts = Self::default();
        let mut previous = 0;
        for_each_chunk(content.reader(), |chunk| {
            for &byte in chunk {
                match byte {
                    b'\r' => counts.carriage_returns += 1,
                    b'\n' if previous == b'\r' => counts.crlf += 1,
                    b'\n' => {}
                    0 => counts.nuls += 1,
                    // Backspace, tab, form feed and escape.
                    0x08 | 0x09 | 0x0c | 0x1b => counts.printable += 1,
                    0x01..0x20 | 0x7f => counts.unprintable += 1,
                    _ => counts.printable += 1,
                }
                previous = byte;
            }
            Ok(())
        })?;
        if previous == END_OF_FILE {
            counts.unprintable -= 1;
        }
        Ok(counts)
    }

    fn is_binary(&self) -> bool {
        let has_lone_cr = self.carriage_returns > self.crlf;
        has_lone_cr || self.nuls > 0 || self.printable / 128 < self.unprintable
    }

    fn is_text_with_crlf(&self) -> bool {
        self.crlf > 0 && !self.is_binary()
    }
}
