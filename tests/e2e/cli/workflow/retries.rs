//! An `onFail` retry of a step whose push was never confirmed.

use sandstep_testkit::HOLD;
use sandstep_testkit::git::GitDaemon;
use serde_json::json;

use super::{end, node};
use crate::cli::user::{Run, User};
use crate::site::{Setup, repository};

#[test]
fn retry_does_not_land_a_push_that_the_server_applies_late_a_second_time() {
    let command = format!("{HOLD}; touch $(cat /proc/sys/kernel/random/uuid)");
    let add = node("shell", &command, json!({"onFail": {"retry": 1}}));
    let user = User::with_spec(json!({"add": add, "end": end("nodes.add.output")}));
    let remote = repository();
    let server = GitDaemon::serve(&remote);
    let site = Setup::on(remote).url(server.url()).start();
    site.remote.postpone_pushes();
    let run = user.run_on(&site, &["--branch=work"]).in_background();
    // The first attempt is sent three times.
    for _ in 0..3 {
        site.runner.held().release();
    }

    let retry = site.runner.held();
    assert_eq!(user.attempts("add"), ["FAILED", "RUNNING"]);
    let late = site.remote.apply_first_postponed_push();
    retry.release();
    assert_eq!(run.exits(0).json()["result"]["value"]["committedSha"], late);
    assert_eq!(site.remote.tip("work"), Some(late));
}
