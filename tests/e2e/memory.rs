//! No step and no caller decides how much memory the runner takes, or how long others wait.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sandstep_testkit::{Call, Events, HOLD};
use serde_json::{Value, json};

use crate::database::add_copies_of_job;
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{CONTAINER_STEP, Step};

/// Prints 15 MB of events, and then a small result.
const EVENTS: &str = r#"yes "\"$(printf %15000s '')\"" | head -n 1000; echo 7"#;

#[track_caller]
pub fn assert_peak_under_100_mb(site: &Site) {
    let peak = site.runner.peak_memory();
    eprintln!("the runner's peak: {} MB", peak / 1_000_000);
    assert!(peak < 100_000_000, "the runner took {peak} bytes");
}

pub fn allow_many_connections() {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).expect("read the limit");
    setrlimit(Resource::RLIMIT_NOFILE, most, most).expect("raise the limit");
}

/// Makes `count` calls, and reads no more than the first bytes of each answer.
fn stalled_calls(count: usize, call: impl Fn() -> Call) -> Vec<Call> {
    let calls: Vec<Call> = (0..count).map(|_| call()).collect();
    calls.into_iter().map(Call::wait_for_first_bytes).collect()
}

fn streamed(site: &Site, key: &str, step: &Step) -> Call {
    let headers = [("Idempotency-Key", key), ("Accept", "application/x-ndjson")];
    site.runner.request("POST", step.route, &headers, step.body.to_string().as_bytes())
}

#[test]
fn slow_readers_of_a_large_record_do_not_fill_the_runner() {
    let site = Site::start();
    let step = Step::container(EVENTS).ndjson();
    let output = site.submit_with_key("key", &step).answer().ok();
    let job = format!("/v1/jobs/{}", text(&output["jobId"]));
    let log = format!("/v1/artifacts/{}", text(&output["artifactId"]));

    let mut lookups = stalled_calls(50, || site.runner.request("GET", &job, &[], b""));
    let mut repeats = stalled_calls(20, || site.submit_with_key("key", &step));
    let _cancels = stalled_calls(20, || site.runner.request("DELETE", &job, &[], b""));
    let _streams = stalled_calls(20, || streamed(&site, "key", &step));
    let _logs = stalled_calls(50, || site.runner.request("GET", &log, &[], b""));
    assert_peak_under_100_mb(&site);
    assert!(lookups.remove(0).answer().ok()["result"] == output);
    assert!(repeats.remove(0).answer().ok() == output);
}

#[test]
fn many_callers_who_wait_for_one_large_result_do_not_fill_the_runner() {
    let site = Site::start();
    let step = Step::container(&format!("{HOLD}; {EVENTS}")).ndjson();
    let calls: Vec<Call> = (0..30).map(|_| site.submit_with_key("key", &step)).collect();
    site.runner.held().release();
    let mut calls: Vec<Call> = calls.into_iter().map(Call::wait_for_first_bytes).collect();
    assert_peak_under_100_mb(&site);
    assert_eq!(calls.remove(0).answer().ok()["result"], 7);
}

#[test]
fn many_steps_with_large_results_do_not_fill_the_runner() {
    let site = Setup::new().limits("running_jobs = 4").start();
    let step = Step::container(&format!("{EVENTS}; {HOLD}")).ndjson();
    let calls: Vec<Call> = (0..4).map(|_| site.submit(&step)).collect();
    site.runner.all_held(calls.len()).iter().for_each(|step| step.release());
    let mut calls: Vec<Call> = calls.into_iter().map(Call::wait_for_first_bytes).collect();
    assert_peak_under_100_mb(&site);
    assert_eq!(calls.remove(0).answer().ok()["events"].as_array().unwrap().len(), 1001);
}

#[test]
fn slow_readers_of_a_long_list_do_not_fill_the_runner() {
    let mut site = Site::start();
    site.result(&Step::container(&format!(": {}", "\u{1}".repeat(5000))));
    add_copies_of_job(&mut site, 600);
    let mut lists =
        stalled_calls(10, || site.runner.request("GET", "/v1/jobs?limit=600", &[], b""));
    assert_peak_under_100_mb(&site);

    let list = lists.remove(0).answer().ok();
    let ids: Vec<&str> = list["jobs"].as_array().unwrap().iter().map(|j| text(&j["id"])).collect();
    assert_eq!(ids.len(), 600);
    assert!(ids.is_sorted_by(|newer, older| newer > older));
}

#[test]
fn filtered_list_does_not_read_the_records_that_it_leaves_out() {
    let mut site = Site::start();
    site.result(&Step::container(&format!(": {}", "x".repeat(500))));
    add_copies_of_job(&mut site, 20_000);
    let failed = site.run(&Step::container("exit 1")).json()["error"]["jobId"].take();
    let bytes_read = || {
        let counters = std::fs::read_to_string(format!("/proc/{}/io", site.runner.pid())).unwrap();
        let count = counters.lines().find_map(|line| line.strip_prefix("rchar: "));
        count.unwrap().parse::<u64>().unwrap()
    };
    for (query, expected) in [
        ("state=failed", json!([failed])),
        ("state=failed&connection=site", json!([failed])),
        ("state=cancelled", json!([])),
        ("connection=gone", json!([])),
    ] {
        let before = bytes_read();
        let list = site.runner.get(&format!("/v1/jobs?{query}")).ok();
        let ids: Value = list["jobs"].as_array().unwrap().iter().map(|j| j["id"].clone()).collect();
        assert_eq!(ids, expected, "{query}");
        let read = bytes_read() - before;
        assert!(read < 1 << 20, "{query} read {read} bytes");
    }
}

