//! Decompresses a layer or an archive. As in Docker, its first bytes say how, not its media type.

use std::io::{self, BufReader, Cursor, Read};

use flate2::bufread::MultiGzDecoder;

const BUFFER_BYTES: usize = 128 << 10;
/// A zstd frame says how much memory it needs. This allows 128 MiB, as the `zstd` program does.
const MAX_ZSTD_WINDOW_LOG: u32 = 27;

/// The caller must limit how much it reads from the result.
pub fn decompress<'a>(mut source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    source.by_ref().take(10).read_to_end(&mut start)?;
    let whole = BufReader::with_capacity(BUFFER_BYTES, Cursor::new(start.clone()).chain(source));
    match start[..] {
        [0x1f, 0x8b, 8, ..] => Ok(Box::new(MultiGzDecoder::new(whole))),
        // The second pattern is a frame that decoders skip.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(whole)?;
            decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
            Ok(Box::new(decoder))
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            Err(io::Error::other("it is compressed with xz or bzip2; use gzip or zstd"))
        }
        _ => Ok(Box::new(whole)),
    }
}
