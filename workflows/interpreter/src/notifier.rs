//! Gives a [`Notice`] to the operator's command or URL, once. The hosts do the retrying.
//!
//! A spec and a step wrote the notice's text, so it travels only as JSON, on stdin or in a body. The
//! command line and any part of the URL may be a secret, so no error quotes them.

use std::io;
use std::net::IpAddr;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Url};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::Notice;
use crate::catalog::client_builder;
use crate::handlers::causes;

/// Where notices go.
pub struct Notifier {
    target: Target,
    timeout: Duration,
}

enum Target {
    Command(String),
    Url(Url, Client),
}

/// Why a notice was not delivered.
#[derive(Debug, thiserror::Error)]
pub enum NotifyError {
    /// The URL cannot be used at all.
    #[error("the URL to notify must be a whole http:// or https:// URL")]
    BadUrl,
    /// The shell did not start.
    #[error("the command cannot be run: {0}")]
    Run(#[from] io::Error),
    /// The command failed.
    #[error("the command ended with {0}")]
    Exit(ExitStatus),
    /// The request got no answer.
    #[error("the URL cannot be reached: {0}")]
    Unreachable(String),
    /// The answer was not a success.
    #[error("the URL answered with status {0}")]
    Status(u16),
    /// The time ran out.
    #[error("the notifier took longer than its limit of {0:?}")]
    TimedOut(Duration),
}

impl Notifier {
    /// The longest that a try may be given.
    pub const MAX_TIMEOUT: Duration = Duration::from_secs(60);

    /// Runs this line with `sh -c`.
    pub fn command(line: String, timeout: Duration) -> Self {
        Self { target: Target::Command(line), timeout }
    }

    /// Posts to this URL.
    pub fn url(text: &str, timeout: Duration) -> Result<Self, NotifyError> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or(NotifyError::BadUrl)?;
        let host = bare_host(&url);
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let builder = if is_local { client_builder().no_proxy() } else { client_builder() };
        let client = builder.build().map_err(|error| unreachable(error, &url))?;
        Ok(Self { target: Target::Url(url, client), timeout })
    }

    /// Makes one try. Dropping the future kills the command, with all that it started.
    pub async fn send(&self, notice: &Notice) -> Result<(), NotifyError> {
        let mut line = serde_json::to_vec(notice).map_err(io::Error::from)?;
        line.push(b'\n');
        let sending = async {
            match &self.target {
                Target::Command(command) => run(command, &line).await,
                Target::Url(url, client) => post(client, url, line).await,
            }
        };
        let in_time = tokio::time::timeout(self.timeout, sending).await;
        in_time.map_err(|_| NotifyError::TimedOut(self.timeout))?
    }
}

/// A child in a process group of its own. Dropping it before the child has ended kills the group.
struct ProcessGroup(Child);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id() {
            _ = killpg(Pid::from_raw(leader.cast_signed()), Signal::SIGKILL);
        }
    }
}

async fn run(command: &str, input: &[u8]) -> Result<(), NotifyError> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", command]).stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0);
    let mut group = ProcessGroup(shell.spawn()?);
    if let Some(mut stdin) = group.0.stdin.take() {
        // A command need not read its input.
        _ = stdin.write_all(input).await;
    }
    let status = group.0.wait().await?;
    if status.success() { Ok(()) } else { Err(NotifyError::Exit(status)) }
}

/// The answer's body is never read, since it could be endless, or quote the URL.
async fn post(client: &Client, url: &Url, body: Vec<u8>) -> Result<(), NotifyError> {
    let request = client.post(url.clone()).header(CONTENT_TYPE, "application/json").body(body);
    let status = request.send().await.map_err(|error| unreachable(error, url))?.status();
    if status.is_success() { Ok(()) } else { Err(NotifyError::Status(status.as_u16())) }
}

fn unreachable(error: reqwest::Error, url: &Url) -> NotifyError {
    NotifyError::Unreachable(causes(&error.without_url()).replace(bare_host(url), "***"))
}

fn bare_host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}
