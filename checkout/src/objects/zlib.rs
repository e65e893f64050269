//! Compressing and decompressing zlib streams, one buffer at a time.
//!
//! A hostile stream can expand to any size. Whoever reads a [`Decompressor`] bounds what it keeps.

use std::io::{self, BufRead, Read, Write};

use zlib_rs::{Deflate, DeflateFlush, Inflate, InflateFlush, Status};

use crate::content::BUFFER_BYTES;

/// zlib's default, which git uses too.
const COMPRESSION_LEVEL: i32 = 6;
const WINDOW_BITS: u8 = 15;
/// Git's streams have zlib's header and checksum around the compressed data.
const WITH_ZLIB_HEADER: bool = true;

/// Compresses one stream after another, with the same buffers.
pub(crate) struct Compressor {
    state: Deflate,
    buffer: Vec<u8>,
}

impl Compressor {
    pub(crate) fn new() -> Self {
        let state = Deflate::new(COMPRESSION_LEVEL, WITH_ZLIB_HEADER, WINDOW_BITS);
        Self { state, buffer: vec![0; BUFFER_BYTES] }
    }

    pub(crate) fn compress(
        &mut self,
        mut source: impl BufRead,
        out: &mut impl Write,
    ) -> io::Result<()> {
        self.state.reset();
        loop {
            let input = source.fill_buf()?;
            let flush = if input.is_empty() { DeflateFlush::Finish } else { DeflateFlush::NoFlush };
            let read_before = self.state.total_in();
            let written_before = self.state.total_out();
            let status = self.state.compress(input, &mut self.buffer, flush);
            let status = status.map_err(|error| io::Error::other(error.as_str()))?;
            let read = (self.state.total_in() - read_before) as usize;
            let written = (self.state.total_out() - written_before) as usize;
            source.consume(read);
            out.write_all(&self.buffer[..written])?;
            if status == Status::StreamEnd {
                return Ok(());
            }
        }
    }
}

/// Reads the stream that `source` starts with, and leaves the rest of `source` unread. It reports
/// the end of the stream only after the stream's checksum has matched.
pub(crate) struct Decompressor<R> {
    source: R,
    state: Inflate,
    ended: bool,
}

impl<R: BufRead> Decompressor<R> {
    pub(crate) fn new(source: R) -> Self {
        Self { source, state: Inflate::new(WITH_ZLIB_HEADER, WINDOW_BITS), ended: false }
    }
}

impl<R: BufRead> Read for Decompressor<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.ended && !buffer.is_empty() {
            let input = self.source.fill_buf()?;
            let read_before = self.state.total_in();
            let written_before = self.state.total_out();
            let status = self.state.decompress(input, buffer, InflateFlush::NoFlush);
            let status = status.map_err(|error| io::Error::other(error.as_str()))?;
            let read = (self.state.total_in() - read_before) as usize;
            let written = (self.state.total_out() - written_before) as usize;
            self.source.consume(read);
            self.ended = status == Status::StreamEnd;
            if written > 0 {
                return Ok(written);
            }
            if read == 0 && !self.ended {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(0)
    }
}
