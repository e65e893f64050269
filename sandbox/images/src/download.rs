//! Writes a stream from an engine or a registry to a file on the store's disk.

use std::fs::File;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use sandstep_sandbox::run_blocking;
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::time::timeout;

use crate::error::ImageError;
use crate::install::Installer;

const BUFFER_BYTES: usize = 1 << 20;

/// Returns a file that has no name, so that it goes with its descriptor even after a crash.
///
/// The stream may be silent for `patience`, and may hold as many bytes as the store.
pub async fn download(
    installer: &Installer,
    mut stream: impl Stream<Item = Result<impl AsRef<[u8]>, ImageError>> + Unpin,
    patience: Duration,
) -> Result<File, ImageError> {
    let spooler = installer.clone();
    let (file, mut budget) = run_blocking(move || spooler.new_spool()).await?;
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, tokio::fs::File::from_std(file));
    let stalled = |_| ImageError::outage(format!("nothing arrived for {} s", patience.as_secs()));
    while let Some(piece) = timeout(patience, stream.next()).await.map_err(stalled)? {
        let piece = piece?;
        budget.charge(piece.as_ref().len() as u64)?;
        writer.write_all(piece.as_ref()).await?;
        installer.progress.add_received(piece.as_ref().len() as u64);
    }
    writer.flush().await?;
    Ok(writer.into_inner().into_std().await)
}
