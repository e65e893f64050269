//! When `on_complete` runs, and what it is given.

use super::*;

const ARCHIVE: &str =
    "on_complete: {resource: r, path: 'a/${request_id}.json', retention_policy: p}";
const WORK: &str = "name: a, op: work, output: x, then: done";

fn archived(host: &mut Host) -> Value {
    host.give(":on_complete", json!(null))["run"].take()
}

#[test]
fn every_end_is_archived_and_by_default_with_no_value() {
    let text = flow(&[WORK], &format!("{ARCHIVE}\nresult: x"));
    let mut host = start(&text, json!({"p": "private"}));
    host.give("a", json!("private"));
    let sent = host.give(":on_complete", json!(null));
    assert_eq!(
        json!([sent["path"], sent["run"]["status"], sent["run"]["statuses"]]),
        json!(["a/r1.json", "completed", {"a": "completed"}])
    );
    assert!(!sent.to_string().contains("private"), "{sent}");
    assert_eq!(host.end(), json!(["COMPLETED", "private"]));

    let mut host = start(&text, json!({}));
    host.throw("a", "HTTP_500");
    assert_eq!(archived(&mut host)["statuses"], json!({"a": "failed"}));
    assert_eq!(host.failure()[1], "STEP_FAILED");

    assert_eq!(archived(&mut start(&text, json!([])))["error"]["code"], "INVALID_TRIGGER");
}

#[test]
fn a_cancelled_run_is_archived_after_its_work_has_stopped_and_after_its_child() {
    let child = named("kid", flow(&["name: w, sleep_sec: 9, then: a", WORK], ARCHIVE));
    let text = flow(
        &["name: a, op: call, then: done"],
        &format!("{ARCHIVE}\nsteps: {{call: {{workflow: kid}}}}"),
    );
    for is_working in [false, true] {
        let mut host = start_with(&text, SERVICES, &[&child], json!({}));
        if is_working {
            host.time_out();
        }
        host.send(Event::Cancel).unwrap();
        if is_working {
            host.throw("a[0]/kid.a", "CANCELLED");
        }
        host.send(Event::Cancel).unwrap();
        assert_eq!(host.give("a[0]/kid.:on_complete", json!(null))["path"], "a/r1-1.json");
        host.send(Event::Cancel).unwrap();
        assert_eq!(archived(&mut host)["status"], "cancelled");
        assert_eq!(
            (host.end()[0].take(), host.stops.len()),
            (json!("CANCELLED"), is_working.into())
        );
    }
}

#[test]
fn a_cancel_during_the_archiving_is_too_late() {
    let mut host = start(&flow(&[], ARCHIVE), json!({}));
    host.send(Event::Cancel).unwrap();
    assert_eq!(archived(&mut host)["status"], "completed");
    assert_eq!((host.end()[0].take(), host.stops.len()), (json!("COMPLETED"), 0));
}

#[test]
fn a_record_that_is_lost_fails_the_run_but_keeps_its_result_and_its_cancel() {
    let text = flow(
        &["name: a, wait_for: {signal: go, timeout_sec: 9}, output: x, then: done"],
        &format!("{ARCHIVE}\nresult: x"),
    );
    let mut host = start(&text, json!({}));
    host.signal("go", json!(7)).unwrap();
    host.throw(":on_complete", "RESOURCE_FAILED");
    assert_eq!(
        (host.end(), host.failure()),
        (json!(["FAILED", 7]), json!([null, "ARCHIVAL_FAILED", "RESOURCE_FAILED"]))
    );

    let mut host = start(&text, json!({}));
    host.send(Event::Cancel).unwrap();
    host.throw(":on_complete", "RESOURCE_FAILED");
    assert_eq!(
        json!([host.end()[0], host.ending()["failure"]["code"]]),
        json!(["CANCELLED", "ARCHIVAL_FAILED"])
    );

    let mut host = start(&text.replace("request_id", "absent"), json!({}));
    assert_eq!(host.tasks[0].inputs.get("path"), Some(&Data::Null));
    host.throw(":on_complete", "MISFILED");
    host.assert_failed("MISSING_PARAMS: the trigger lacks absent; then ARCHIVAL_FAILED");
}

