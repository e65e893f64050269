//! The `traceparent` header, and the spans that a collector gets.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver};

use sandstep_testkit::git::Authority;
use sandstep_testkit::net::Server;
use sandstep_testkit::{Signal, WAIT_TIMEOUT, wait_for};
use serde_json::Value;

use crate::monitoring::is_valid;
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::Step;

const TRACE: &str = "0123456789abcdef0123456789abcdef";
const PARENT: &str = "fedcba9876543210";

/// A stand-in for a collector, which passes on the head and the body of each request.
struct Collector {
    url: String,
    requests: Receiver<(String, String)>,
}

impl Collector {
    /// It answers with these statuses in turn, and then with 200.
    fn start(statuses: &'static [u16], authority: Option<&Authority>) -> Self {
        let (sender, requests) = mpsc::sync_channel(16);
        let statuses = Mutex::new(statuses.iter());
        let tls = authority.map(|authority| authority.acceptor("IP:127.0.0.1"));
        let server = Server::start("127.0.0.1:0", move |stream| {
            let status = statuses.lock().expect("lock").next().copied().unwrap_or(200);
            let request = match &tls {
                Some(tls) => tls.accept(stream).ok().map(|stream| answer(stream, status)),
                None => Some(answer(stream, status)),
            };
            if let Some(request) = request {
                let _ = sender.send(request);
            }
        });
        let scheme = if authority.is_some() { "https" } else { "http" };
        Self { url: format!("{scheme}://{}", server.address()), requests }
    }

    fn flag(&self) -> String {
        format!("--otlp-endpoint={}", self.url)
    }

    fn next(&self) -> (String, String) {
        self.requests.recv_timeout(WAIT_TIMEOUT).expect("a request")
    }
}

fn answer(stream: impl Read + Write, status: u16) -> (String, String) {
    let mut stream = BufReader::new(stream);
    let lines = (&mut stream).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.expect("a length").parse().expect("a number")];
    stream.read_exact(&mut body).expect("read the body");
    write!(stream.get_mut(), "HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n").expect("answer");
    (head.join("\n"), String::from_utf8(body).expect("UTF-8"))
}

