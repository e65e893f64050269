//! The language of conditions.

use super::*;

pub fn text(condition: &str) -> String {
    flow(
        &[&format!("name: a, sleep_sec: 1, condition: {}, then: done", json!(condition))],
        "params: {v: 1}",
    )
}

/// Its truth, or the failure's message.
pub fn truth(condition: &str) -> Result<bool, String> {
    let v = json!({"n": 2, "s": "héllo", "list": [1, [2]], "none": [], "map": {"a": 1, "b": 2}, "nil": null, "not-set": 0, "box": {"length": 3, "é": 1}, "same": {"b": 2, "a": 1.0}});
    match start(&text(condition), json!({"v": v})).machine.ending() {
        None => Ok(true),
        Some(ending) => ending.error.clone().map_or(Ok(false), Err),
    }
}

#[test]
fn conditions_are_true_or_false() {
    for condition in [
        "true and True and not false and not False",
        "1 < v.n <= 2 != 3",
        "v.n == 2.0 and -1e1 < 0 and 'a' < \"b\"",
        "v.map == v.same and v.list == [1, [2],] and v.list.1.0 == v.list[1][0]",
        "2 in [1, 2] and 'll' in v.s and 'a' in v.map and 3 not in v.list and 1 not in v.map",
        "len(v.s) == 5 and len(v.map) == len(v.list)",
        "exists(v.nil) and exists('v.n') and not exists(v.n.deeper)",
        "v.nil == None and v.nil == null",
        "true or v.absent",
        "false and false or true",
        "not v.n == 3",
        "v.list",
        "not exists(v.list.length) and not exists(v.list['length']) and v.box.length == 3",
    ] {
        assert_eq!(truth(condition), Ok(true), "{condition}");
    }
    for condition in [
        "v.none",
        "v.nil",
        "v.not-set",
        "''",
        "1 == '1'",
        "true == 1",
        "3 > v.n > 2",
        "false and v.absent",
        "false and (false or true)",
    ] {
        assert_eq!(truth(condition), Ok(false), "{condition}");
    }
    for (condition, cause) in [
        ("v.absent == null", "v.absent has no value"),
        ("v.s > 1", "a string and a number have no order"),
        ("v.list.length == 2", "a list has no fields; use len()"),
        ("len(v.n)", "len() needs"),
        ("1 in v.n", "in needs"),
    ] {
        assert!(truth(condition).is_err_and(|error| error.contains(cause)), "{condition}");
    }
}

#[test]
fn a_syntax_error_says_what_to_write() {
    for (condition, cause) in [
        ("v && v", "write and, or and not"),
        ("v = 1", "compare with =="),
        ("v is None", "there is no is"),
        ("print(v)", "the only functions"),
        ("(v", "expected )"),
        ("v not v", "expected in"),
        (&"(".repeat(40), "limit of 32"),
        (&"not ".repeat(400), "limit of 32"),
    ] {
        assert_refused(&report_with(&text(condition), SERVICES, &[]), &["EXPR_SYNTAX", cause]);
    }
}

#[test]
fn any_text_is_refused_or_has_a_truth_that_not_turns_round() {
    let words = [
        "v.n", "v.s", "v.none", "1", "'l'", "not", "in", "and", "or", "<", "==", "(", ")", "[",
        "]", ",", "len(", "exists(", "é", ".",
    ];
    let mut random = fastrand::Rng::with_seed(10);
    let mut sound = 0;
    for _ in 0..1500 {
        let condition =
            Vec::from_iter((0..random.usize(1..6)).map(|_| words[random.usize(..words.len())]))
                .join(" ");
        if report_with(&text(&condition), SERVICES, &[]).runnable().is_some() {
            sound += 1;
            assert_eq!(
                truth(&format!("not ({condition})")),
                truth(&condition).map(|holds| !holds),
                "{condition}"
            );
        }
    }
    assert!(sound > 50, "{sound}");
}
