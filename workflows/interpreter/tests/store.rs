//! The store, used by several hosts at once, and after damage.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rusqlite::Connection;
use sandstep_interpreter::{Run, RunId, Store, StoreError};
use sandstep_workflow::{Answer, Data, Event, Outcome, Reply, Start, Status};
use serde_json::{Value, json};
use tempfile::TempDir;

fn store(directory: &Path) -> Store {
    Store::open(directory).expect("open the store")
}

fn create(directory: &Path, mut nodes: Value, payload: Value) -> Run {
    nodes["end"] = json!({"type": "terminate", "status": "SUCCESS"});
    let spec = json!({"schemaVersion": 1, "name": "'); DROP TABLE runs; --", "entry": "a", "nodes": nodes});
    let start = Start { max_transitions: 100_000, ..Start::new("", payload.into()) };
    Run::create(store(directory), RunId::random(), spec.to_string().as_bytes(), start, &())
        .expect("create the run")
}

fn approval(directory: &Path, approvers: u32) -> Run {
    let ask = json!({
        "type": "humanApproval", "title": "t", "timeout": "1h", "approverCount": {"literal": approvers},
        "onApprove": "end", "onReject": "end", "onTimeout": "end",
    });
    create(directory, json!({"a": ask}), json!(null))
}

fn approve(by: impl ToString) -> Vec<Event> {
    vec![Event::Answer(1, Answer::new(by.to_string(), Reply::Approve, None))]
}

fn database(directory: &Path) -> Connection {
    Connection::open(directory.join("runs.sqlite")).expect("open the database")
}

#[test]
fn answers_that_race_are_each_judged_against_all_earlier_ones() {
    let directory = TempDir::new().unwrap();
    let id = approval(directory.path(), 5).id().clone();
    let copies: Vec<Run> =
        (0..8).map(|_| Run::load(store(directory.path()), id.clone()).unwrap()).collect();
    let racers = copies
        .into_iter()
        .zip(0..)
        .map(|(mut run, n)| std::thread::spawn(move || run.advance(approve(n))));
    let verdicts: Vec<_> =
        racers.collect::<Vec<_>>().into_iter().map(|racer| racer.join().unwrap()).collect();
    assert_eq!(verdicts.iter().filter(|verdict| verdict.is_ok()).count(), 5);
    assert!(
        verdicts.iter().all(|verdict| matches!(verdict, Ok(()) | Err(StoreError::Refused(_)))),
        "{verdicts:?}"
    );
    assert_eq!(store(directory.path()).summary(&id).unwrap().status, Status::Success);
}

#[test]
fn a_lease_has_one_holder_and_looking_at_it_takes_nothing() {
    let directory = TempDir::new().unwrap();
    let store = store(directory.path());
    let id = RunId::random();
    let lease = store.lease(&id).unwrap();
    assert!(store.is_driven(&id) && matches!(store.lease(&id), Err(StoreError::Driven(_))));
    drop(lease);
    assert!(!store.is_driven(&id) && store.lease(&id).is_ok());
}

#[test]
fn a_reloaded_fan_out_is_the_same_and_its_storage_is_linear() {
    let stored = |count: usize| {
        let directory = TempDir::new().unwrap();
        let nodes = json!({
            "a": {"type": "fanOut", "over": {"from": "request.payload"}, "subgraph": "w", "join": "end", "concurrency": 1},
            "w": {"type": "containerStep", "image": "tools"},
        });
        let mut run = create(directory.path(), nodes, json!(vec!["item"; count]));
        let finished = |n: usize| {
            Event::Finished(n as u64 + 2, Outcome::Output(Data::from(1.0 / (n + 3) as f64)))
        };
        for half in [0..count / 2, count / 2..count] {
            run.advance(half.map(finished).collect()).unwrap();
            let reloaded = Run::load(store(directory.path()), run.id().clone()).unwrap();
            assert_eq!(reloaded.machine().state(), run.machine().state());
        }
        assert_eq!(run.machine().status(), Status::Success);
        database(directory.path())
            .pragma_query_value(None, "page_count", |row| row.get::<_, i64>(0))
            .unwrap()
    };
    let small = stored(300);
    let large = stored(3000);
    assert!(large <= small * 10, "{small} pages, and {large}");
}

#[test]
fn another_format_and_a_damaged_journal_are_refused() {
    let directory = TempDir::new().unwrap();
    let mut run = approval(directory.path(), 3);
    ["ana", "bo"].into_iter().for_each(|name| run.advance(approve(name)).unwrap());
    let load =
        || Store::open(directory.path()).and_then(|store| Run::load(store, run.id().clone()));
    assert!(load().is_ok());
    for (damage, message) in [
        ("DELETE FROM events WHERE seq = 1", "event 1 is missing"),
        ("PRAGMA user_version = 2", "has format 2, and this release reads format 1"),
    ] {
        database(directory.path()).execute_batch(damage).unwrap();
        assert!(load().unwrap_err().to_string().contains(message), "{message}");
    }
}

/// A change here needs a new format number, and a way to read the old one.
#[test]
fn a_journal_of_format_1_replays() {
    let directory = TempDir::new().unwrap();
    let wait = |next: &str| json!({"type": "signal", "name": "go", "timeout": "1h", "onReceive": next, "onTimeout": next});
    let nodes = json!({
        "a": {"type": "containerStep", "image": "tools", "onFail": {"retry": 1}, "next": "b"},
        "b": wait("c"),
        "c": wait("d"),
        "d": {"type": "humanReview", "title": "t", "contentFrom": "a", "timeout": "1h", "onSubmit": "b", "onTimeout": "end"},
    });
    let id = create(directory.path(), nodes, json!(null)).id().clone();
    let journal = [
        r#"{"finished":[1,{"thrown":{"message":"m","permanent":false,"jobId":"j"}}]}"#,
        r#"{"finished":[2,{"output":{"result":1}}]}"#,
        r#"{"signal":["go",null]}"#,
        r#"{"timerFired":4}"#,
        r#"{"answer":[5,{"by":"ana","reply":"reviewed","comment":"c"}]}"#,
        r#""cancel""#,
    ];
    for (event, seq) in journal.into_iter().zip(1..) {
        database(directory.path())
            .execute("INSERT INTO events VALUES (?1, ?2, 0, ?3)", (id.as_str(), seq, event))
            .unwrap();
    }
    assert_eq!(
        Run::load(store(directory.path()), id).unwrap().machine().status(),
        Status::Cancelled
    );
}

#[test]
fn runs_are_private_and_found_by_the_start_of_their_id() {
    let directory = TempDir::new().unwrap();
    let ids: Vec<RunId> = (0..17).map(|_| approval(directory.path(), 1).id().clone()).collect();
    let store = store(directory.path());
    assert_eq!(store.find(&ids[0].as_str()[..12].to_uppercase()).unwrap(), ids[0]);
    assert!(
        ids.iter().any(|id| matches!(store.find(&id.as_str()[..1]), Err(StoreError::Ambiguous(_))))
    );
    assert!(matches!(store.find("%"), Err(StoreError::NoSuchRun(..))));
    assert_eq!(store.list(Some(Status::Waiting), 1).unwrap()[0].name, "'); DROP TABLE runs; --");
    assert_eq!(
        directory.path().join("runs.sqlite").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
}
