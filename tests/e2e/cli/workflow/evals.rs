//! `eval` nodes.

use sandstep_testkit::{ChatServer, Reply};
use serde_json::{Value, json};

use super::{CATALOG, end, in_sequence, model, nodes_of};
use crate::cli::user::{Run, User};
use crate::site::{Site, assert_mentions, text};
use crate::step::busybox;

fn eval(target: Value, scorers: Value) -> Value {
    json!({"type": "eval", "target": {"literal": target}, "scorers": scorers})
}

#[track_caller]
fn assert_blocked(node: &Value, cause: &str) {
    let output = &node["output"];
    let verdict = ["passed", "floorPassed", "score"].map(|key| &output[key]);
    assert_eq!(json!(verdict), json!([false, false, 0]), "{node}");
    assert_mentions(text(&output["decision"]["reason"]), cause);
}

#[test]
fn each_scorer_of_the_floor_can_block() {
    let floor = |class, expr| {
        json!([{"kind": "assert", "expr": expr}, {"kind": "assert", "expr": "true"},
               {"kind": "policy", "riskClass": class}, {"kind": "pii"}, {"kind": "trajectory"}])
    };
    let user = User::with_spec(in_sequence(json!({
        "good": eval(json!({"n": 2, "to": "+44 20 7946 0958"}), floor("low", "$.n > 1")),
        "false": eval(json!({"n": 1}), floor("low", "$.n > 1")),
        "raises": eval(json!({}), floor("low", "$.n > 1")),
        "outside": eval(json!({}), floor("low", "nodes.good.output.passed")),
        "risky": eval(json!({}), floor("high", "true")),
        "unknown": eval(json!({}), floor("other", "true")),
        "leaks": eval(json!(["ana@example.com", {"by": "EMP-123456"}]), floor("low", "true")),
        "step": {"type": "step", "step": "runEvalNode", "config": {"scorers": [{"kind": "pii"}]},
                 "inputs": {"target": {"literal": "078-05-1120"}}},
        "absent": {"type": "eval", "target": {"from": "typo"}, "scorers": [{"kind": "pii"}]},
        "misplaced": {"type": "step", "step": "runEvalNode", "config": {"scorers": [{"kind": "pii"}], "target": "x"}},
    })))
    .with_catalog(
        "[risk_classes]\nlow.approvals = 0\nhigh.approvals = 1\n\
         [pii]\npatterns.badge = 'EMP-\\d{6}'\ndisable = ['phone']",
    );
    let nodes = nodes_of(&mut user.run_catalog(&[]));
    let mut good = nodes["good"]["output"].clone();
    assert_eq!(good["results"].take().as_array().map(Vec::len), Some(5));
    assert_eq!(
        good,
        json!({
            "passed": true, "summary": "eval passed: no scorer blocks it", "floorPassed": true,
            "decision": {"blocked": false, "reason": "no scorer blocks it"}, "score": 1,
            "perAxis": {"assert": 1, "assert#2": 1, "policy:low": 1, "pii": 1},
            "errors": {"trajectory": "the run has recorded no tool call"}, "results": null,
        })
    );
    for (id, cause) in [
        ("false", "assert failed: the expression is false"),
        ("raises", "assert failed: "),
        ("outside", "assert failed: the expression is false"),
        ("risky", "\"high\" needs 1 approval"),
        ("unknown", "no risk class \"other\""),
        ("leaks", "pii failed: it matches badge, email"),
        ("step", "it matches ssn"),
        ("absent", "the target is missing"),
    ] {
        assert_blocked(&nodes[id], cause);
    }
    assert_mentions(text(&nodes["misplaced"]["error"]), "give target as an input");
    assert!(!nodes["leaks"].to_string().contains("ana@"));
}

#[test]
fn a_block_is_a_gate_failure() {
    for (on_fail, status) in [("warn", 0), ("block", 1)] {
        let mut node = eval(json!("ana@example.com"), json!([{"kind": "pii"}]));
        node["onFail"] = json!(on_fail);
        node["next"] = json!("end");
        let user =
            User::with_spec(json!({"a": node, "end": end("nodes.a.error")})).with_catalog("");
        let printed = user.run_catalog(&[]).exits(status);
        assert_mentions(&printed.stderr, "eval blocked: pii failed");
        assert_eq!(printed.json()["result"]["value"], Value::Null);
    }
}