#[test]
fn a_capture_needs_its_bounds_and_pointers_that_lead_somewhere() {
    let with = |capture: &str| {
        let archive = ARCHIVE.replace("p}", &format!("p, capture: {{{capture}}}}}"));
        report_with(&flow(&[WORK], &format!("{archive}\nparams: {{to: 1}}")), SERVICES, &[])
    };
    let hiding =
        |path: &str| with(&format!("mode: redacted, max_payload_bytes: 9, paths: ['{path}']"));
    for path in [
        "/params/to",
        "/params/*",
        "/steps/a/output/*/x",
        "/steps/*/input/x",
        "/steps/a/globals",
        "/steps/a/message",
        "/steps/*/*",
        "/*/x",
        "/result",
        "/error/message",
        "/failures",
        "/failures/*/message",
        "/failures/2/message",
    ] {
        assert_eq!(findings(&hiding(path)), "");
    }
    assert!(findings(&hiding("/params/too")).contains("warning"));
    for path in
        ["/result/mail*", "/result/list[0]", "/result/-1", "/result//x", "/params/request_id"]
    {
        assert_warned(&hiding(path), &["DOUBTFUL_REDACTION"]);
    }
    for path in [
        "params/to",
        "/",
        "/param/to",
        "/steps/b/output",
        "/steps/a/x",
        "/steps/*/status",
        "/error/code",
        "/failures/message",
        "/failures/01/message",
        "/failures/*/message/x",
    ] {
        assert_refused(&hiding(path), &["capture.paths[0]"]);
    }
    for capture in [
        "mode: redacted, paths: [/result]",
        "mode: redacted, max_payload_bytes: 9",
        "paths: [/result]",
    ] {
        assert_refused(&with(capture), &["ILLEGAL_COMBINATION"]);
    }
}

fn redacting(path: &str) -> String {
    ARCHIVE.replace(
        "p}",
        &format!("p, capture: {{mode: redacted, max_payload_bytes: 9, paths: ['{path}']}}}}"),
    )
}

#[test]
fn a_path_is_compared_with_the_shape_of_the_output() {
    let steps =
        "steps: {work: {service: box, action: do, output_schema: {properties: {mail: true}}}}";
    let hiding = |keys: &str, path: &str| {
        let more = format!("{steps}\n{}", redacting(&format!("/steps/a/output{path}")));
        checked(&[&format!("{WORK}, {keys}")], &more)
    };
    assert_eq!(findings(&hiding("", "/mail")), "");
    assert_warned(&hiding("", "/x/mail"), &["no field \"x\""]);
    assert_eq!(findings(&hiding("for_each: input", "/*/mail")), "");
    assert_warned(&hiding("for_each: input", "/mail"), &["put /* before /mail"]);
    assert_warned(&hiding("for_each: input", "/*/mial"), &["did you mean \"mail\"?"]);
}

#[test]
fn what_an_item_sent_is_archived_only_if_a_path_leads_into_it() {
    let sent = |keys: &str, path: &str| {
        let item = format!("name: a, op: work, input: to, params: {{k: 1}}, then: done, {keys}");
        let text = flow(&[&item], &format!("params: {{to: {{x: ana}}}}\n{}", redacting(path)));
        let mut host = start(&text, json!({}));
        host.throw(&host.working()[0], "ONE");
        archived(&mut host)["sent"].take()
    };
    assert_eq!(sent("", "/steps/a"), json!(null));
    assert_eq!(sent("", "/steps/a/input/x"), json!({"a": {"input": {"x": "ana"}}}));
    assert_eq!(sent("condition: to", "/steps/*/globals/k"), json!({"a": {"globals": {"k": 1}}}));
    assert_eq!(
        sent("for_each: input, as: who", "/steps/a/*"),
        json!({"a": {"input": {"x": "ana"}, "globals": {"k": 1, "who": ["ana"]}}})
    );
}
