//! A refusal's summary says what to change in the policy, and that change works.

use sandstep_testkit::net::{Web, isolated};

use super::world::{BAD, GOOD, World, egress_step};
use crate::site::assert_mentions;

/// Runs a script that must be refused, adds the entries that its summary names, and runs it again.
#[track_caller]
fn follow_the_remedy(world: &mut World, script: &str, expected: &str) {
    let told = world.site.run(&egress_step(script)).error("STEP_FAILED");
    assert_mentions(&told, &format!("add {expected} to the team's egress"));
    world.site.reload("egress = [", &format!("egress = [{expected}, "));
    assert_eq!(world.run(script).refused(), [""; 0]);
}

#[test]
fn entry_that_a_summary_names_lets_the_step_through() {
    isolated(|| {
        let mut world = World::start("egress = ['good.example.com:443']");
        let _servers = [GOOD, BAD].map(|address| Web::http(&format!("{address}:80")));
        let both = "get good.example.com || failed=1; get bad.example.com; [ -z \"$failed\" ]";
        follow_the_remedy(&mut world, both, r#""bad.example.com", "good.example.com:80""#);
        follow_the_remedy(&mut world, &format!("get {BAD}"), &format!("\"{BAD}:80\""));
    });
}

#[test]
fn private_address_of_a_listed_name_is_opened_as_the_summary_says() {
    isolated(|| {
        let mut world = World::start("egress = ['good.example.com']");
        let _web = Web::http("127.0.0.1:80");
        world.dns.set("good.example.com", &["127.0.0.1"]);
        let told = world.site.run(&egress_step("get good.example.com")).error("STEP_FAILED");
        assert_mentions(&told, "add its ADDRESS to the team's private_ranges");
        world.site.reload("egress = [", "private_ranges = ['127.0.0.1']\negress = [");
        assert_eq!(world.run("get good.example.com").printed, "hello good.example.com");
    });
}