fn spans_in(body: &str) -> Vec<Value> {
    let request: Value = serde_json::from_str(body).expect("JSON");
    request["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().expect("spans").clone()
}

/// Runs a shell step with this header, and returns the job's record.
fn run_in_trace(site: &Site, traceparent: &str, command: &str) -> Value {
    let step = Step::shell(command);
    let body = step.body.to_string();
    let headers = [("traceparent", traceparent)];
    let output = site.runner.request("POST", step.route, &headers, body.as_bytes()).answer().ok();
    site.job(&output["jobId"])
}

fn wait_for_metric(site: &Site, line: &str) {
    wait_for(|| match site.runner.get("/metrics").text() {
        metrics if metrics.contains(line) => Ok(()),
        metrics => Err(metrics),
    });
}

#[test]
fn phases_become_spans_under_the_callers_span_in_valid_otlp() {
    let collector = Collector::start(&[], None);
    let site = Setup::new().start_with(|launch| launch.arg(collector.flag()));
    let traceparent = format!("00-{TRACE}-{PARENT}-01");
    let job = run_in_trace(&site, &traceparent, "touch private-name");
    assert_eq!(job["traceparent"], traceparent);
    assert_eq!(site.audit()[1]["traceparent"], traceparent);

    let (head, body) = collector.next();
    assert_mentions(&head, "POST /v1/traces HTTP/1.1");
    assert_mentions(&head, "content-type: application/json");
    assert!(is_valid("otlp", &body));
    assert!(!is_valid("otlp", &body.replace("endTimeUnixNano", "endTime")));
    assert_mentions(&body, text(&job["id"]));
    assert!(!body.contains("private-name"), "{body}");

    let spans = spans_in(&body);
    let names: Vec<&str> = spans.iter().map(|span| text(&span["name"])).collect();
    assert_eq!(names, ["sandstep shell", "queue", "prepare", "run", "collect", "push"]);
    assert!(spans.iter().all(|span| span["traceId"] == TRACE));
    assert_eq!(spans[0]["parentSpanId"], PARENT);
    assert!(spans[0]["status"].is_null());
    let mut times = vec![text(&spans[0]["startTimeUnixNano"])];
    for phase in &spans[1..] {
        assert_eq!(phase["parentSpanId"], spans[0]["spanId"]);
        times.extend([text(&phase["startTimeUnixNano"]), text(&phase["endTimeUnixNano"])]);
    }
    times.push(text(&spans[0]["endTimeUnixNano"]));
    assert!(times.is_sorted() && times[0] < times[times.len() - 2], "{times:?}");
}

#[test]
fn unsampled_trace_is_not_exported_and_an_invalid_header_starts_a_new_one() {
    let collector = Collector::start(&[], None);
    let mut site = Setup::new().start_with(|launch| launch.arg(collector.flag()));
    run_in_trace(&site, &format!("00-{TRACE}-{PARENT}-00"), "true");
    let job = run_in_trace(&site, &format!("00-{TRACE}-{PARENT}"), "false");
    assert!(job["traceparent"].is_null());
    site.runner.stop(Signal::SIGTERM);

    let (_head, body) = collector.next();
    assert!(!body.contains(TRACE), "{body}");
    assert_mentions(&body, text(&job["id"]));
    let root = &spans_in(&body)[0];
    assert!(root["parentSpanId"].is_null());
    assert_eq!(root["status"]["code"], 2);
    assert!(is_valid("otlp", &body));
}

#[test]
fn busy_collector_is_tried_again_and_a_refusal_is_counted() {
    let collector = Collector::start(&[503, 200, 400], None);
    let site = Setup::new().start_with(|launch| launch.arg(collector.flag()));
    site.result(&Step::container("echo 1"));
    assert_eq!(collector.next(), collector.next());
    assert_mentions(&site.runner.get("/metrics").text(), "sandstep_traces_dropped_total 0\n");
    site.result(&Step::container("echo 2"));
    wait_for_metric(&site, "sandstep_traces_dropped_total 1\n");
}

#[test]
fn silent_collector_holds_up_no_step_and_no_stop() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let flag = format!("--otlp-endpoint=http://{}", silent.local_addr().unwrap());
    let mut site = Setup::new().start_with(|launch| launch.arg(flag));
    site.result(&Step::container("echo 1"));
    let _unanswered = silent.accept().unwrap();
    site.result(&Step::container("echo 2"));
    assert!(site.runner.stop(Signal::SIGTERM).success());
}

#[test]
fn headers_go_only_to_a_collector_whose_certificate_is_trusted() {
    let authority = Authority::generate();
    let collector = Collector::start(&[], Some(&authority));
    let launch = |tables: &str, headers: &str| {
        let launch = Setup::new().tables(tables).launch().file("headers", headers);
        launch.arg(collector.flag()).arg("--otlp-headers-file=headers")
    };
    let run_a_step = |tables: &str| {
        let runner = launch(tables, "\u{feff}# the key\r\nAuthorization:  Bearer a:b \r\n").start();
        let step = Step::container("echo 1");
        runner.post(step.route, &step.body).ok();
        runner
    };

    let mut untrusting = run_a_step("");
    untrusting.stop(Signal::SIGTERM);
    assert!(collector.requests.try_recv().is_err());

    let _trusting = run_a_step(&format!("[network]\nca_file = {:?}", authority.ca_file()));
    assert_mentions(&collector.next().0, "authorization: Bearer a:b");

    let stderr = launch("", "Authorization=hunter2").try_start().err().unwrap().stderr;
    assert_mentions(&stderr, "write each as NAME: VALUE");
    assert!(!stderr.contains("hunter2"), "{stderr}");
}
