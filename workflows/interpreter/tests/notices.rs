//! What a notice holds, and how it reaches a command or a URL.

#![expect(clippy::unwrap_used, reason = "a test's helper fails by panicking")]

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use sandstep_interpreter::{Notice, Notifier, Store};
use sandstep_testkit::git::Listener;
use sandstep_testkit::{WAIT_TIMEOUT, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

const SECRET: &str = "T0Kq7x2mWz9";

fn notice(title: &str, content: Value) -> Notice {
    let step = json!({
        "number": 3, "branch": "each[1]/", "node": "read", "type": "humanReview", "attempt": 1,
        "status": "WAITING", "deadlineMs": 1_000,
        "question": {"title": title, "content": content, "ask": {"kind": "review"}, "answers": []},
    });
    Notice::of("r1", "release", &serde_json::from_value(step).unwrap()).unwrap()
}

/// A server that answers with this status, and the lines of each request that it gets.
fn receiver(status: u16) -> (Listener, Receiver<Vec<String>>) {
    let (sender, requests) = sync_channel(16);
    let server = Listener::start(move |mut stream| {
        let mut request = Vec::new();
        for line in BufReader::new(&stream).lines().map_while(Result::ok) {
            let is_body = line.starts_with('{');
            request.push(line);
            if is_body {
                break;
            }
        }
        sender.send(request).unwrap();
        _ = write!(stream, "HTTP/1.1 {status} \r\nLocation: /else\r\nContent-Length: 0\r\n\r\n");
    });
    (server, requests)
}

async fn post(port: u16, timeout: Duration) -> Result<(), String> {
    let notifier = Notifier::url(&format!("http://127.0.0.1:{port}/{SECRET}"), timeout).unwrap();
    notifier.send(&notice("Read", json!(7))).await.map_err(|error| error.to_string())
}

#[tokio::test]
async fn url_gets_the_notice_as_json() {
    let (server, requests) = receiver(204);
    post(server.port(), WAIT_TIMEOUT).await.unwrap();
    let request = requests.try_recv().unwrap();
    assert_eq!(request[0], format!("POST /{SECRET} HTTP/1.1"));
    assert!(request.contains(&"content-type: application/json".to_owned()), "{request:?}");
    let expected = json!({
        "version": 1, "id": "r1/3/1000", "run": "r1", "workflow": "release", "step": 3,
        "node": "each[1]/read", "type": "humanReview", "title": "Read", "description": null,
        "content": 7, "contentLeftOut": false, "deadline": "1970-01-01T00:00:01Z",
    });
    assert_eq!(serde_json::from_str::<Value>(request.last().unwrap()).unwrap(), expected);
}

#[tokio::test]
async fn failure_of_a_url_is_named_without_the_url_and_no_redirect_is_followed() {
    for status in [307, 404, 500] {
        let (server, requests) = receiver(status);
        let error = post(server.port(), WAIT_TIMEOUT).await.unwrap_err();
        assert_eq!(error, format!("the URL answered with status {status}"));
        assert_eq!(requests.try_iter().count(), 1);
    }
    let hangs_up = Listener::start(drop);
    let error = post(hangs_up.port(), WAIT_TIMEOUT).await.unwrap_err();
    assert!(error.contains("cannot be reached") && !error.contains(SECRET), "{error}");

    let silent = Listener::silent();
    let error = post(silent.port(), Duration::from_millis(20)).await.unwrap_err();
    assert_eq!(error, "the notifier took longer than its limit of 20ms");
}

#[tokio::test]
async fn command_that_is_given_up_on_is_killed_with_what_it_started() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("pid");
    let command = format!("sleep 600 & echo $! >{file:?}; wait");
    let notifier = Notifier::command(command, WAIT_TIMEOUT);
    let started = tokio::task::spawn_blocking(move || {
        let text = || fs::read_to_string(&file).unwrap_or_default();
        wait_for(|| text().trim().parse::<u32>().map_err(|error| error.to_string()))
    });
    let notice = notice("Read", json!(7));
    let pid = tokio::select! {
        sent = notifier.send(&notice) => panic!("{sent:?}"),
        pid = started => pid.unwrap(),
    };
    // A zombie has no command line either.
    wait_for(|| match fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default()[..] {
        [] => Ok(()),
        _ => Err("it runs on".into()),
    });
}

#[test]
fn long_title_is_cut_and_large_content_is_left_out() {
    let fits = json!(notice(&"é".repeat(501), json!("x".repeat(16_382))));
    assert_eq!(fits["title"], "é".repeat(500));
    assert_eq!(fits["content"].as_str().map(str::len), Some(16_382));
    let too_large = json!(notice("Read", json!("x".repeat(16_383))));
    assert_eq!(json!([too_large["content"], too_large["contentLeftOut"]]), json!([null, true]));
}

#[test]
fn question_that_an_earlier_release_parked_is_owed_one_notice() {
    let directory = TempDir::new().unwrap();
    let sample = include_bytes!("samples/format-1/runs.sqlite");
    fs::write(directory.path().join(Store::FILE), sample).unwrap();
    let store = Store::open(directory.path()).unwrap();
    assert_eq!(store.due().unwrap(), []);

    let [question] = &store.unnotified().unwrap()[..] else { panic!("one question is open") };
    assert_eq!(json!(store.notice(question).unwrap())["title"], "Go on?");
    store.mark_notified(question).unwrap();
    assert_eq!(store.unnotified().unwrap(), []);
}
