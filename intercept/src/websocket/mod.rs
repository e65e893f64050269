//! Joins the two sides of a WebSocket, once the server has accepted it.
//!
//! What the step sends is only counted. What the server sends is searched for keys, if the host has
//! a credential. A key can be split between the frames of a message, and replacing it changes their
//! lengths, so the frames are read and written anew.

#[cfg(test)]
mod tests;

use std::io::{self, Cursor, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Data, OpCode};

use crate::limits;
use crate::quota::Quota;
use crate::record::Entry;
use crate::scrub::{Replacer, Scrubber};

/// The protocol's limit on the payload of a ping, a pong or a close.
const MAX_CONTROL_BYTES: usize = 125;
const COPY_BUFFER_BYTES: usize = 16 << 10;

/// Returns when both directions have ended, or either has failed.
pub async fn relay(
    client: impl AsyncRead + AsyncWrite,
    server: impl AsyncRead + AsyncWrite,
    replacer: Option<Arc<Replacer>>,
    quota: &Quota,
    entry: &Entry,
) -> io::Result<()> {
    let (from_client, mut to_client) = tokio::io::split(client);
    let (from_server, mut to_server) = tokio::io::split(server);
    let count_sent = |bytes| {
        quota.count_upload(bytes).map_err(|refusal| {
            entry.set_refusal(&refusal);
            io::Error::other(refusal)
        })?;
        entry.bytes_sent.fetch_add(bytes, Relaxed);
        Ok(())
    };
    let count_received = |bytes| {
        entry.bytes_received.fetch_add(bytes, Relaxed);
        Ok(())
    };
    let upload = async {
        copy(from_client, &mut to_server, count_sent).await?;
        to_server.shutdown().await
    };
    let download = async {
        match replacer {
            Some(replacer) => {
                scrub_frames(from_server, &mut to_client, replacer, count_received).await?;
            }
            None => copy(from_server, &mut to_client, count_received).await?,
        }
        to_client.shutdown().await
    };
    tokio::try_join!(upload, download)?;
    Ok(())
}

/// `count` is told of each piece before it is written, and can stop the copy.
async fn copy(
    mut source: impl AsyncRead + Unpin,
    sink: &mut (impl AsyncWrite + Unpin),
    count: impl Fn(u64) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; COPY_BUFFER_BYTES];
    loop {
        let read = source.read(&mut buffer).await?;
        if read == 0 {
            return Ok(());
        }
        count(read as u64)?;
        sink.write_all(&buffer[..read]).await?;
        sink.flush().await?;
    }
}

/// A frame that is larger than a buffer is passed on as several, so no message is ever held whole.
async fn scrub_frames(
    source: impl AsyncRead + Unpin,
    sink: &mut (impl AsyncWrite + Unpin),
    replacer: Arc<Replacer>,
    count: impl Fn(u64) -> io::Result<()>,
) -> io::Result<()> {
    let mut source = BufReader::new(source);
    let mut scrubber = Scrubber::new(replacer);
    while let Some((header, mut remaining)) = read_header(&mut source).await? {
        // A mask or an extension would hide the payload.
        if header.mask.is_some() || header.rsv1 || header.rsv2 || header.rsv3 {
            return Err(ErrorKind::InvalidData.into());
        }
        if let OpCode::Control(_) = header.opcode {
            if remaining > MAX_CONTROL_BYTES as u64 {
                return Err(ErrorKind::InvalidData.into());
            }
            let payload = read_payload(&mut source, &mut remaining).await?;
            let mut payload = scrubber.replacer().replace(payload);
            payload.truncate(MAX_CONTROL_BYTES);
            count(write_frame(sink, &header, &payload).await?)?;
            continue;
        }

        let mut opcode = header.opcode;
        loop {
            let mut payload = scrubber.push(read_payload(&mut source, &mut remaining).await?);
            let is_final = header.is_final && remaining == 0;
            if is_final {
                payload = [payload, scrubber.finish()].concat().into();
            }
            let piece = FrameHeader { is_final, opcode, ..FrameHeader::default() };
            count(write_frame(sink, &piece, &payload).await?)?;
            opcode = OpCode::Data(Data::Continue);
            if remaining == 0 {
                break;
            }
        }
    }
    Ok(())
}

/// The next frame's header and the length of its payload, or `None` at the end of the stream.
async fn read_header(
    source: &mut (impl AsyncRead + Unpin),
) -> io::Result<Option<(FrameHeader, u64)>> {
    // A header has at most 14 bytes.
    let mut bytes = Vec::new();
    loop {
        match source.read_u8().await {
            Ok(byte) => bytes.push(byte),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
            Err(error) => return Err(error),
        }
        let parsed = FrameHeader::parse(&mut Cursor::new(&bytes)).map_err(io::Error::other)?;
        if parsed.is_some() {
            return Ok(parsed);
        }
    }
}

/// Reads up to one buffer of a payload of which `remaining` bytes are left.
async fn read_payload(
    source: &mut (impl AsyncRead + Unpin),
    remaining: &mut u64,
) -> io::Result<Bytes> {
    let mut payload = vec![0; (*remaining).min(limits::BUFFER_BYTES as u64) as usize];
    source.read_exact(&mut payload).await?;
    *remaining -= payload.len() as u64;
    Ok(payload.into())
}

/// Returns the size of the frame.
async fn write_frame(
    sink: &mut (impl AsyncWrite + Unpin),
    header: &FrameHeader,
    payload: &[u8],
) -> io::Result<u64> {
    let mut frame = Vec::new();
    header.format(payload.len() as u64, &mut frame).map_err(io::Error::other)?;
    frame.extend_from_slice(payload);
    sink.write_all(&frame).await?;
    sink.flush().await?;
    Ok(frame.len() as u64)
}
