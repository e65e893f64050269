//! Carries one of a step's output pipes to its log, its followers and its result.

use encoding_rs::{Decoder, UTF_8};
use sandstep_protocol::{ApiError, Event, Stream};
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
/// The most that a step can make a pipe hold.
const PIPE_BYTES: usize = 1 << 20;

pub struct Pump<'a> {
    task: Task<'a>,
    stream: Stream,
    collector: Option<&'a mut Collector>,
    /// Set to have the step stopped.
    alarm: &'a SetOnce<ApiError>,
    masking: Masking<'a>,
    log: LogWriter,
    excerpt: Excerpt,
    decoder: Decoder,
}

impl<'a> Pump<'a> {
    pub fn new(
        task: Task<'a>,
        stream: Stream,
        collector: Option<&'a mut Collector>,
        alarm: &'a SetOnce<ApiError>,
    ) -> Self {
        let path = task.runner.artifacts.log(task.job.id, stream);
        let log = LogWriter::new(
            path,
            task.runner.artifacts.drafts(),
            task.step.policy.limits().log_bytes,
        );
        let decoder = UTF_8.new_decoder_without_bom_handling();
        Self {
            task,
            stream,
            collector,
            alarm,
            masking: task.step.secrets.mask.stream(),
            log,
            excerpt: Excerpt::default(),
            decoder,
        }
    }

    /// Reads until the pipe closes, or until it is empty after the step is `over`. A step can park
    /// the write end in a socket's queue, where it outlives every process.
    pub async fn run(mut self, mut pipe: pipe::Receiver, over: &CancellationToken) -> Excerpt {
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

        if let Err(error) = self.log.close().await {
            let _ = self.alarm.set(StoreError::from(error).into());
        }
        self.excerpt
    }

    async fn take(&mut self, bytes: &[u8], last: bool) {
        if let Some(Err(error)) = self.collector.as_mut().map(|collector| collector.add(bytes)) {
            self.collector = None;
            let _ = self.alarm.set(error);
        }
        // The result is masked once it is parsed, so that it stays JSON.
        let bytes = &*self.masking.pass(bytes, last);
        self.excerpt.add(bytes);
        if let Err(error) = self.log.write(bytes) {
            let _ = self.alarm.set(StoreError::from(error).into());
        }
        if self.task.job.is_followed() {
            self.publish(bytes, last).await;
        }
    }

    async fn publish(&mut self, bytes: &[u8], last: bool) {
        let room = self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default();
        let mut data = String::with_capacity(room);
        let _ = self.decoder.decode_to_string(bytes, &mut data, last);
        let event = match self.stream {
            _ if data.is_empty() => return,
            Stream::Stdout => Event::Stdout { data },
            Stream::Stderr => Event::Stderr { data },
        };
        self.task.job.publish(&event, bytes.len() as u64).await;
    }
}