#[test]
fn large_requests_that_wait_or_trickle_do_not_fill_the_runner() {
    let site = Setup::new().limits("running_jobs = 1").start();
    let first = site.submit(&Step::container(HOLD));
    let held = site.runner.held();
    let step = Step::container("wc -c <$CONTAINER_STEP_INPUT_FILE; test $GIVEN = yes")
        .with("inputs", json!({"text": "x".repeat(5_000_000)}))
        .with("inputFile", true)
        .with("env", json!({"GIVEN": "yes"}));
    let body = step.body.to_string();
    let headers = [("Accept", "application/x-ndjson")];
    let mut waiting =
        stalled_calls(16, || site.runner.request("POST", step.route, &headers, body.as_bytes()));

    let head =
        format!("POST {CONTAINER_STEP} HTTP/1.1\r\nHost: x\r\nContent-Length: 8000000\r\n\r\n");
    let trickle = || {
        let mut stream = UnixStream::connect(site.runner.socket()).unwrap();
        stream.write_all(head.as_bytes()).unwrap();
        stream.write_all(body.as_bytes()).unwrap();
        stream
    };
    let _unfinished: Vec<UnixStream> = (0..20).map(|_| trickle()).collect();
    assert_peak_under_100_mb(&site);

    waiting.truncate(1);
    held.release();
    first.answer().ok();
    assert_eq!(waiting.remove(0).events().last().unwrap()["result"]["result"], 5_000_011);
}

#[test]
fn request_of_a_million_small_values_does_not_fill_the_runner() {
    let site = Site::start();
    let start = r#"{"connection":"site","image":"alpine","#;
    let variables: String = (0..700_000).map(|n| format!("\"{n:x}\":\"\",")).collect();
    for fields in [
        format!("\"env\":{{{variables}\"last\":\"\"}}"),
        format!("\"secrets\":[{}\"a\"]", "\"a\",".repeat(2_000_000)),
        format!("\"cpus\":\"{}\"", "\u{7f}".repeat(8_000_000)),
    ] {
        let answer = site.runner.post_raw(CONTAINER_STEP, format!("{start}{fields}}}").as_bytes());
        assert_mentions(&answer.error("INVALID_REQUEST"), fields.split('"').nth(1).unwrap());
    }
    assert_peak_under_100_mb(&site);
    let escaped: Value = (0..4).map(|n| (format!("V{n}"), "\u{1}".repeat(120_000))).collect();
    assert_eq!(site.result(&Step::container("echo ${#V3}").with("env", escaped)), 120_000);
}

#[test]
fn crowd_of_unfinished_heads_does_not_fill_the_runner() {
    allow_many_connections();
    let site = Site::start();
    let head = format!("GET /v1/health HTTP/1.1\r\nHost: x\r\nPadding: {}", "x".repeat(60_000));
    let connect = || {
        let mut stream = UnixStream::connect(site.runner.socket()).unwrap();
        // The runner may refuse the head before it has all of it.
        let _ = stream.write_all(head.as_bytes());
        stream
    };
    let crowd: Vec<UnixStream> = (0..1800).map(|_| connect()).collect();
    for mut stream in &crowd {
        let _ = stream.read(&mut [0]);
    }
    assert_eq!(site.result(&Step::container("echo 1")), 1);
    assert_peak_under_100_mb(&site);
}

#[test]
fn thousand_callers_who_read_nothing_do_not_fill_the_runner() {
    allow_many_connections();
    let site = Site::start();
    let output = site.run(&Step::container("printf '\"%400000s\"' ''")).ok();
    let job = format!("/v1/jobs/{}", text(&output["jobId"]));
    let _crowd = stalled_calls(1000, || site.runner.request("GET", &job, &[], b""));
    assert!(site.job(&output["jobId"])["result"] == output);
    assert_peak_under_100_mb(&site);
}

#[test]
fn waiting_jobs_with_a_long_secret_do_not_fill_the_runner_and_still_mask_it() {
    let mut rng = fastrand::Rng::with_seed(8);
    let secret: String = (0..12_000).map(|_| rng.alphanumeric()).collect();
    let setup =
        Setup::new().limits("running_jobs = 1").team("secrets = { KEY = { file = 'key' } }");
    let site = setup.start_with(|launch| launch.file("key", secret));
    let first = site.submit(&Step::container(HOLD));
    let held = site.runner.held();
    let step = Step::container(r#"echo "[${#KEY}, \"$KEY\"]""#).with("secrets", json!(["KEY"]));
    let mut waiting: Vec<Events> = (0..70).map(|_| site.stream(&step)).collect();
    assert_peak_under_100_mb(&site);

    waiting.truncate(1);
    held.release();
    first.answer().ok();
    assert_eq!(waiting.remove(0).last().unwrap()["result"]["result"], json!([12_000, "***"]));
}

#[test]
fn largest_result_with_a_secret_to_mask_does_not_fill_the_runner() {
    let setup = Setup::new().team("secrets = { TOKEN = { file = \"token\" } }");
    let site = setup.start_with(|launch| launch.file("token", "open sesame"));
    let command = r#"printf '{"type": "result", "result": "%s' "$TOKEN"
        head -c 8000000 /dev/zero | tr '\0' x; echo '"}'"#;
    let output =
        site.run(&Step::container(command).ndjson().with("secrets", json!(["TOKEN"]))).ok();
    assert_peak_under_100_mb(&site);
    assert!(text(&output["result"]).starts_with("***xxx"));
}
