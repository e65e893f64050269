//! The C library's `iconv`, which is what git converts with.
//!
//! Converters written in Rust follow the web's tables, and would give other bytes than git: their
//! Shift JIS is Microsoft's, and their ISO-8859-1 is Windows-1252. The text is hostile. The names
//! of the encodings have been checked by `encoding`, which is the only caller.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::io::{self, Read, Write};
use std::ptr;

use crate::content::BUFFER_BYTES;

/// The -1 with which `iconv_open` and `iconv` report a failure.
const FAILED: usize = usize::MAX;

/// Converts one text.
pub(super) struct Converter(libc::iconv_t);

pub(super) enum IconvError {
    /// The text is not valid, or the other encoding lacks one of its characters.
    Unconvertible,
    Io(io::Error),
}

impl From<io::Error> for IconvError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// What one call of `iconv` did.
struct Progress {
    read: usize,
    written: usize,
    /// Why it stopped before the end of its input.
    errno: Option<i32>,
}

impl Converter {
    /// `None` if the host lacks either encoding.
    pub(super) fn open(from: &str, to: &str) -> Option<Self> {
        let from = CString::new(from).ok()?;
        let to = CString::new(to).ok()?;
        // SAFETY: both are C strings that outlive the call.
        let descriptor = unsafe { libc::iconv_open(to.as_ptr(), from.as_ptr()) };
        if descriptor.addr() == FAILED {
            return None;
        }
        Some(Self(descriptor))
    }

    /// Converts all of `source`.
    ///
    /// Some encodings switch between modes with escape sequences. Like git, this does not end the
    /// output with a sequence that switches back to the first mode.
    pub(super) fn convert(
        &mut self,
        mut source: impl Read,
        out: &mut impl Write,
    ) -> Result<(), IconvError> {
        let mut input = Vec::new();
        let mut output = vec![0; BUFFER_BYTES];
        while (&mut source).take(BUFFER_BYTES as u64).read_to_end(&mut input)? > 0 {
            loop {
                let progress = self.call(Some(&input), &mut output);
                out.write_all(&output[..progress.written])?;
                input.drain(..progress.read);
                match progress.errno {
                    // The output buffer was full. It has been written out, so there is room again.
                    Some(libc::E2BIG) if progress.read + progress.written > 0 => {}
                    // `EINVAL` means that the input ends inside a character. More must be read.
                    None | Some(libc::EINVAL) => break,
                    Some(_) => return Err(IconvError::Unconvertible),
                }
            }
        }
        if input.is_empty() { Ok(()) } else { Err(IconvError::Unconvertible) }
    }

    /// Writes any last character that `iconv` has held back in case a combining accent followed.
    pub(super) fn finish(mut self, out: &mut impl Write) -> io::Result<()> {
        let mut output = [0; 64];
        let progress = self.call(None, &mut output);
        out.write_all(&output[..progress.written])
    }

    fn call(&mut self, input: Option<&[u8]>, output: &mut [u8]) -> Progress {
        let input_bytes = input.map_or(0, <[u8]>::len);
        let mut input_ptr = input.map_or(ptr::null_mut(), |input| input.as_ptr().cast_mut().cast());
        let mut input_left = input_bytes;
        let mut output_ptr = output.as_mut_ptr().cast();
        let mut output_left = output.len();
        // SAFETY: the descriptor is open, and `&mut self` keeps other threads from it. Each
        // pointer has as many bytes behind it as its count says. The input is only read, and a
        // null input asks for the converter's state to be written out.
        let outcome = unsafe {
            libc::iconv(self.0, &mut input_ptr, &mut input_left, &mut output_ptr, &mut output_left)
        };
        let errno =
            if outcome == FAILED { io::Error::last_os_error().raw_os_error() } else { None };
        Progress { read: input_bytes - input_left, written: output.len() - output_left, errno }
    }
}

impl Drop for Converter {
    fn drop(&mut self) {
        // SAFETY: the descriptor is open, and is not used again.
        unsafe { libc::iconv_close(self.0) };
    }
}
