//! YAML, as people save it and as it can be abused.

use super::*;

const PLAIN: &str =
    "workflow: main\nsteps: {}\nflow:\n  - name: done\n    terminal: true\nresult: p\nparams:\n";

fn read(params: &str) -> Report {
    report_with(&format!("{PLAIN}{params}"), SERVICES, &[])
}

#[test]
fn values_are_those_of_yaml_1_2() {
    let text = format!(
        "{PLAIN}  base: &b {{on: no, 1: ~}}\n  p: {{<<: *b, at: 2026-09-01T12:00:00Z, n: 1.5, text: '1'}}"
    );
    let expected =
        json!({"on": "no", "1": null, "at": "2026-09-01T12:00:00Z", "n": 1.5, "text": "1"});
    assert_eq!(start(&text, json!({})).end()[1], expected);
    let saved = format!("\u{feff}---\n{text}  \n").replace('\n', "\r\n");
    assert_eq!(start(&saved, json!({})).end()[1], expected);
}

#[test]
fn an_error_gives_the_line_and_the_cause() {
    for (params, line, cause) in [
        ("  p: 1\n  p: 2", 9, "duplicate"),
        ("  p: {1: a, '1': b}", 8, "1"),
        ("  p: .inf", 8, "finite"),
        ("  p: *nowhere", 8, "unknown value"),
        ("  p: !!python/object:os.system x", 8, "tag"),
        ("  p: 1\n\tq: 2", 9, "tab"),
        ("  p: 1\r\n\t\r\n \tq: 2", 10, "tab"),
        ("\tp: 1", 8, "tab"),
        ("  p: 1\nreslut: p", 9, "unknown field `reslut`"),
        ("  p: 1\n---\nagain: 1", 10, "document"),
        ("  p: '${open'", 8, "never closed"),
        ("  p: {$serde_json::private::RawValue: '1'}", 8, "reserved"),
    ] {
        assert_refused(&read(params), &[&format!("main.yaml:{line}:"), cause]);
    }
    let latin = File { name: "main.yaml".into(), bytes: b"workflow: a\ndescription: \xe9".into() };
    assert_refused(&Report::of_flow(&latin, None, Vec::new), &[":2:14", "not UTF-8"]);
    assert_refused(&report_with("", SERVICES, &[]), &["expected a map with a workflow"]);
}

#[test]
fn size_depth_and_aliases_are_bounded() {
    let nested = |depth| format!("  p: {}{}", "[".repeat(depth), "]".repeat(depth));
    start(&format!("{PLAIN}{}", nested(38)), json!({}));
    assert_refused(&read(&nested(100_000)), &["main.yaml:8:"]);
    assert_refused(&read(&nested(39)), &["main.yaml:8:", "depth"]);
    assert_refused(&read(&format!("  p: {}", "x".repeat(1 << 20))), &["limit of 1 MiB"]);
    let doubling: String =
        (1..40).map(|n| format!("  p{n}: &p{n} [*p{0}, *p{0}]\n", n - 1)).collect();
    assert_refused(&read(&format!("  p: &p0 x\n{doubling}")), &["cannot be read as YAML"]);
    let repeating = format!("  p: &p {}\n  q: [{}]", "x".repeat(500_000), "*p,".repeat(10_000));
    assert_refused(&read(&repeating), &["cannot be read as YAML"]);
}

#[test]
fn a_damaged_flow_is_refused_or_runs_to_an_end() {
    let whole = include_str!("../../../../../examples/flows/workflows/release.yaml");
    let child = include_str!("../../../../../examples/flows/workflows/stage_release.yaml");
    let services = include_str!("../../../../../examples/flows/services.yaml");
    let mut random = fastrand::Rng::with_seed(7);
    let mut ran = 0;
    for _ in 0..250 {
        let mut lines: Vec<&str> = whole.lines().collect();
        let one = random.usize(..lines.len());
        let other = random.usize(..lines.len());
        match random.u8(..3) {
            0 => _ = lines.remove(one),
            1 => lines.swap(one, other),
            _ => lines[one] = &lines[one][..random.usize(..=lines[one].len())],
        }
        let report = report_with(&lines.join("\n"), services, &[child]);
        let Some(spec) = report.runnable() else {
            assert!(report.findings().first().is_some_and(|found| found.line > 0), "{lines:?}");
            continue;
        };
        let mut host =
            Host::of(spec.clone(), Start::new("r1", json!({"version": "1", "deadline": 9}).into()));
        while host.machine.ending().is_none() {
            match (host.working().pop(), random.u8(..10)) {
                (_, 0) => host.send(Event::Cancel).unwrap(),
                (Some(name), 1) => host.throw(&name, "ANY"),
                (Some(name), _) => _ = host.give(&name, json!({})),
                (None, ..5) if host.signal("decision", json!({"approved": true})).is_ok() => {}
                (None, _) => host.time_out(),
            }
        }
        ran += 1;
    }
    assert!(ran > 10, "{ran}");
}

#[test]
fn text_of_several_lines_has_plain_line_ends_when_it_was_saved_on_windows() {
    let yaml = "literal: |\n  a\n  b\nkept: |+\n  a\n\nfolded: >\n  a\n  b\n\n  c\n\
                quoted: \"a\n\n  b\"\nsingle: 'a\n  b'\nplain: a\n  b\n";
    let document = flow::Document::parse(&file("a.yaml", &yaml.replace('\n', "\r\n"))).unwrap();
    let entries = document.entries("texts", "none").unwrap();
    let texts: Vec<&Value> = entries.into_iter().map(|(_, text, _)| text).collect();
    assert_eq!(texts, ["a\nb\n", "a\n\n", "a b\nc\n", "a\nb", "a b", "a b"]);
}
