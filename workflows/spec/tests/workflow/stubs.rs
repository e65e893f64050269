//! Stub files, and the runs that they make.

use sandstep_workflow::flow::File;
use sandstep_workflow::*;
use serde_json::{Value, json};

use crate::host::{Host, end, report, with, work};

fn read(name: &str, text: &str, nodes: &Value) -> Result<Stubs, String> {
    let file = File { name: name.into(), bytes: text.into() };
    let spec = report(nodes.clone()).spec().expect("a spec").clone();
    Stubs::read(&file, &spec).map_err(|found| found.to_string())
}

/// Runs these nodes with a YAML stub file, which `text` is but for its version.
#[track_caller]
fn run(nodes: &Value, text: &str) -> Host {
    let stubs = read("stubs.yaml", &format!("version: 1\n{text}"), nodes).expect("stubs");
    let start = json!(Start { stubs: Some(stubs), ..Start::new("r1", Data::empty()) });
    let host = Host::start_with(nodes.clone(), serde_json::from_value(start).expect("a start"));
    assert_eq!((&host.tasks, host.machine.outstanding()), (&vec![], vec![]));
    host
}

impl Host {
    pub fn test_failures(&self) -> Vec<String> {
        let test = self.machine.test_result().expect("a stubbed run that has ended");
        assert_eq!(test.passed, test.failures.is_empty());
        test.failures
    }

    #[track_caller]
    fn assert_test_fails(&self, part: &str) {
        let failures = self.test_failures();
        assert!(matches!(&failures[..], [one] if one.contains(part)), "{failures:?}");
    }
}

fn fix_until_it_passes() -> Value {
    json!({
        "test": work(json!({"onFailure": "fix"})),
        "fix": {"type": "agent", "agentRef": "fixer", "next": "test"},
        "end": end(&["nodes.test.output.result"]),
    })
}

fn waits() -> Value {
    let timed = |node| with(node, json!({"title": "Well?", "timeout": "3d", "onTimeout": "late"}));
    json!({
        "paid": timed(json!({"type": "signal", "name": "paid", "onReceive": "pick"})),
        "pick": timed(json!({"type": "humanDecision", "options": [
            {"label": "A", "value": "a", "next": "approve"}, {"label": "B", "value": "b", "next": "late"},
        ]})),
        "approve": timed(json!({
            "type": "humanApproval", "approverCount": {"literal": 3}, "onApprove": "end", "onReject": "late",
        })),
        "late": {"type": "terminate", "status": "TIMED_OUT"},
        "end": end(&["nodes.paid.output", "nodes.approve.output.resolvedBy"]),
    })
}

#[test]
fn a_shell_stub_gets_the_usual_fields_in_agreement_with_its_own() {
    let output = |fields: Value, stub: &str| {
        let a = work(with(fields, json!({"onFail": "warn"})));
        let nodes = json!({"a": a, "end": end(&["nodes.a.output"])});
        run(&nodes, &format!("nodes: {{a: {stub}}}")).result()["nodes.a.output"].take()
    };
    assert_eq!(
        output(json!({}), "{result: 7, output: {filesChanged: [a]}}"),
        json!({
            "passed": true, "exitCode": 0, "summary": "shell step passed (exit 0; 1 files changed)",
            "persisted": true, "filesChanged": ["a"], "jobId": "stub-1", "result": 7,
        })
    );
    for (fields, stub, passed, exit_code) in [
        (json!({}), "{exitCode: 3}", false, 3),
        (json!({}), "{output: {passed: false}}", false, 1),
        (json!({"passExitCodes": [3]}), "{exitCode: 3}", true, 3),
    ] {
        let output = output(fields, stub);
        assert_eq!(json!([output["passed"], output["exitCode"]]), json!([passed, exit_code]));
    }
}

