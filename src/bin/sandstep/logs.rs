//! `sandstep logs`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use sandstep_protocol::{ClientError, ErrorCode, Stream};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use crate::failure::Failure;
use crate::records::{Records, RecordsTarget, has_ended};
use crate::{terminal, values};

/// A longer line reaches the terminal in pieces.
const PIECE_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// A job's id, or the id of one of its artifacts, such as JOB.provenance
    id: String,
    /// Print the job's patch, in place of its log
    #[arg(long, conflicts_with = "stream")]
    patch: bool,
    /// Print only this stream [default: stdout, then stderr]
    #[arg(long, value_parser = values::choice::<Stream>(&["stdout", "stderr"]))]
    stream: Option<Stream>,
    #[command(flatten)]
    target: RecordsTarget,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    let outcome = args.target.with(async |records| match args.artifact(records).await? {
        Some(artifact) => print(records, &artifact, args.stream).await,
        None => Ok(()),
    });
    // An error in JSON would pass for the log or the patch.
    Ok(outcome.await.unwrap_or_else(Failure::report_plain))
}

impl Args {
    /// `None` for a job that printed nothing.
    async fn artifact(&self, records: &Records) -> Result<Option<String>, Failure> {
        match records.job(&self.id).await {
            Ok(job) if self.patch => {
                job.patch_artifact_id.map(Some).ok_or(Failure::NoPatch(job.id))
            }
            Ok(job) if job.artifact_id.is_none() && !has_ended(&job) => {
                Err(Failure::NoLogYet(job.id))
            }
            Ok(job) => Ok(job.artifact_id),
            Err(ClientError::Api(error)) if error.code == ErrorCode::NotFound => {
                Ok(Some(self.id.clone()))
            }
            Err(error) => Err(error.into()),
        }
    }
}

async fn print(records: &Records, artifact: &str, stream: Option<Stream>) -> Result<(), Failure> {
    if io::stdout().is_terminal() {
        return print_harmless(records, artifact, stream).await;
    }
    match records.artifact(artifact, stream, &mut tokio::io::stdout()).await {
        Err(ClientError::Write(cause)) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => Ok(outcome?),
    }
}

async fn print_harmless(
    records: &Records,
    id: &str,
    stream: Option<Stream>,
) -> Result<(), Failure> {
    let (mut writer, reader) = tokio::io::duplex(PIECE_BYTES);
    let download = async move { Ok(records.artifact(id, stream, &mut writer).await?) };
    let show = async {
        let mut reader = BufReader::new(reader);
        loop {
            let mut line = Vec::new();
            let read = (&mut reader).take(PIECE_BYTES as u64).read_until(b'\n', &mut line).await;
            if read.map_err(Failure::system("read the artifact"))? == 0 {
                return Ok(());
            }
            terminal::print(&terminal::escape_keeping_layout(&String::from_utf8_lossy(&line)))?;
        }
    };
    tokio::try_join!(download, show).map(|((), ())| ())
}
