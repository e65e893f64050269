//! Carries one of a step's output pipes to its log, its followers and its result.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use sandstep_protocol::{ApiError, Stream};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use super::Task;
use super::excerpt::Excerpt;
use super::result::Collector;
use crate::secrets::Masking;
use crate::store::{LogWriter, StoreError};

const READ_BYTES: usize = 64 << 10;
/// The most that a pipe can hold.
const PIPE_BYTES: usize = 1 << 20;
/// How long the last output of a step that is over waits for a slow caller.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(10);

/// Keeps a slow caller from holding a step that has `ended`. It never returns.
pub async fn give_up_on_a_slow_caller(task: Task<'_>, ended: &CancellationToken) -> Infallible {
    ended.cancelled().await;
    tokio::time::sleep(LAST_OUTPUT_TIMEOUT).await;
    task.job.feed().stop_waiting_for_submitter();
    pending().await
}

pub struct Pump<'a> {
    task: Task<'a>,
    stream: Stream,
    collector: Option<&'a mut Collector>,
    /// Set to have the step stopped.
    alarm: &'a SetOnce<ApiError>,
    masking: Masking<'a>,
    excerpt: Excerpt,
}

impl<'a> Pump<'a> {
    pub fn new(
        task: Task<'a>,
        stream: Stream,
        mut collector: Option<&'a mut Collector>,
        alarm: &'a SetOnce<ApiError>,
    ) -> Self {
        let path = task.runner.artifacts.log_path(task.job.id, stream);
        let log = LogWriter::new(
            path,
            task.runner.artifacts.drafts_directory(),
            task.step.policy().limits().log_bytes,
        );
        task.job.feed().open_log(stream, log);
        if let Some(collector) = &mut collector {
            collector.keep_out_of_memory(task);
        }
        Self {
            task,
            stream,
            collector,
            alarm,
            masking: task.step.secrets().mask().stream(),
            excerpt: Excerpt::default(),
        }
    }

    pub async fn run(mut self, pipe: pipe::Receiver, over: &CancellationToken) -> Excerpt {
        let feed = self.task.job.feed();
        self.drain(pipe, over).await;
        if let Err(error) = feed.close_log(self.stream).await {
            let _ = self.alarm.set(StoreError::from(error).into());
        }
        if let Some(collector) = self.collector {
            // A step that closes its output early must not hold the turn while it runs on.
            over.cancelled().await;
            if let Err(error) = collector.load(self.task).await {
                let _ = self.alarm.set(error);
            }
        }
        self.excerpt
    }

    /// Reads until the pipe closes, or until it is empty after the step is `over`.
    async fn drain(&mut self, mut pipe: pipe::Receiver, over: &CancellationToken) {
        let mut buffer = Vec::with_capacity(READ_BYTES);
        while let Some(Ok(1..)) = over.run_until_cancelled(pipe.read_buf(&mut buffer)).await {
            self.take(&buffer, false).await;
            buffer.clear();
        }
        // Straight from the kernel: tokio may not have heard yet that there is more.
        let mut piece = [0; 4096];
        while buffer.len() < PIPE_BYTES
            && let Ok(count @ 1..) = nix::unistd::read(&pipe, &mut piece)
        {
            buffer.extend(&piece[..count]);
        }
        self.take(&buffer, true).await;
    }

    async fn take(&mut self, bytes: &[u8], last: bool) {
        if let Some(collector) = &mut self.collector
            && let Err(error) = collector.add(bytes).await
        {
            self.collector = None;
            let _ = self.alarm.set(error);
        }
        // The result is masked once it is parsed, so that it stays JSON.
        let bytes = &*if last { self.masking.finish(bytes) } else { self.masking.push(bytes) };
        self.excerpt.add(bytes);
        if let Err(error) = self.task.job.feed().write(self.stream, bytes).await {
            let _ = self.alarm.set(StoreError::from(error).into());
        }
    }
}
