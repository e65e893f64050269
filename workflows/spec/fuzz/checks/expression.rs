//! The input is an expression of a spec or, after the prefix `when:`, a condition of a flow.

use sandstep_workflow::flow::File;
use sandstep_workflow::{Data, Expression, Machine, Report, Start};
use serde_json::{Value, json};

/// The words of the error for text that is nested too deeply, which added brackets can cause.
const TOO_DEEP: &str = "nested deeper";
/// A flow refuses a longer condition.
const MAX_CONDITION_CHARS: usize = 4096;

/// Panics if brackets, spaces or a double negation change a value, or if a printed value reads back
/// as another.
pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    match text.strip_prefix("when:") {
        Some(condition) => check_condition(condition),
        None => check_expression(text),
    }
}

/// What an expression or a condition can read: one value of each kind, under `v`.
fn context() -> Data {
    let values = json!({
        "n": 2, "big": 1e308, "s": "héllo", "yes": true, "nil": null, "list": [1, [2]], "map": {"a b": 0}
    });
    json!({"v": values}).into()
}

fn check_expression(text: &str) {
    let context = context();
    let expression = Expression::new(text);
    let padded = Expression::new(&format!(" {text}\n"));
    assert_eq!(padded.syntax_error().is_some(), expression.syntax_error().is_some());
    if expression.syntax_error().is_some() {
        return;
    }
    let outcome = expression.evaluate(&context);
    assert_eq!(padded.evaluate(&context), outcome);

    let negated_twice = Expression::new(&format!("!!({text})"));
    if let Some(error) = negated_twice.syntax_error() {
        assert!(error.to_string().contains(TOO_DEEP), "{error}");
        return;
    }
    assert_eq!(negated_twice.holds(&context), expression.holds(&context));
    assert_eq!(Expression::new(&format!("({text})")).evaluate(&context), outcome);

    let Ok(Some(value)) = outcome else { return };
    if let Some(literal) = literal_for(&value) {
        let compared = Expression::new(&format!("({text}) == {literal}"));
        assert_eq!(compared.holds(&context), Ok(true), "it differs from {literal}");
    }
    // The two languages have different escapes.
    if !text.contains('\\')
        && let Ok(as_json @ (Value::Number(_) | Value::String(_))) = serde_json::from_str(text)
    {
        assert_eq!(value, Data::from(as_json));
    }
}

/// `None` for a list or an object, which the language cannot write.
fn literal_for(value: &Data) -> Option<String> {
    match value {
        Data::Null | Data::Bool(_) => Some(value.to_string()),
        Data::Number(number) => {
            assert!(number.as_f64().is_finite());
            Some(number.to_string())
        }
        Data::Text(text) => Some(format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"))),
        Data::List(_) | Data::Object(_) => None,
    }
}

#[derive(Debug, PartialEq)]
enum Outcome {
    /// The flow is invalid, with these findings.
    Refused(String),
    /// The run failed with this message.
    Failed(String),
    Truth(bool),
}

fn check_condition(text: &str) {
    let negated = format!("not ( {text} )");
    if negated.chars().count() > MAX_CONDITION_CHARS {
        return;
    }
    let expected = match run_condition(text) {
        Outcome::Refused(_) => return,
        Outcome::Truth(truth) => Outcome::Truth(!truth),
        failed @ Outcome::Failed(_) => failed,
    };
    match run_condition(&negated) {
        Outcome::Refused(findings) => assert!(findings.contains(TOO_DEEP), "{findings}"),
        outcome => assert_eq!(outcome, expected),
    }
}

/// Starts a flow that sleeps if the condition is true, and otherwise ends at once.
fn run_condition(condition: &str) -> Outcome {
    let flow = json!({
        "workflow": "main",
        "params": {"v": 1},
        "steps": {},
        "flow": [
            {"name": "a", "sleep_sec": 1, "condition": condition, "then": "done"},
            {"name": "done", "terminal": true},
        ],
    });
    let file = File { name: "main.yaml".into(), bytes: flow.to_string().into() };
    let report = Report::of_flow(&file, None, Vec::new);
    let Some(spec) = report.runnable() else {
        return Outcome::Refused(report.findings().iter().map(ToString::to_string).collect());
    };
    let start = Start::new("r1", context());
    let (machine, _) = Machine::start(spec.clone(), start, 0).expect("the context is small");
    match machine.ending() {
        None => Outcome::Truth(true),
        Some(ending) => ending.error.clone().map_or(Outcome::Truth(false), Outcome::Failed),
    }
}

#[test]
fn seeds_pass() {
    sandstep_fuzzing::check_seeds(env!("CARGO_MANIFEST_DIR"), "expression", check);
}

#[test]
fn the_flow_around_a_condition_tells_the_outcomes_apart() {
    assert_eq!(run_condition("v.n == 2"), Outcome::Truth(true));
    assert_eq!(run_condition("v.n == 3"), Outcome::Truth(false));
    assert!(matches!(run_condition("v.absent"), Outcome::Failed(_)));
    assert!(matches!(run_condition("v.n ="), Outcome::Refused(_)));
}
