//! `sandstep policy suggest`.

use sandstep_audit::{Event, Writer};
use serde_json::json;

use super::recorded::{AuditedSite, REACHED, REFUSED};
use super::user::{Run, User};
use crate::site::{Site, assert_mentions};
use crate::step::{Step, busybox};

#[test]
fn suggestion_is_a_policy_that_allows_what_ran_and_nothing_else() {
    let log = AuditedSite::new();
    let present = log.site.runner.policy_file().display().to_string();
    let suggest = |flags: &[&str]| log.sandstep(&["policy", "suggest"]).args(flags).exits(0);
    let explain = |flag, value: &str, status| {
        log.user.sandstep(&["policy", "explain", "new.toml", flag, value]).exits(status);
    };
    let toml = suggest(&["--policy", &present]).stdout;
    assert_mentions(&toml, "# Never used: idle.example.com");
    assert_mentions(&toml, "private_ranges = [\n    \"127.0.0.1\",");
    log.user.write("new.toml", format!("version = 1\n{toml}"));
    explain("--host", &format!("{REACHED}:{}", log.port), 0);
    explain("--image", busybox(), 0);
    explain("--host", &format!("{REACHED}:1"), 1);
    explain("--host", REFUSED, 1);
    explain("--image", "sandstep/other:1", 1);
    explain("--image", "alpine", 1);

    let wider = suggest(&["--include-refused", "--json"]).json();
    assert_eq!(wider["teams"]["web"]["refused"], json!(["sandstep/other:1", REFUSED]));
    assert_eq!(suggest(&["--team", "other", "--json"]).json()["teams"], json!({}));
}

#[test]
fn team_that_reached_nothing_gets_no_egress_key() {
    let user = User::new();
    let site = Site::start();
    site.passes(&Step::shell("true"));
    let mut suggest = user.sandstep(&["policy", "suggest", "--state-dir"]);
    let toml = suggest.arg(site.runner.state_dir()).exits(0).stdout;
    assert!(toml.contains(busybox()) && !toml.contains("egress ="), "{toml}");
}

#[test]
fn hostile_names_in_the_log_widen_nothing() {
    let user = User::new();
    let refused = |host, port: Option<u16>, reason| json!({"host": host, "port": port, "reason": reason, "count": 1});
    let refused = [
        refused("*.example.com", None, "not_listed"),
        refused("a\"]\negress = [] #", None, "not_listed"),
        refused("0.0.0.0/0", Some(80), "address_not_listed"),
        refused("169.254.169.254", Some(80), "address_not_listed"),
        refused("(others)", None, "not_listed"),
        refused("fronted.example.com", Some(443), "name_mismatch"),
        refused("inner.example.com", Some(443), "non_public_address"),
        refused("good.example.com", None, "not_listed"),
        refused("good.example.com", Some(8443), "port_not_listed"),
    ];
    let egress = json!({"reached": [], "refused": refused});
    let event =
        json!({"event": "ended", "team": "web.eu", "image": "library/alpine", "egress": egress});
    let event: Event = serde_json::from_value(event).unwrap();
    Writer::open(&user.path("log")).unwrap().append(event).unwrap();

    let printed =
        user.sandstep(&["policy", "suggest", "--log", "log", "--include-refused"]).exits(0);
    assert_mentions(&printed.stderr, "5 records were left out");
    user.write("new.toml", format!("version = 1\n{}", printed.stdout));
    let shown = user.sandstep(&["policy", "show", "new.toml", "--json"]).exits(0).json();
    assert_eq!(shown["teams"]["web.eu"]["egress"]["entries"], json!(["good.example.com:8443"]));
    // Images are found under any spelling.
    let found =
        user.sandstep(&["audit", "--log", "log", "--json", "--image", "alpine:latest"]).exits(0);
    assert_eq!(found.json()["seq"], 1);
}
