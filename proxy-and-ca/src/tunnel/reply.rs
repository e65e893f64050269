//! Reads the proxy's reply to `CONNECT`, and not one byte more.
//!
//! A server that speaks first, as an ssh server does, sends its greeting right behind the reply.
//! Those bytes must stay in the socket for the caller. So this peeks at what has arrived, and then
//! consumes only the part that belongs to the reply.

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::error::TunnelError;

/// The limit on the reply, together with any interim replies such as `100 Continue`.
pub(super) const MAX_REPLY_BYTES: usize = 16 << 10;
const MAX_REPLY_HEADERS: usize = 128;

/// A status line and its headers.
struct Head {
    length: usize,
    status: u16,
}

/// Returns the status of the final reply.
pub(super) async fn read_status(stream: &mut TcpStream) -> Result<u16, TunnelError> {
    let mut buffer = vec![0; MAX_REPLY_BYTES];
    // Both are positions in `buffer`.
    let mut head_start = 0;
    let mut consumed = 0;
    while consumed < MAX_REPLY_BYTES {
        let peeked = stream.peek(&mut buffer[consumed..]).await?;
        if peeked == 0 {
            return Err(TunnelError::Unreachable("it hung up".into()));
        }
        let arrived = consumed + peeked;
        let head = parse_head(&buffer[head_start..arrived])?;
        // While the head is incomplete, all that has arrived is a part of it.
        let end = head.as_ref().map_or(arrived, |head| head_start + head.length);
        stream.read_exact(&mut buffer[consumed..end]).await?;
        consumed = end;
        match head {
            None => {}
            Some(Head { status: 100..=199, .. }) => head_start = end,
            Some(Head { status, .. }) => return Ok(status),
        }
    }
    Err(TunnelError::BadReply)
}

/// Returns `None` if `bytes` hold only the start of a head.
fn parse_head(bytes: &[u8]) -> Result<Option<Head>, TunnelError> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_REPLY_HEADERS];
    let mut reply = httparse::Response::new(&mut headers);
    let mut parser = httparse::ParserConfig::default();
    // No header is used, so a malformed one does no harm.
    parser.ignore_invalid_headers_in_responses(true);
    match parser.parse_response(&mut reply, bytes) {
        Ok(httparse::Status::Complete(length)) => {
            Ok(reply.code.map(|status| Head { length, status }))
        }
        Ok(httparse::Status::Partial) => Ok(None),
        Err(_) => Err(TunnelError::BadReply),
    }
}
