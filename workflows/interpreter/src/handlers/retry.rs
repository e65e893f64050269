//! The pause before a request to a model, an MCP server or an HTTP service is sent again.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use tokio::time::sleep;

use super::{HandlerError, Work};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// The longest `Retry-After` that is waited for.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// How often one request may still be repeated.
pub(super) struct Retries {
    left: u32,
    backoff: Duration,
}

impl Retries {
    pub fn new(count: u32) -> Self {
        Self { left: count, backoff: FIRST_PAUSE }
    }
}

impl Work<'_> {
    /// Returns when it is time to repeat a request that failed for this `cause`, and fails if it is not
    /// to be repeated. `asked` is the server's `Retry-After`.
    pub(super) async fn wait_to_retry(
        &self,
        retries: &mut Retries,
        asked: Option<Duration>,
        cause: &str,
    ) -> Result<(), HandlerError> {
        let pause = match asked {
            Some(wait) if wait > MAX_RETRY_AFTER => {
                let asked = wait.as_secs();
                let most = MAX_RETRY_AFTER.as_secs();
                return Err(HandlerError::permanent(format!(
                    "{cause}; it asks for a wait of {asked} s, and the limit is {most} s"
                )));
            }
            // `onFail` makes its next attempt with no pause of its own.
            Some(wait) if retries.left > 0 || self.facts.has_retry => wait,
            None if retries.left > 0 => retries.backoff,
            _ => return Err(HandlerError::retryable(cause)),
        };
        self.observer.retry(&self.task.visit, cause, pause);
        self.until_stopped(sleep(pause)).await?;
        retries.left = retries.left.checked_sub(1).ok_or_else(|| HandlerError::retryable(cause))?;
        retries.backoff = (retries.backoff * 2).min(MAX_PAUSE);
        Ok(())
    }
}

/// Reads a `Retry-After` header, which holds seconds or a date.
pub(super) fn retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    match value.trim().parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => {
            Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        }
        Ok(_) => None,
        Err(_) => {
            // HTTP has two older forms of a date, which mail does not.
            let in_older_form = || httpdate::parse_http_date(value).ok()?.try_into().ok();
            let date = DateTimeParser::new().parse_timestamp(value).ok().or_else(in_older_form)?;
            Some(date.duration_since(now).try_into().unwrap_or_default())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        for (value, millis) in [
            ("7", Some(7000)),
            (" 0.25 ", Some(250)),
            ("Thu, 01 Jan 2026 00:01:00 GMT", Some(60_000)),
            ("Thursday, 01-Jan-26 00:01:00 GMT", Some(60_000)),
            ("Thu Jan  1 00:01:00 2026", Some(60_000)),
            ("Wed, 31 Dec 2025 00:00:00 GMT", Some(0)),
            ("1e400", Some(Duration::MAX.as_millis())),
            ("-1", None),
            ("NaN", None),
            ("soon", None),
        ] {
            assert_eq!(retry_after(value, now).map(|wait| wait.as_millis()), millis, "{value}");
        }
    }
}
