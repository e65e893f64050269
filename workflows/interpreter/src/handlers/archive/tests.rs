use super::*;

fn run() -> Value {
    let failure = |step, message| json!({"step": step, "code": "STEP_FAILED", "cause_code": "X", "message": message});
    let mut error = failure("b", "said bo");
    error["secondary"] = json!([failure("undo", "said cy")]);
    json!({
        "params": {"to": "ana", "note": "plain", "a/b": "slash"},
        "sent": {"a": {"input": {"mail": "ana"}, "globals": {"token": "t0ken"}}},
        "steps": {
            "a": [{"mail": "di", "n": 1}, {"mail": "ed", "n": 2}, 3],
            "map": {"x": {"mail": "flo"}, "y": {"mail": ["gus"]}},
            "undo": {"echo": ["t0ken", "di", "said bo"]},
        },
        "statuses": {"a": "completed", "map": "completed", "b": "failed", "undo": "completed"},
        "result": {"mail": "hal"},
        "error": error,
        "failures": [failure("b", "said bo")],
    })
}

fn record_of(mode: &str, paths: &[&str]) -> Value {
    let capture = json!({"mode": mode, "paths": paths});
    let archive =
        json!({"workflow": "w", "resource": "r", "retentionPolicy": "p", "capture": capture});
    record(&serde_json::from_value(archive).expect("an archive"), &run(), 0)
}

#[test]
fn a_path_hides_its_values_wherever_they_are_and_no_others() {
    let all = ["ana", "plain", "slash", "t0ken", "di", "ed", "flo", "gus", "hal", "said bo"];
    for (path, hidden) in [
        ("/steps/a/output/*/mail", &["di", "ed"][..]),
        ("/steps/map/output/*/mail", &["flo", "gus"]),
        ("/steps/*/output/*/mail", &["di", "ed", "flo", "gus"]),
        ("/steps/a/*/mail", &["ana", "di", "ed"]),
        ("/*/mail", &["hal"]),
        ("/params/*", &["ana", "plain", "slash"]),
        ("/params/a~1b", &["slash"]),
        ("/steps/a/input/mail", &["ana"]),
        ("/steps/a/globals/token", &["t0ken"]),
        ("/steps/map", &["flo", "gus"]),
        ("/failures/*/message", &["said bo"]),
        ("/steps/b/message", &["said bo"]),
        ("/error/message", &["said bo"]),
        ("/steps/a/output/1/mail", &["ed"]),
        ("/steps/a/output/9/mail", &[]),
        // Slips of the pen.
        ("/steps/a/output/01/mail", &["ed"]),
        ("/steps/a/output/mail", &["di", "ed"]),
        ("/result/mail/", &["hal"]),
        ("/result/mail ", &["hal"]),
    ] {
        let text = record_of("redacted", &[path]).to_string();
        let gone =
            Vec::from_iter(all.into_iter().filter(|value| !text.contains(&format!("{value:?}"))));
        assert_eq!(gone, hidden, "{path}");
    }
}

#[test]
fn a_wildcard_blanks_values_and_leaves_the_frame_of_the_record() {
    let record = record_of("redacted", &["/*"]);
    let blank = "[REDACTED]";
    assert_eq!(
        record["steps"]["a"],
        json!({"status": "completed", "input": blank, "globals": blank, "output": blank})
    );
    assert_eq!(
        record["failures"],
        json!([{"step": "b", "code": "STEP_FAILED", "cause_code": "X", "message": blank}])
    );
}

#[test]
fn only_a_full_record_has_the_messages_of_failures() {
    for (mode, is_shown) in [("metadata-only", false), ("redacted", false), ("approved-full", true)]
    {
        let record = record_of(mode, &[]);
        for failure in [&record["error"], &record["error"]["secondary"][0], &record["failures"][0]]
        {
            assert_eq!(
                (&failure["cause_code"], failure["message"].is_string()),
                (&json!("X"), is_shown)
            );
        }
    }
}

#[test]
fn the_path_of_the_errors_message_hides_the_message_of_every_failure() {
    for (path, expected) in [("/error/message", "[REDACTED]"), ("/*/*/mail", "said cy")] {
        let record = record_of("approved-full", &[path]);
        assert_eq!(record["error"]["secondary"][0]["message"], expected, "{path}");
    }
}
