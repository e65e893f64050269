//! Prints what the runner sends: unchanged to a pipe or a file, and made harmless to a terminal.

use std::io::{self, IsTerminal};

use sandstep_protocol::ClientError;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, BufReader};

use crate::failure::Failure;
use crate::terminal;

/// A longer line reaches the terminal in pieces.
const PIECE_BYTES: usize = 64 << 10;

type Destination = Box<dyn AsyncWrite + Unpin>;

/// `download` copies the bytes to the writer that it is given.
pub async fn to_stdout(
    download: impl AsyncFnOnce(Destination) -> Result<(), ClientError>,
) -> Result<(), Failure> {
    if io::stdout().is_terminal() {
        return to_terminal(download).await;
    }
    match download(Box::new(tokio::io::stdout())).await {
        Err(ClientError::Write(cause)) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => Ok(outcome?),
    }
}

async fn to_terminal(
    download: impl AsyncFnOnce(Destination) -> Result<(), ClientError>,
) -> Result<(), Failure> {
    let (writer, reader) = tokio::io::duplex(PIECE_BYTES);
    let download = async move { Ok(download(Box::new(writer)).await?) };
    let show = async {
        let mut reader = BufReader::new(reader);
        loop {
            let mut line = Vec::new();
            let read = (&mut reader).take(PIECE_BYTES as u64).read_until(b'\n', &mut line).await;
            if read.map_err(Failure::system("read the answer"))? == 0 {
                return Ok(());
            }
            terminal::print(&terminal::escape_keeping_layout(&String::from_utf8_lossy(&line)))?;
        }
    };
    tokio::try_join!(download, show).map(|((), ())| ())
}
