//! Which image runs: the allowlist, pins and pulls.
//!
//! Every name here is on the engine or in a loopback registry, so that even a runner that wrongly
//! admitted one would have no reason to ask a public registry.

use sandstep_testkit::{Image, Registry, docker};
use serde_json::json;

use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{Step, busybox};

/// An image whose entrypoint answers with `number`.
fn numbered(name: &str, number: u32) -> String {
    Image::busybox().entrypoint(&["echo", &number.to_string()]).build(name)
}

#[track_caller]
fn assert_refused(site: &Site, image: &str) {
    site.run(&Step::entrypoint_of(image)).error("IMAGE_NOT_ALLOWED");
}

#[test]
fn unlisted_image_is_exit_126_and_names_the_allowed_ones() {
    let unlisted = numbered("numbered", 1);
    let site = Setup::new().images(&[busybox()]).start();

    let output = site.fails(&Step::shell("true").image(&unlisted));
    assert_eq!((&output["exitCode"], &output["persisted"]), (&json!(126), &json!(false)));
    assert_eq!(output["filesChanged"], json!([]));
    for part in [unlisted.as_str(), "web", busybox()] {
        assert_mentions(text(&output["summary"]), part);
    }
    assert_refused(&site, &unlisted);
    site.passes(&Step::shell("true"));
}

#[test]
fn tag_counts_and_spelling_does_not() {
    let listed = numbered("numbered", 1);
    let other_tag = numbered("numbered", 2);
    let site = Setup::new().images(&[&listed]).start();
    assert_eq!(site.result(&Step::entrypoint_of(&listed)), 1);
    assert_refused(&site, &other_tag);

    let registry = Registry::public();
    let latest = registry.publish(&listed, "tools", "latest").by_tag;
    let site = Setup::new().images(&[&latest]).start();
    assert_eq!(site.result(&Step::entrypoint_of(latest.trim_end_matches(":latest"))), 1);
}

#[test]
fn path_entry_ends_at_a_boundary() {
    let site = Setup::new().images(&["sandstep-test/ci/*"]).start();
    assert_eq!(site.result(&Step::entrypoint_of(&numbered("ci/tools", 1))), 1);
    assert_refused(&site, &numbered("ci-other/tools", 1));
    assert_refused(&site, &numbered("ci", 1));
}

#[test]
fn pin_decides_what_runs_and_the_job_records_its_id() {
    let named = numbered("numbered", 1);
    let pinned = numbered("numbered", 2);
    let site = Setup::new().images(&[&named]).pin(&named, &pinned).start();

    let output = site.run(&Step::entrypoint_of(&named)).ok();
    assert_eq!(output["result"], 2);
    let job = site.job(&output["jobId"]);
    assert_eq!(job["image"], named);
    assert_eq!(job["imageId"], docker::inspect("image", &pinned).unwrap()["Id"]);
    assert_refused(&site, &pinned);
}

#[test]
fn moved_tag_takes_effect_on_the_next_step() {
    let registry = Registry::public();
    let tag = format!("{}/tools:1", registry.address());
    let site = Setup::new().images(&[&tag]).start();
    for number in [1, 2] {
        docker::run(&["tag", &numbered("numbered", number), &tag]);
        assert_eq!(site.result(&Step::entrypoint_of(&tag)), number);
    }
}

#[test]
fn digest_is_pulled_and_can_be_required() {
    let registry = Registry::public();
    let image = registry.publish(&numbered("by-digest", 3), "web/tools", "1");
    let site = Setup::new()
        .images(&[&format!("{}/web/*", registry.address())])
        .team("require_digest = true")
        .start();
    let refusal = site.run(&Step::entrypoint_of(&image.by_tag));
    assert_mentions(&refusal.error("IMAGE_NOT_ALLOWED"), "digest");
    assert_eq!(site.result(&Step::entrypoint_of(&image.by_digest)), 3);
}

#[test]
fn missing_image_is_pulled_with_dockers_stored_login() {
    let registry = Registry::private();
    let image = registry.publish(&numbered("private", 4), "web/tools", "1").by_tag;
    assert_eq!(docker::inspect("image", &image), None);
    let step = Step::entrypoint_of(&image);

    Setup::new().images(&[&image]).start().run(&step).error("IMAGE_UNAVAILABLE");

    let site = Setup::new()
        .images(&[&image])
        .start_with(|launch| launch.env("DOCKER_CONFIG", registry.docker_config()));
    assert_eq!(site.result(&step), 4);
    assert!(!site.runner.log().contains(Registry::PASSWORD));
}

#[test]
fn image_that_cannot_be_had_is_exit_125() {
    let registry = Registry::public();
    let absent = format!("{}/web/absent:1", registry.address());
    let site = Setup::new().images(&[&absent]).start();
    let step = Step::shell("true").image(&absent);

    let output = site.fails(&step);
    assert_eq!((&output["exitCode"], &output["persisted"]), (&json!(125), &json!(true)));
    assert_mentions(text(&output["summary"]), "web/absent");
    site.runner.assert_nothing_left();

    registry.publish(&numbered("late", 5), "web/absent", "1");
    site.passes(&step);
}
