//! `sandstep audit --sum-by`, and how the readers of the log treat a job's `host` entries.

use sandstep_audit::Writer;
use serde_json::{Value, json};

use super::recorded::{AuditedSite, REACHED, REFUSED};
use super::user::{Run, User};
use crate::site::{assert_mentions, text};

const IMAGE_ID: &str = "sha256:0123456789abcdef";

/// Each row as its name and these figures.
fn figures(rows: &Value, names: &str) -> Vec<String> {
    let line = |row: &Value| {
        let figures: Vec<String> = names.split(' ').map(|name| row[name].to_string()).collect();
        format!("{} {}", text(&row["name"]), figures.join(" "))
    };
    rows.as_array().expect("a list").iter().map(line).collect()
}

/// A log of three jobs. `whole` ended twice, `crashed` ended with no totals, and `running` has no end.
fn user_with_log() -> User {
    let reached = |host: &str, connections: u64| json!({"host": host, "port": 443, "connections": connections, "bytesSent": connections * 10, "bytesReceived": 0});
    let refused = |count: u64| json!({"host": "10.0.0.1", "port": 22, "reason": "not_listed", "count": count});
    let egress = |reached: Value, refused: Value| json!({"egress": {"reached": reached, "refused": refused}});
    let mut totals = egress(json!([reached("a.example.com", 5)]), json!([refused(3)]));
    totals["state"] = json!("passed");
    totals["commit"] = json!("abcd");
    let interrupted = json!({"state": "failed", "code": "INTERRUPTED", "commit": "abcd"});
    let entries = [
        ("whole", "started", json!({})),
        ("crashed", "started", json!({"imageId": IMAGE_ID})),
        ("whole", "host", egress(json!([reached("a.example.com", 1)]), json!([]))),
        ("whole", "host", egress(json!([]), json!([refused(1)]))),
        ("crashed", "host", egress(json!([reached("a.example.com", 1)]), json!([]))),
        ("crashed", "host", egress(json!([reached("b.example.com", 1)]), json!([]))),
        ("crashed", "revoked", json!({"reason": "the image is no longer allowed"})),
        ("whole", "ended", totals),
        ("whole", "ended", interrupted),
        ("crashed", "ended", json!({"state": "failed", "code": "INTERRUPTED"})),
        ("running", "host", egress(json!([reached("a.example.com", 1)]), json!([]))),
    ];

    let user = User::new();
    let mut writer = Writer::open(&user.path("log")).expect("start a log");
    for (job, kind, mut event) in entries {
        event["event"] = json!(kind);
        event["jobId"] = json!(job);
        event["team"] = json!("web");
        event["image"] = json!(if job == "whole" { "alpine" } else { "library/alpine:latest" });
        writer.append(serde_json::from_value(event).expect("an event")).expect("append it");
    }
    user
}

#[test]
fn log_of_a_runner_is_summed_up_by_team_image_and_host() {
    let log = AuditedSite::new();
    let sum = |by| log.sandstep(&["audit", "--json", "--sum-by", by]).exits(0).json();
    assert_eq!(
        figures(&sum("team"), "jobs passed failed notAdmitted commits connections"),
        ["(none) 0 0 0 1 0 0", "web 6 2 4 0 1 1"]
    );
    let by_image = figures(&sum("image"), "jobs");
    assert_eq!(by_image.len(), 2);
    assert_mentions(&by_image.join("\n"), "sandstep/other:1 1");

    let by_host = sum("host");
    assert_eq!(
        figures(&by_host, "jobs connections"),
        [format!("{REFUSED} 1 0"), format!("{REACHED} 1 1")]
    );
    assert_eq!(by_host[0]["refusals"], log.blocked["egress"]["refused"][0]["count"]);
    assert_eq!(by_host[1]["bytesSent"], log.fetched["egress"]["reached"][0]["bytesSent"]);

    let table = log.sandstep(&["audit", "--sum-by", "host", "--reached"]).exits(0).stdout;
    assert!(table.starts_with("HOST") && table.contains(REACHED), "{table}");
    assert_eq!(table.lines().count(), 2);
}

#[test]
fn sums_count_a_crashed_jobs_hosts_and_nothing_twice() {
    let user = user_with_log();
    let sum = |flags: &str| {
        let mut command = user.sandstep(&["audit", "--log", "log", "--json", "--sum-by"]);
        let rows = command.args(flags.split(' ')).exits(0).json();
        figures(&rows, "jobs passed failed commits connections refusals bytesSent")
    };
    assert_eq!(sum("team"), ["web 3 1 1 1 8 3 80"]);
    assert_eq!(sum("image").len(), 1);
    assert_eq!(
        sum("host"),
        ["10.0.0.1 1 1 0 1 0 3 0", "a.example.com 3 1 1 1 7 0 70", "b.example.com 1 0 1 0 1 0 10"]
    );
    assert_eq!(sum("team --host b.example.com"), ["web 1 0 1 0 1 0 10"]);
    assert_eq!(sum("host --refused"), ["10.0.0.1 1 1 0 1 0 3 0"]);
}

#[test]
fn search_and_suggest_find_a_crashed_jobs_hosts_and_list_none_twice() {
    let user = user_with_log();
    let found = |flags: &str| -> String {
        let mut command = user.sandstep(&["audit", "--log", "log", "--json"]);
        let printed = command.args(flags.split(' ')).exits(0).stdout;
        let entries = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let name = |entry: Value| format!("{} {}", text(&entry["jobId"]), text(&entry["event"]));
        entries.map(name).collect::<Vec<_>>().join(", ")
    };
    assert_eq!(found("--host a.example.com"), "whole ended, crashed host, running host");
    assert_eq!(
        found("--host a.example.com --event host"),
        "whole host, crashed host, running host"
    );
    assert_eq!(found(&format!("--host a.example.com --image {IMAGE_ID}")), "crashed host");
    assert_eq!(found("--refused"), "crashed revoked, whole ended");
    assert_eq!(found("--event revoked"), "crashed revoked");

    let table = user.sandstep(&["audit", "--log", "log"]).exits(0).stdout;
    assert_eq!(table.lines().count(), 12);
    assert_mentions(&table, "reached b.example.com:443");
    assert_mentions(&table, "the image is no longer allowed");

    let suggest = ["policy", "suggest", "--log", "log", "--json", "--include-refused"];
    let suggestion = user.sandstep(&suggest).exits(0).json();
    assert_eq!(
        suggestion["teams"]["web"]["egress"],
        json!(["a.example.com:443", "b.example.com:443"])
    );
    assert_eq!(suggestion["leftOut"], 1);
}
