//! Reads a step's stdout or stderr, and passes it to the job's log, its followers and its result.
//!
//! The bytes are hostile, and may hold secrets. Everything but the result gets them masked. The
//! result is masked later, after it has been parsed, so that it stays valid JSON.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::join;
use sandstep_protocol::Stream;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::SetOnce;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::context::StepContext;
use super::excerpt::Excerpt;
use super::execution::Interruption;
use super::result::ResultCollector;
use crate::jobs::Feed;
use crate::secrets::Masking;
use crate::store::LogWriter;

const READ_BUFFER_BYTES: usize = 64 << 10;
/// The largest capacity that a pipe can have.
const MAX_PIPE_BYTES: usize = 1 << 20;
/// After a step's processes have ended, its last output waits this long for a slow caller.
const SLOW_CALLER_TIMEOUT: Duration = Duration::from_secs(10);

/// How the two output readers and the code that stops the step tell each other where they are.
#[derive(Default)]
pub struct OutputSignals {
    /// Set by a reader that cannot go on. The step is then stopped.
    pub read_failure: SetOnce<Interruption>,
    /// Fired when the step's processes have been killed. Some output may still be on its way.
    pub processes_ended: CancellationToken,
    /// Fired when no more output will arrive in the pipes.
    pub all_output_copied: CancellationToken,
}

pub struct OutputReader<'a> {
    stream: Stream,
    feed: &'a Feed,
    /// Takes the stream too, if it is the step's result.
    collector: Option<&'a mut ResultCollector>,
    signals: &'a OutputSignals,
    masking: Masking<'a>,
    excerpt: Excerpt,
}

/// Reads both pipes to their ends, and returns an excerpt of each.
///
/// Writing to the log waits for a caller who follows the output. That wait is limited once the
/// step's processes have ended, so that a slow caller cannot hold up a finished step.
pub async fn read_both(
    stdout_reader: OutputReader<'_>,
    stdout: pipe::Receiver,
    stderr_reader: OutputReader<'_>,
    stderr: pipe::Receiver,
) -> (Excerpt, Excerpt) {
    let OutputReader { feed, signals, .. } = stdout_reader;
    let mut reading = pin!(join(stdout_reader.read(stdout), stderr_reader.read(stderr)));
    let caller_is_too_slow = async {
        signals.processes_ended.cancelled().await;
        sleep(SLOW_CALLER_TIMEOUT).await;
    };
    tokio::select! {
        excerpts = &mut reading => return excerpts,
        () = caller_is_too_slow => feed.stop_waiting_for_submitter(),
    }
    reading.await
}

impl<'a> OutputReader<'a> {
    /// Opens the job's log for `stream`.
    pub fn new(
        context: StepContext<'a>,
        stream: Stream,
        collector: Option<&'a mut ResultCollector>,
        signals: &'a OutputSignals,
    ) -> Self {
        let artifacts = &context.runner.artifacts;
        let path = artifacts.log_path(context.job.id, stream);
        let log = LogWriter::new(path, artifacts.drafts_directory(), context.limits().log_bytes);
        let feed = context.job.feed();
        feed.open_log(stream, log);

        let masking = context.mask().stream();
        Self { stream, feed, collector, signals, masking, excerpt: Excerpt::default() }
    }

    /// Reads `pipe` to its end and closes the log. Returns an excerpt of what was read.
    async fn read(mut self, mut pipe: pipe::Receiver) -> Excerpt {
        let all_output_copied = &self.signals.all_output_copied;
        let mut buffer = Vec::with_capacity(READ_BUFFER_BYTES);
        loop {
            let read = all_output_copied.run_until_cancelled(pipe.read_buf(&mut buffer)).await;
            let has_read_bytes = matches!(read, Some(Ok(1..)));
            if !has_read_bytes {
                break;
            }
            self.add_to_result(&buffer).await;
            let masked = self.masking.push(&buffer);
            self.add_to_log(&masked).await;
            buffer.clear();
        }

        let remainder = read_without_waiting(&pipe);
        self.add_to_result(&remainder).await;
        let masked = self.masking.finish(&remainder);
        self.add_to_log(&masked).await;

        if let Err(error) = self.feed.close_log(self.stream).await {
            self.fail(Interruption::Log(error.into()));
        }
        self.excerpt
    }

    async fn add_to_result(&mut self, bytes: &[u8]) {
        let Some(collector) = &mut self.collector else { return };
        if let Err(error) = collector.add(bytes).await {
            self.collector = None;
            self.fail(Interruption::Result(error));
        }
    }

    async fn add_to_log(&mut self, masked: &[u8]) {
        self.excerpt.add(masked);
        if let Err(error) = self.feed.write(self.stream, masked).await {
            self.fail(Interruption::Log(error.into()));
        }
    }

    /// Has the step stopped. If both readers fail, the first failure counts.
    fn fail(&self, failure: Interruption) {
        let _ = self.signals.read_failure.set(failure);
    }
}

/// Reads what is in the pipe now. It asks the kernel directly, because tokio may not have noticed
/// the last bytes yet. The pipe is non-blocking.
pub fn read_without_waiting(pipe: &pipe::Receiver) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut piece = [0; 4096];
    while bytes.len() < MAX_PIPE_BYTES {
        match nix::unistd::read(pipe, &mut piece) {
            Ok(0) | Err(_) => break,
            Ok(count) => bytes.extend(&piece[..count]),
        }
    }
    bytes
}
