//! JSON Schemas, and strict JSON.

use super::*;

fn fits(schema: Value, value: Value) -> Result<(), String> {
    Contract::try_from(schema)?.check(&value.into()).map_err(|violation| violation.to_string())
}

#[test]
fn a_flows_trigger_and_result_must_fit_with_no_coercion() {
    let text = flow(
        &["name: a, op: work, output: x, then: done"],
        "result: x\ninput_schema: {properties: {n: {type: integer}}}\noutput_schema: {type: boolean}",
    );
    let host = start(&text, json!({"n": "1"}));
    assert_eq!(host.failure(), json!([null, "INPUT_CONTRACT_FAILED", "CONTRACT_VIOLATION"]));
    host.assert_failed("at /n, want integer, but got string");
    for (result, status) in [(json!(true), "COMPLETED"), (json!(1), "FAILED")] {
        let mut host = start(&text, json!({"n": 1}));
        host.give("a", result);
        assert_eq!(host.end()[0], status);
        assert!(
            status == "COMPLETED"
                || host.failure() == json!([null, "RESULT_FAILED", "CONTRACT_VIOLATION"])
        );
    }
}

#[test]
fn references_resolve_within_the_schema() {
    for schema in [
        json!({"$ref": "#/$defs/n", "$defs": {"n": {"type": "number"}}}),
        json!({"$ref": "#n", "$defs": {"n": {"$anchor": "n", "type": "number"}}}),
        json!({"$id": "https://example.com/top", "$ref": "inner", "$defs": {"n": {"$id": "inner", "type": "number"}}}),
        json!({"$id": "https://example.com/top", "$ref": "list", "$defs": {
            "own": {"$dynamicAnchor": "item", "type": "number"},
            "list": {"$id": "list", "$dynamicRef": "#item", "$defs": {"any": {"$dynamicAnchor": "item"}}},
        }}),
    ] {
        assert_eq!(fits(schema.clone(), json!(1)), Ok(()));
        assert_eq!(fits(schema, json!("1")), Err("want number, but got string".into()));
    }
    let beside = concat!("file://", env!("CARGO_MANIFEST_DIR"), "/../../docs/workflow.schema.json");
    for (keyword, to) in [
        ("$ref", "https://example.com/other"),
        ("$ref", beside),
        ("$ref", "other.json"),
        ("$dynamicRef", "https://example.com/o#a"),
    ] {
        let error = fits(json!({keyword: to}), json!(1)).unwrap_err();
        assert!(error.contains("must lead into the schema itself"), "{error}");
    }
    for (schema, cause) in [
        (json!({"type": "text"}), "not a JSON Schema"),
        (json!({"$schema": "http://json-schema.org/draft-07/schema#"}), "2020-12"),
        (json!({"$ref": "#/$defs/absent"}), "not found"),
        (json!({"$ref": "#"}), "cycle"),
        (json!({"const": "x".repeat(256 << 10)}), "256 KiB"),
    ] {
        let error = fits(schema, json!(1)).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_large_value_gets_a_verdict_and_no_list_of_faults() {
    let schema = || json!({"items": {"type": "string"}});
    assert_eq!(fits(schema(), json!(vec![0; 100])).unwrap_err().matches("want").count(), 3);
    assert_eq!(fits(schema(), json!(vec![0; 100_000])), Err("it is too large to say where".into()));
}

#[test]
fn strict_json_has_no_key_twice_and_only_finite_numbers() {
    let read = |text| serde_json::from_str::<Strict>(text).map_err(|error| error.to_string());
    assert!(read(r#"[{"a": 1}, {"a": {"a": 2}}]"#).is_ok());
    assert!(
        read(r#"[{"b": {"a": 1, "\u0061": 2}}]"#).unwrap_err().contains("\"a\" is given twice")
    );
    assert!(["NaN", "Infinity", "1e999"].iter().all(|text| read(text).is_err()));
}

#[test]
fn a_check_is_bounded_in_time_and_depth() {
    let kind = |kind| json!({"properties": {"kind": {"const": kind}, "child": {"$ref": "#"}}});
    let tree = |depth| {
        (0..depth).fold(json!({"kind": "a"}), |child, _| json!({"child": child, "kind": "a"}))
    };
    let recursive = || json!({"oneOf": [kind("a"), kind("b")], "format": "email"});
    assert_eq!(fits(recursive(), tree(8)), Ok(()));
    assert!(fits(recursive(), tree(60)).unwrap_err().contains("steps"));

    let link = |n: usize| (n.to_string(), json!({"$ref": format!("#/$defs/{}", n + 1)}));
    let links: Value = (0..500).map(link).chain([("500".into(), kind("a"))]).collect();
    let long = json!({"$ref": "#/$defs/0", "$defs": links});
    assert!(fits(long, tree(100)).unwrap_err().contains("too deep"));
    assert!(
        fits(json!({"allOf": vec![json!({"pattern": "a"}); 101]}), json!(1))
            .unwrap_err()
            .contains("100 patterns")
    );
}