#[test]
fn a_judge_blocks_only_when_it_is_not_advisory_and_is_not_asked_past_a_failed_floor() {
    let server = ChatServer::start();
    let catalog =
        model("evalJudge", &server) + "[rubrics.plain]\ntext = 'No jargon.'\nthreshold = 0.75";
    let judged = |target: &str, rubric, advisory: bool, reply: Reply| {
        server.set_replies([reply]);
        let mut node =
            eval(json!(target), json!([{"kind": "judge", "rubricRef": rubric}, {"kind": "pii"}]));
        node["judgeAdvisory"] = json!(advisory);
        let user = User::with_spec(in_sequence(json!({"a": node}))).with_catalog(&catalog);
        let output = nodes_of(&mut user.run_catalog(&[]))["a"]["output"].take();
        let error = output["errors"][format!("judge:{rubric}")].as_str().unwrap_or_default();
        (json!([output["passed"], output["score"]]), error.to_owned())
    };
    let score = |score: f64| Reply::text(json!({"score": score, "reason": "so so"}));

    assert_eq!(judged("a\nb", "plain", false, score(0.75)).0, json!([true, 0.75]));
    let asked = server.requests().remove(0).1;
    assert_mentions(text(&asked["messages"][0]["content"]), "No jargon.");
    assert_mentions(text(&asked["messages"][0]["content"]), "\n\"a\\nb\"\n");
    for advisory in [true, false] {
        assert_eq!(judged("a", "plain", advisory, score(0.5)).0, json!([advisory, 0.5]));
        for (rubric, reply, cause) in [
            ("plain", Reply::text("Lovely!"), "no JSON object with a score"),
            ("plain", Reply::error(400, "too long"), "too long"),
            ("other", score(1.0), "no rubric \"other\""),
        ] {
            let (verdict, error) = judged("a", rubric, advisory, reply);
            assert_eq!(verdict, json!([advisory, 1]));
            assert_mentions(&error, cause);
        }
    }
    assert_eq!(judged("ana@example.com", "plain", true, score(1.0)).0, json!([false, 0]));
    assert_eq!(server.requests().len(), 0);
}

#[test]
fn a_gate_tests_its_candidate_and_pushes_nothing() {
    let site = Site::start();
    let tip = site.remote.commit("fixed", &[("ok", "")]);
    let gated = |branch: Value, gates: &[&str]| {
        let scorers = gates.iter().map(|gate| json!({"kind": "gate", "gate": gate})).collect();
        let mut node = eval(Value::Null, scorers);
        if !branch.is_null() {
            node["candidateRef"] = json!({"literal": branch});
        }
        node
    };
    let mut replaced = gated(json!("main"), &["sh"]);
    replaced["scorers"][0]["command"] = json!("test -e README.md");
    let mut misspelt = replaced.clone();
    misspelt["candidateRef"]["literal"] = json!("mian");
    let mut lost = replaced.clone();
    lost["candidateRef"] = json!({"from": "typo"});
    let image = busybox();
    let user = User::with_spec(in_sequence(json!({
        "candidate": gated(json!("fixed"), &["sh", "json"]),
        "own": gated(Value::Null, &["sh"]),
        "replaced": replaced,
        "misspelt": misspelt,
        "lostStep": {"type": "step", "step": "runEvalNode", "config": {"scorers": lost["scorers"]},
                     "inputs": {"candidateRef": lost["candidateRef"]}},
        "lost": lost,
        "unknown": gated(Value::Null, &["other"]),
    })))
    .with_catalog(&format!(
        "[steps.sh]\ntype = 'shell'\nimage = {image:?}\ncommand = 'touch litter; ls ok'\n\
         [steps.json]\ntype = 'containerStep'\nimage = {image:?}\n\
         command = '''test -e repo/ok && echo '{{\"passed\": true}}' '''"
    ));
    let nodes = nodes_of(&mut user.run_on(&site, &["--catalog", CATALOG, "--branch", "work"]));
    assert_eq!(
        nodes["candidate"]["output"]["perAxis"],
        json!({"gate:sh": 1, "gate:json": 1}),
        "{nodes}"
    );
    assert_eq!(nodes["replaced"]["output"]["passed"], true, "{nodes}");
    assert_blocked(&nodes["own"], "ok: No such file");
    assert_blocked(&nodes["misspelt"], "there is no branch mian");
    assert_blocked(&nodes["lost"], "candidateRef is null");
    assert_blocked(&nodes["lostStep"], "candidateRef is null");
    assert_blocked(&nodes["unknown"], "no step \"other\"");
    assert_eq!([site.remote.tip("fixed"), site.remote.tip("work")], [Some(tip), None]);
}
