//! `sandstep logs`.

use std::process::ExitCode;

use sandstep_protocol::{Client, ClientError, ErrorCode, Event, EventQuery, JobState, Stream};
use tokio::sync::Notify;

use crate::failure::Failure;
use crate::records::{Records, RecordsTarget, has_ended};
use crate::{download, terminal, values};

#[derive(clap::Args)]
pub struct Args {
    /// A job's id or its first digits, or the id of one of its artifacts, such as JOB.provenance
    id: String,
    /// Print the output as it comes, until the job ends. Exit with 1 unless the job passes
    #[arg(long, short, conflicts_with_all = ["patch", "state_dir"])]
    follow: bool,
    /// Leave out this many bytes from the start of the stream
    #[arg(long, value_name = "BYTES", requires_all = ["follow", "stream"])]
    offset: Option<u64>,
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
    let outcome = args.target.with(async |records| {
        let id = records.whole_id(&args.id).await?;
        if let (true, Records::Runner(client)) = (args.follow, records) {
            return args.follow(client, &id).await;
        }
        match args.artifact(records, id).await? {
            Some(artifact) => {
                download::to_stdout(async |mut to| {
                    records.artifact(&artifact, args.stream, &mut to).await
                })
                .await
            }
            None => Ok(()),
        }
    });
    // An error in JSON would pass for the log or the patch.
    Ok(outcome.await.unwrap_or_else(Failure::report_plain))
}

impl Args {
    async fn follow(&self, client: &Client, id: &str) -> Result<(), Failure> {
        // A stream that is not wanted starts past its end, so that the runner does not send it.
        let start = |stream| match self.stream {
            Some(wanted) if wanted != stream => Some(u64::MAX),
            _ => self.offset,
        };
        let from = EventQuery {
            stdout_offset: start(Stream::Stdout),
            stderr_offset: start(Stream::Stderr),
        };
        let reader_left = Notify::new();
        let mut on_event = |event| match event {
            Event::Stdout { data } | Event::Stderr { data } if !terminal::pass_on(&data) => {
                reader_left.notify_one();
            }
            Event::Dropped { bytes } => {
                terminal::note(format_args!("{bytes} bytes of output are no longer in the log"));
            }
            _ => {}
        };
        tokio::select! {
            followed = client.follow(id, &from, &mut on_event) => followed?,
            () = reader_left.notified() => return Ok(()),
        };
        let job = client.job(id).await?;
        if job.state == JobState::Passed { Ok(()) } else { Err(Failure::DidNotPass(job.id)) }
    }

    /// `None` for a job that printed nothing.
    async fn artifact(&self, records: &Records, id: String) -> Result<Option<String>, Failure> {
        match records.job(&id).await {
            Ok(job) if self.patch => {
                job.patch_artifact_id.map(Some).ok_or(Failure::NoPatch(job.id))
            }
            Ok(job) if job.artifact_id.is_none() && !has_ended(&job) => {
                Err(Failure::NoLogYet(job.id))
            }
            Ok(job) => Ok(job.artifact_id),
            Err(ClientError::Api(error)) if error.code == ErrorCode::NotFound => Ok(Some(id)),
            Err(error) => Err(error.into()),
        }
    }
}