#[test]
fn a_list_serves_visits_in_turn_and_each_expectation_can_fail_the_test() {
    let stubs = "nodes: {test: [{exitCode: 1}, {error: no disk}, {result: 7}], fix: {}}\n";
    let expecting =
        |expect: &str| run(&fix_until_it_passes(), &format!("{stubs}expect: {{{expect}}}"));
    let all = "status: success, result: {nodes.test.output.result: 7}, \
               path: [test, fix, test, fix, test, end]";
    assert_eq!(expecting(all).test_failures(), [""; 0]);
    expecting("status: FAILED").assert_test_fails("the status is SUCCESS, not FAILED");
    expecting("result: {}").assert_test_fails(r#"is {"nodes.test.output.result":7}, not {}"#);
    expecting("error: disk").assert_test_fails(r#"which lacks "disk""#);
    expecting("path: [test, end]").assert_test_fails(r#"has "fix" at position 2, not "end""#);
    expecting("path: [test]").assert_test_fails("not its end; it is [test, fix, test, fix,");
}

#[test]
fn a_failed_run_passes_only_if_that_is_expected() {
    let nodes = json!({"a": work(json!({"onFail": {"retry": 1}})), "end": end(&[])});
    let host = run(&nodes, "nodes: {a: {error: no disk}}");
    host.assert_test_fails("the status is FAILED");
    assert_eq!(host.statuses("a").len(), 2);
    let expect = "expect: {status: FAILED, error: no disk, path: [a]}";
    let host = run(&nodes, &format!("nodes: {{a: {{error: no disk, permanent: true}}}}\n{expect}"));
    assert_eq!((host.test_failures(), host.statuses("a").len()), (vec![], 1));
}

#[test]
fn a_gap_in_the_stubs_fails_the_test_whatever_handles_or_expects_failures() {
    let expect = "expect: {status: FAILED}";
    let host = run(&fix_until_it_passes(), &format!("nodes: {{fix: {{}}}}\n{expect}"));
    host.assert_test_fails(r#"the shell node "test" has no stub"#);
    assert_eq!(host.statuses("fix"), []);
    let host = run(&fix_until_it_passes(), "nodes: {test: [{exitCode: 1}], fix: {}}");
    host.assert_test_fails(r#""test" needs stub number 2, and its list has 1"#);
    run(&waits(), expect).assert_test_fails(r#"the signal node "paid" has no stub"#);
}

#[test]
fn signals_answers_and_timeouts_are_played_at_once() {
    let with_answers = |pick: &str, approve: &str| {
        let nodes = format!("nodes: {{paid: {{signal: 7}}, pick: {pick}, approve: {approve}}}");
        run(&waits(), &nodes)
    };
    let first = "{answer: {choose: a}}";
    assert_eq!(
        with_answers(first, "{answer: approve, by: ana}").result(),
        json!({"nodes.paid.output": 7, "nodes.approve.output.resolvedBy": "ana"})
    );
    for (stub, status) in
        [("{answer: reject}", Status::Success), ("{timeout: true}", Status::TimedOut)]
    {
        let host = with_answers(first, stub);
        assert_eq!(
            (host.statuses("approve"), host.machine.status()),
            (vec![status], Status::TimedOut)
        );
    }
    with_answers("{answer: {choose: c}}", first).assert_test_fails("not one of the options: a, b");
    with_answers(first, first).assert_test_fails("wants an approval or a rejection");
}

#[test]
fn a_stub_for_one_branch_wins_and_a_wait_that_times_out_takes_no_signal() {
    let nodes = json!({
        "each": {"type": "fanOut", "over": {"literal": [0, 1, 2]}, "subgraph": "a", "join": "end", "pluck": "result"},
        "a": {"type": "signal", "name": "go", "timeout": "1h", "onReceive": "one", "onTimeout": "one"},
        "one": end(&["nodes.a.output"]),
        "end": end(&["nodes.each.output.plucked"]),
    });
    let host = run(&nodes, "nodes: {'each[0]/a': {timeout: true}, a: [{signal: 1}, {signal: 2}]}");
    let plucked = json!([{}, {"nodes.a.output": 1}, {"nodes.a.output": 2}]);
    assert_eq!(host.result()["nodes.each.output.plucked"], plucked);
}

#[test]
fn a_retry_of_a_stubbed_run_takes_the_next_stub_and_does_no_work() {
    let nodes = json!({"a": work(json!({})), "end": end(&["nodes.a.output.result"])});
    let mut host =
        run(&nodes, "nodes: {a: [{exitCode: 1}, {result: 7}]}\nexpect: {path: [a, a, end]}");
    host.retry();
    assert_eq!(host.result(), json!({"nodes.a.output.result": 7}));
    assert_eq!((host.test_failures(), host.tasks), (vec![], vec![]));
}

#[test]
fn a_file_that_does_not_fit_its_workflow_is_refused_with_its_line() {
    let nodes = with(fix_until_it_passes(), waits());
    let refusal = |text: &str| read("stubs.yaml", text, &nodes).unwrap_err();
    for (stubs, cause) in [
        ("tset: {}", r#"no node "tset"; did you mean "test"?"#),
        ("end: {}", "a terminate node runs as usual"),
        ("'test[0]/fix': {}", r#""test[0]" is not a branch"#),
        ("test: {passed: false}", "unknown field `passed`"),
        ("test: [{}, {answer: approve}]", "nodes.test[1]: answer does not fit this shell stub"),
        ("test: {error: x, result: 1}", "result does not fit"),
        ("test: {output: 7}", "is an object"),
        ("test: 7", "expected a stub"),
        ("fix: {exitCode: 1}", "exitCode does not fit this agent stub"),
        ("paid: {result: 1}", "give signal, or timeout"),
        ("approve: {answer: approve, timeout: true}", "answer does not fit"),
    ] {
        let found = refusal(&format!("version: 1\nnodes:\n  {stubs}\n"));
        assert!(found.starts_with("3:") && found.contains(cause), "{found}");
    }
    assert!(refusal("nodes: {}").contains("needs a version"));
    assert!(refusal("version: 2\nnew: 1").contains("has version 2"));
    assert!(refusal("version: 1\nexpects: {}").contains("unknown field `expects`"));
    let deep = format!(r#"{{"version": 1, "input": {}{}}}"#, "[".repeat(115), "]".repeat(115));
    assert!(read("stubs.json", &deep, &nodes).unwrap_err().contains("nested deeper"));
    let twice = "{\"version\": 1,\n\"nodes\": {\"test\": {}, \"test\": {}}}";
    assert!(read("stubs.json", twice, &nodes).unwrap_err().starts_with("2:"));
}

#[test]
fn json_and_yaml_read_alike_however_they_are_saved_and_no_damage_panics() {
    let nodes = fix_until_it_passes();
    let yaml = "version: 1\nnodes:\n  test:\n    - error: |\n        no\n    - result: null\n";
    let json = json!({"version": 1, "nodes": {"test": [{"error": "no\n"}, {"result": null}]}});
    let json = format!("{json:#}").replace("  ", "\t");
    let clean = read("a.yaml", yaml, &nodes).unwrap();
    let rng = &mut fastrand::Rng::with_seed(1);
    for (name, text) in [("a.yml", yaml), ("A.JSON", &json)] {
        let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(read(name, &saved, &nodes).as_ref(), Ok(&clean));
        for _ in 0..200 {
            let mut damaged = text.to_owned();
            let position = rng.usize(..text.len());
            damaged
                .replace_range(position..=position, rng.choice(["", "[", "}", ":", "7"]).unwrap());
            if let Ok(stubs) = read(name, &damaged, &nodes) {
                assert_eq!(serde_json::from_value::<Stubs>(json!(stubs)).unwrap(), stubs);
            }
        }
    }
}
