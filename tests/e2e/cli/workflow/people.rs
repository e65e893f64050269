//! Signals, answers and cancels from another terminal. None of these runs needs a runner.

use sandstep_testkit::{Signal, wait_for, wait_until_past};
use serde_json::{Value, json};

use super::{SPEC, end, example};
use crate::cli::terminal::{TERMINAL_ESCAPES, on_terminal};
use crate::cli::user::{Run, User};
use crate::site::{assert_mentions, text};

fn approval(title: &str) -> Value {
    json!({
        "type": "humanApproval", "title": title, "contextFrom": "request.payload", "timeout": "1h",
        "approverCount": {"from": "request.payload.people", "default": 1},
        "onApprove": "end", "onReject": "end", "onTimeout": "end",
    })
}

#[test]
fn a_signal_from_another_terminal_ends_a_waiting_run() {
    let user = User::new();
    let running = user.sandstep(&["run", &example("invoice")]).in_background();
    running.wait_for_stderr("payment: waiting until");
    assert_mentions(
        &user.on_latest_run("signal", &["payed"]).exits(2).stderr,
        "its signals are: paid",
    );
    user.on_latest_run("signal", &["paid", "--input", r#"{"receipt": "R7"}"#]).exits(0);
    let result = json!({"amounts": [9, 30], "receipt": "R7"});
    assert_eq!(
        running.exits(0).json(),
        json!({"id": user.latest_run_id(), "status": "SUCCESS", "result": result})
    );
    assert_mentions(
        &user.on_latest_run("signal", &["paid"]).exits(1).stderr,
        "has ended, as SUCCESS",
    );
}

#[test]
fn a_parked_run_takes_each_kind_of_answer_and_refuses_what_does_not_fit() {
    let options = json!([{"label": "Small", "value": "s", "next": "form"}, {"label": "Large", "value": "l", "next": "end"}]);
    let fields = json!([{"key": "n", "label": "N", "type": "number", "required": true}, {"key": "zip", "label": "Zip", "type": "text"}]);
    let user = User::with_spec(json!({
        "pick": {"type": "humanDecision", "title": "Size?", "options": options, "timeout": "1h", "onTimeout": "end"},
        "form": {"type": "humanInput", "title": "Details", "fields": fields, "timeout": "1h", "onSubmit": "read", "onTimeout": "end"},
        "read": {"type": "humanReview", "title": "Read", "contentFrom": "nodes.form", "timeout": "1h", "onSubmit": "ok", "onTimeout": "end"},
        "ok": approval("Go?"),
        "end": end("nodes"),
    }));
    let parked =
        user.sandstep(&["run", SPEC, "--detach", "--input", r#"{"people": 2}"#]).exits(0).json();
    assert_eq!(parked["status"], "WAITING");
    assert_mentions(&user.sandstep(&["runs"]).exits(0).stdout, "WAITING (parked)");
    assert_mentions(&user.sandstep(&["inbox"]).exits(0).stdout, "to choose Small");

    let id = &text(&parked["id"])[..6];
    let answer = |args: &[&str], status| {
        user.sandstep(&[&["answer", id, "--as", "ana"], args].concat()).exits(status).stderr
    };
    assert_mentions(&answer(&["--choose", "xl"], 2), "not one of the options: s, l");
    assert_mentions(&answer(&["--approve"], 2), "one of its options");
    answer(&["--choose", "s"], 0);
    assert_mentions(&answer(&["--field", "n=many"], 2), "needs a number");
    answer(&["--field", "n=1.5", "--field", "zip=007"], 0);
    answer(&["--reviewed", "--comment", "fine"], 0);
    assert_mentions(&answer(&["--reject"], 2), "needs a written reason");
    answer(&["--approve"], 0);
    assert_mentions(&answer(&["--approve"], 2), "has approved already");
    assert_mentions(&user.sandstep(&["inbox", id]).exits(0).stdout, "1 of 2 so far");
    user.sandstep(&["answer", id, "--as", "bo", "--reject", "--comment", "it's late"]).exits(0);

    let nodes = &user.sandstep(&["resume", id]).exits(0).json()["result"]["value"];
    assert_eq!(nodes["form"]["output"]["value"], json!({"n": 1.5, "zip": "007"}));
    assert_eq!(nodes["read"]["output"]["value"], "fine");
    assert_eq!(
        nodes["ok"]["output"],
        json!({"action": "reject", "comment": "it's late", "resolvedBy": "bo"})
    );
    assert_mentions(
        &user.sandstep(&["runs", id]).exits(0).stdout,
        "ana approved; bo rejected: it's late",
    );
    assert_eq!(user.sandstep(&["inbox", "--json"]).exits(0).json(), json!({"questions": []}));
}

#[test]
fn each_branch_is_answered_by_its_own_name_or_number() {
    let each = json!({"type": "fanOut", "over": {"literal": [0, 1]}, "subgraph": "ok", "join": "done", "pluck": "result.value"});
    let user = User::with_spec(json!({
        "each": each, "ok": approval("Go?"), "end": end("nodes.ok.output.resolvedBy"), "done": end("nodes.each.output.plucked"),
    }));
    user.sandstep(&["run", SPEC, "--detach"]).exits(0);
    let first =
        user.sandstep(&["inbox", "--json"]).exits(0).json()["questions"][0]["number"].to_string();
    assert_mentions(&user.on_latest_run("answer", &["--approve"]).exits(2).stderr, "each[1]/ok");
    user.on_latest_run("answer", &["each[1]/ok", "--approve", "--as", "bo"]).exits(0);
    let last = user.on_latest_run("answer", &[&first, "--approve", "--as", "ana"]).exits(0).json();
    assert_eq!(last["result"]["value"], json!(["ana", "bo"]));
}

#[test]
fn ctrl_c_cancels_a_run_and_a_shutdown_only_parks_it() {
    let user = User::with_spec(json!({"ok": approval("Go?"), "end": end("a")}));
    for (signal, status) in [(Signal::SIGINT, "CANCELLED"), (Signal::SIGTERM, "WAITING")] {
        let running = user.sandstep(&["run", SPEC]).in_background();
        running.wait_for_stderr("ok: waiting");
        running.signal(signal);
        assert_eq!(running.exits(1).json()["status"], status);
    }
    assert_mentions(&user.on_latest_run("runs", &["--delete"]).exits(1).stderr, "cancel it first");
    assert_eq!(user.on_latest_run("cancel", &[]).exits(0).json()["status"], "CANCELLED");
    let id = user.latest_run_id();
    user.sandstep(&["runs", &id, "--delete"]).exits(0);
    user.sandstep(&["runs", &id]).exits(2);
}

#[test]
fn a_specs_text_cannot_control_a_terminal() {
    let user = User::with_spec(
        json!({TERMINAL_ESCAPES: approval(TERMINAL_ESCAPES), "end": end("a"), "idle": end(&format!("nodes.{TERMINAL_ESCAPES}!"))}),
    );
    let run =
        user.sandstep(&["run", SPEC, "--detach", "--input", &json!(TERMINAL_ESCAPES).to_string()]);
    let mut screens = vec![on_terminal(run)];
    let others = [
        user.sandstep(&["validate", SPEC]),
        user.sandstep(&["inbox"]),
        user.on_latest_run("runs", &[]),
        user.on_latest_run("runs", &["--json"]),
    ];
    screens.extend(others.map(on_terminal));
    for screen in screens {
        assert_mentions(&screen, "]52;c;aGk=");
        assert!(!screen.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}']), "{screen:?}");
    }
}

#[test]
fn a_parked_run_escalates_when_its_question_expires() {
    let mut first = approval("First?");
    first["timeout"] = json!("200ms");
    first["onTimeout"] = json!("boss");
    let user = User::with_spec(json!({"first": first, "boss": approval("Boss?"), "end": end("a")}));
    user.sandstep(&["run", SPEC, "--detach"]).exits(0);
    wait_for(|| match user.sandstep(&["inbox"]).exits(0).stdout {
        inbox if inbox.starts_with("Boss?") => Ok(()),
        inbox => Err(inbox),
    });
    assert_mentions(&user.on_latest_run("answer", &["first", "--approve"]).exits(2).stderr, "boss");
    assert_eq!(
        user.on_latest_run("answer", &["boss", "--approve"]).exits(0).json()["status"],
        "SUCCESS"
    );
}

#[test]
fn waits_of_a_parked_run_follow_one_another_as_if_it_were_driven() {
    let expiring = |next: &str| {
        let mut node = approval("Now?");
        node["timeout"] = json!("500ms");
        node["onTimeout"] = json!(next);
        node
    };
    let nodes =
        json!({"a": expiring("b"), "b": expiring("c"), "c": approval("Last?"), "end": end("a")});
    let user = User::with_spec(nodes);
    let id = user.sandstep(&["run", SPEC, "--detach"]).exits(0).json()["id"].take();
    // Nothing may look at the run until both deadlines have passed. The first wait has begun by now.
    let latest_second_deadline = jiff::Timestamp::now().as_millisecond() + 2 * 500;
    wait_until_past(latest_second_deadline);
    let answered = user.sandstep(&["answer", text(&id), "c", "--approve"]).exits(0).json();
    assert_eq!(answered["status"], "SUCCESS");
}
