//! Controls for the stand-ins, without this crate in between.

use std::process::Command;

use sandstep_testkit::forge::{Imitates, StandIn};
use sandstep_testkit::stdout_of;
use serde_json::json;

#[test]
fn the_gitlab_stand_in_serves_https_and_notices_a_quick_action() {
    let server = StandIn::https(Imitates::GitLab);
    let body =
        json!({"source_branch": "a", "target_branch": "b", "title": "T", "description": "/merge"});
    let mut curl = Command::new("curl");
    curl.args(["--disable", "--fail", "--noproxy", "*", "--cacert"]).arg(server.ca_file());
    curl.args(["--oauth2-bearer", StandIn::TOKEN, "--data-raw", &body.to_string()]);
    stdout_of(curl.arg(server.api_url() + "/projects/acme%2Fapp/merge_requests"));
    assert_eq!(server.pulls()[0].quick_actions, ["/merge"]);
}
