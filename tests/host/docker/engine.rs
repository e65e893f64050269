//! What the unit does when it cannot use the engine.

use sandstep_testkit::service::{UNIT, property, try_systemctl};
use sandstep_testkit::wait_for;

use crate::site::{Site, assert_mentions};
use crate::systemd::DropIn;

#[test]
fn unit_gives_up_on_a_refused_host_and_not_on_an_engine_that_is_down() {
    let site = Site::start();
    let remote = DropIn::new("Environment=DOCKER_HOST=tcp://127.0.0.1:1");
    assert!(!try_systemctl(&["start", UNIT]));
    assert_eq!(property("SubState"), "failed");
    assert_mentions(&site.runner.log(), "remote engine");
    drop(remote);

    let _down = DropIn::new("Environment=DOCKER_HOST=unix:///run/absent.sock");
    try_systemctl(&["start", UNIT]);
    wait_for(|| Some(property("NRestarts")).filter(|count| count != "0").ok_or("none".into()));
}
