//! Steps that go for what they share with the runner, or with other steps, in the kernel.

use sandstep_testkit::Image;

use crate::site::Site;
use crate::step::Step;

fn step(command: &str) -> Step {
    let image = Image::busybox().file("/seven", "7");
    let image = image.musl_program("/bin/hostile", include_str!("hostile_calls.c"));
    Step::container(command).image(&image.build("hostile-calls"))
}

#[test]
fn step_cannot_lock_its_output_against_the_runner() {
    let site = Site::start();
    assert_eq!(site.result(&step("hostile")), 7);
    // Busybox tries the refused form of sendfile first.
    assert_eq!(site.result(&step("cat /seven")), 7);
}

#[test]
fn descriptors_that_a_step_parks_do_not_stop_other_sandboxes() {
    let site = Site::start();
    let mut parker = site.stream(&step("hostile park"));
    assert!(parker.any(|event| event["data"] == "parked\n"));
    assert_eq!(site.result(&step("echo 1")), 1);
}
