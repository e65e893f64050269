//! What the engine knows of a step's container.

use sandstep_testkit::{Backend, HOLD, docker};
use serde_json::json;

use crate::site::Site;
use crate::step::Step;

#[test]
fn engine_shows_a_locked_container_and_nothing_of_the_step() {
    let site = Site::start_on(Backend::Docker);
    let step = Step::container(&format!(": command-marker; {HOLD}"))
        .with("env", json!({"NOTE": "env-marker"}))
        .with("inputs", json!({"note": "input-marker"}));
    let call = site.submit(&step);
    let held = site.runner.held();

    let container = held.container.docker_inspect();
    let config = &container["Config"];
    let host = &container["HostConfig"];
    assert_eq!(config["Labels"]["dev.sandstep.runner"], site.runner.id());
    assert_eq!(host["Privileged"], false);
    assert_eq!(host["ReadonlyRootfs"], true);
    assert_eq!(host["LogConfig"]["Type"], "none");
    assert_eq!(host["MemorySwap"], host["Memory"]);
    assert!(host["PortBindings"].as_object().is_none_or(|ports| ports.is_empty()));
    let inspected = container.to_string();
    assert!(!inspected.contains("-marker"), "{inspected}");
    assert!(!inspected.contains(docker::socket().to_str().unwrap()), "{inspected}");

    held.release();
    call.answer().ok();
}
