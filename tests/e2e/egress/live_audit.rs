//! A host is in the audit log before the step gets anything from it.

use std::fs;

use sandstep_testkit::net::{Web, isolated};
use sandstep_testkit::{HOLD, Signal};
use serde_json::{Value, json};

use super::world::{BAD, GOOD, World, egress_step};
use crate::sessions::fixture::Session;
use crate::site::{Setup, Site};

/// `[list, host, port]` for each row of the job's `host` entries.
fn hosts(site: &Site, job: &Value) -> Vec<Value> {
    let mut rows = Vec::new();
    for entry in site.audit().iter().filter(|it| it["event"] == "host" && it["jobId"] == *job) {
        for list in ["reached", "refused"] {
            let of_list = entry["egress"][list].as_array().into_iter().flatten();
            rows.extend(of_list.map(|row| json!([list, row["host"], row["port"]])));
        }
    }
    rows
}

#[test]
fn crash_loses_no_host_that_a_step_or_a_session_has_reached_or_was_refused() {
    isolated(|| {
        let setup = Setup::new().team("egress = ['good.example.com']\nsecrets.S.file = 'secret'");
        let mut world = World::start_with(setup, |launch| launch.file("secret", "opensesame"));
        let _web = Web::http(&format!("{GOOD}:80"));
        let session = Session::open_with(&world.site, json!({"network": "egress", "branch": null}));
        session.run(&world.site, "wget -q -O /dev/null good.example.com");
        let script = format!(
            "get good.example.com; get good.example.com; no get $S.example.com; no get {BAD}; {HOLD}"
        );
        let _call = world.site.submit(&egress_step(&script).with("secrets", json!(["S"])));
        world.site.runner.held();
        let step = world.site.jobs()[0]["id"].take();
        world.site.runner.stop(Signal::SIGKILL);

        let reached = json!(["reached", "good.example.com", 80]);
        let by_name = json!(["refused", "***.example.com", null]);
        let by_address = json!(["refused", BAD, 80]);
        assert_eq!(hosts(&world.site, &step), [reached.clone(), by_name, by_address]);
        assert_eq!(hosts(&world.site, &session.id), [reached]);
        world.site.runner.restart();
    });
}

#[test]
fn host_that_cannot_be_recorded_gets_no_byte() {
    isolated(|| {
        let world = World::start("egress = ['good.example.com', 'neighbour.example.com']");
        let web = Web::http(&format!("{GOOD}:80"));
        let script = format!("get good.example.com; {HOLD}; get neighbour.example.com; sleep 600");
        let call = world.site.submit(&egress_step(&script));
        let held = world.site.runner.held();
        fs::remove_file(world.site.runner.state_dir().join("audit/000000000001.jsonl")).unwrap();
        held.release();
        call.answer().error("STORAGE_FAILED");
        assert_eq!(web.hosts(), ["good.example.com"]);
    });
}
