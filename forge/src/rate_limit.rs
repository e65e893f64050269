//! Reads from an answer whether a rate limit was hit, and how long the forge wants us to wait.

use http::{HeaderMap, Response};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

/// GitHub asks for at least this long when a secondary rate limit names no time.
pub(crate) const UNSTATED_WAIT_SECONDS: u64 = 60;
/// A longer wait is reported as this one.
const MAX_STATED_SECONDS: i64 = 24 * 3600;
/// GitHub's and GitLab's spellings.
const HEADER_PREFIXES: [&str; 2] = ["x-ratelimit", "ratelimit"];

/// Whether the request was turned away unread, so that any request can be sent again.
pub(crate) fn is_limited(answer: &Response<Vec<u8>>) -> bool {
    match answer.status().as_u16() {
        429 => true,
        403 => {
            let headers = answer.headers();
            headers.contains_key("retry-after")
                || HEADER_PREFIXES.iter().any(|prefix| is_used_up(headers, prefix))
                || String::from_utf8_lossy(answer.body()).contains("rate limit")
        }
        _ => false,
    }
}

/// The longest wait that the headers ask for, in seconds. It is at least 1.
pub(crate) fn stated_wait(headers: &HeaderMap) -> Option<u64> {
    // The forge's own clock is the one that its deadlines refer to.
    let now = date(headers, "date").unwrap_or_else(|| Timestamp::now().as_second());
    let retry_at = date(headers, "retry-after").map(|time| time.saturating_sub(now));
    let resets = HEADER_PREFIXES
        .iter()
        .filter(|prefix| is_used_up(headers, prefix))
        .filter_map(|prefix| number(headers, &format!("{prefix}-reset")))
        // The forges give a time since 1970. Some gateways in front of them give a delay.
        .map(|reset| if reset > MAX_STATED_SECONDS { reset.saturating_sub(now) } else { reset });
    let longest = resets.chain(retry_at).chain(number(headers, "retry-after")).max()?;
    Some(longest.clamp(1, MAX_STATED_SECONDS).unsigned_abs())
}

fn is_used_up(headers: &HeaderMap, prefix: &str) -> bool {
    number(headers, &format!("{prefix}-remaining")) == Some(0)
}

/// The value of a header that holds a whole number.
pub(crate) fn number(headers: &HeaderMap, name: &str) -> Option<i64> {
    headers.get(name)?.to_str().ok()?.trim().parse().ok()
}

fn date(headers: &HeaderMap, name: &str) -> Option<i64> {
    let time = DateTimeParser::new().parse_timestamp(headers.get(name)?.as_bytes()).ok()?;
    Some(time.as_second())
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: &str = "Sat, 01 Jan 2000 12:00:00 GMT";

    fn wait(headers: &[(&'static str, &str)]) -> Option<u64> {
        let mut map = HeaderMap::new();
        for (name, value) in headers {
            map.insert(*name, value.parse().unwrap());
        }
        stated_wait(&map)
    }

    #[test]
    fn a_deadline_is_measured_by_the_forges_clock() {
        let reset = ("x-ratelimit-reset", "946728030");
        assert_eq!(wait(&[("date", NOON), reset, ("x-ratelimit-remaining", "0")]), Some(30));
        assert_eq!(wait(&[("date", NOON), reset, ("x-ratelimit-remaining", "9")]), None);
        let later = "Sat, 01 Jan 2000 12:00:07 GMT";
        assert_eq!(wait(&[("date", NOON), ("retry-after", later)]), Some(7));
    }

    #[test]
    fn any_headers_give_a_bounded_wait() {
        let names = ["date", "retry-after", "ratelimit-reset", "ratelimit-remaining"];
        let values = ["0", "-1", "9223372036854775807", "-9223372036854775808", "1e9", "", NOON];
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let headers = names.map(|name| (name, values[random.usize(..values.len())]));
            assert!(wait(&headers).is_none_or(|seconds| (1..=86_400).contains(&seconds)));
        }
    }
}
