use sandstep_workflow::{Data, ExprError, Expression};
use serde_json::{Value, json};

fn evaluate(text: &str) -> Result<Option<Value>, ExprError> {
    let context = json!({
        "x": 5, "s": "hi", "nil": null, "list": [1, {"k": 2}], "same": [1.0, {"k": 2}], "none": [],
        "o": {"a.b": 7, "length": 9}, "p": {"length": 9, "a.b": 7}, "$v": 1, "_v": 2, "my-node": 1,
    });
    Ok(Expression::new(text).evaluate(&Data::from(context))?.map(|value| json!(value)))
}

#[track_caller]
fn all(expected: Value, texts: &[&str]) {
    for text in texts {
        assert_eq!(evaluate(text), Ok(Some(expected.clone())), "{text}");
    }
}

#[test]
fn arithmetic_has_the_usual_precedence_and_whole_results_have_no_fraction() {
    all(
        json!(7),
        &["1 + 2 * 3", "(1 + 2.5) * 2", "10 - 2 - 1", "28 / 2 / 2", "x- -2", "x-1+3", "--7"],
    );
    all(json!(-0.5), &["-1 / 2", "-0.5"]);
}

#[test]
fn paths_take_dots_brackets_and_a_lists_length() {
    all(
        json!(2),
        &[
            "list[1].k",
            "list.1.k",
            "list[1]['k']",
            r#"list[ 1 ]["k"]"#,
            "list.length",
            "_v",
            "$v + 1",
        ],
    );
    all(json!(16), &["o['a.b'] + o.length"]);
    for text in
        ["nope", "nope.a.b", "nil.a", "x.a", "s.length", "list[2]", "list.k", "list.length.a"]
    {
        assert_eq!(evaluate(text), Ok(None), "{text}");
    }
}

#[test]
fn strings_take_either_quote_and_escapes() {
    all(json!("a\n\t'\"\\q"), &[r#"'a\n\t\'"\\\q'"#, r#""a\n\t'\"\\q""#]);
}

#[test]
fn plus_joins_strings_and_spells_a_number_only_where_a_string_is_surely_meant() {
    all(json!("hihi"), &["s + s", "'h' + 'i' + s", "s + (nope ?? s)"]);
    all(json!("hi5"), &["'hi' + x", "'' + s + x", "s + '' + x", "('' + s) + x", "'hi' + (2 + 3)"]);
    all(json!("6.0.5"), &["x + 1 + '.' + 1 / 2", "'' + 6 + '.0.' + x"]);
    for text in ["s + 1", "x + s", "s + 1 + '!'", "(nope ?? '1') + 1"] {
        assert_eq!(evaluate(text), Err(ExprError::AmbiguousSum), "{text}");
    }
    for (text, kind) in
        [("s + nope", "a missing value"), ("nil + 'a'", "null"), ("s + s + list", "a list")]
    {
        assert_eq!(evaluate(text), Err(ExprError::NotJoinable(kind)), "{text}");
    }
}

#[test]
fn a_joined_string_has_up_to_a_mebibyte() {
    let context = Data::from(json!({"half": "é".repeat(1 << 18)}));
    let join = |text| Expression::new(text).evaluate(&context);
    assert_eq!(join("half + half").unwrap().unwrap().as_str().map(str::len), Some(1 << 20));
    assert_eq!(join("half + half + 1"), Err(ExprError::TooLong));
}

#[test]
fn equality_is_by_content_and_never_converts() {
    all(
        json!(true),
        &[
            "1 == 1.0",
            "list == same",
            "o == p",
            "s == 'hi'",
            "1 != '1'",
            "0 != false",
            "'' != null",
        ],
    );
    all(json!(false), &["list == none", "true == 1", "0 == null"]);
}

#[test]
fn missing_counts_as_null_only_against_the_literal() {
    all(json!(true), &["nope == null", "null == nope", "nil == null", "x != null", "nope != nil"]);
    all(json!(false), &["nope != null", "nope == nil"]);
}

#[test]
fn logic_gives_booleans_and_stops_early() {
    all(
        json!(true),
        &[
            "x || nope < 1",
            "0 || s",
            "x && none",
            "!!o",
            "!nope",
            "!''",
            "!0",
            "!nil",
            "true || false && false",
        ],
    );
    all(json!(false), &["nope && nope < 1", "0 || ''", "!none"]);
    all(json!(true), &["x > 4 && x >= 5 && x <= 5 && x < 6 && !(x < 5)"]);
}

#[test]
fn the_default_replaces_only_null_and_missing_and_binds_between_and_and_comparison() {
    all(json!(3), &["nope ?? 3", "nil ?? nope ?? 3", "3 ?? nope < 1", "nope ?? 1 + 2"]);
    all(json!(0), &["0 ?? 3"]);
    all(json!(false), &["false ?? 3", "x ?? 1 && 0"]);
}

#[test]
fn operators_on_other_than_numbers_are_type_errors_found_only_by_evaluation() {
    for text in [
        "nope < 3",
        "s - s",
        "s + s - 1",
        "nil + 1",
        "nil * 2",
        "'a' < 'b'",
        "-s",
        "true - 1",
        "my-node",
    ] {
        assert_eq!(Expression::new(text).syntax_error(), None, "{text}");
        assert!(matches!(evaluate(text), Err(ExprError::NotANumber { .. })), "{text}");
    }
    assert_eq!(evaluate("1 / (x - 5)"), Err(ExprError::DivisionByZero));
    assert_eq!(evaluate(&format!("{0} * {0}", "9".repeat(200))), Err(ExprError::Overflow));
}

#[test]
fn a_syntax_error_names_the_cause_and_the_character() {
    for (text, message) in [
        ("x === 5", "compare with == or !=, at character 5"),
        ("x = 5", "compare with == or !=, at character 3"),
        ("s.trim()", "no function calls, at character 7"),
        ("1 < x < 9", "cannot be chained"),
        ("'é' == 'open", "never closed, at character 8"),
        ("(x", "expected )"),
        ("x +", "expected a value"),
        ("x 1", "expected an operator"),
        ("list[x]", "expected an index"),
        ("o.", "expected a key"),
        ("1.2.3", "not a number"),
    ] {
        let error = evaluate(text).unwrap_err().to_string();
        assert!(error.contains(message), "{text}: {error}");
    }
}

#[test]
fn nesting_is_bounded_and_length_is_not_nesting() {
    let nested = |depth| format!("{}1{}", "(".repeat(depth), ")".repeat(depth));
    all(json!(1), &[&nested(64)]);
    for text in [nested(65), nested(100_000), "!".repeat(100_000)] {
        assert!(evaluate(&text).unwrap_err().to_string().contains("limit of 64"));
    }
    all(json!(50_001), &[&format!("1{}", "+1".repeat(50_000))]);
}
