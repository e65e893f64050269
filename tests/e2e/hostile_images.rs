//! Images built to get in the way. Each must either run as confined as any other, or not at all.

use std::fs;

use sandstep_testkit::{Backend, HOLD, Image, docker};
use serde_json::json;

use crate::site::{Site, text};
use crate::step::{BRANCH, Step};

/// Passes only in a whole sandbox, and changes one file.
const PROBE: &str =
    "set -e; test $(id -u) != 0; grep -q 'CapBnd:.0000000000000000' /proc/self/status
    touch /tmp/scratch; grep -q hello README.md; echo changed >README.md";

#[track_caller]
fn assert_runs_confined(site: &Site, image: &str) {
    let step = Step::shell(&format!("{PROBE}; whoami")).image(image).with("push", false);
    assert_eq!(site.passes(&step)["filesChanged"], json!(["README.md"]), "{image}");
}

#[track_caller]
fn assert_confined_or_not_started(site: &Site, image: &str) {
    let output = site.run(&Step::shell(PROBE).image(image).with("push", false)).ok();
    if output["passed"] == true {
        assert_eq!(output["filesChanged"], json!(["README.md"]), "{image}");
    } else {
        // 127: our mount has landed on the image's own shell.
        assert!(output["exitCode"] == 125 || output["exitCode"] == 127, "{image}: {output}");
    }
}

#[test]
fn volumes_do_not_cover_our_mounts() {
    let image = Image::busybox()
        .file("/workspace/planted", "")
        .file("/etc/passwd", "")
        .file("/etc/group", "")
        .volume("/workspace")
        .volume("/tmp")
        .volume("/etc")
        .build("volumes-over-mounts");
    assert_runs_confined(&Site::start(), &image);
}

#[test]
fn volumes_in_odd_places_neither_hide_the_checkout_nor_open_the_root() {
    let site = Site::start();
    for path in
        ["/workspace/repo", "/workspace/repo/src", "/workspace/", "/etc", "/etc/passwd", "/proc"]
    {
        let image = Image::busybox().volume(path).build("odd-volume");
        assert_confined_or_not_started(&site, &image);
    }
    site.runner.assert_nothing_left();
}

#[test]
fn volume_cannot_stand_in_for_the_devices() {
    let image = Image::busybox().file("/dev/null", "").file("/dev/kept", "").volume("/dev");
    let step = Step::shell("test -c /dev/null && test ! -e /dev/kept");
    let step = step.image(&image.build("own-devices"));
    let site = Site::start();
    match site.runner.backend() {
        Backend::Docker => assert_eq!(site.fails(&step)["exitCode"], 125),
        // This backend mounts nothing for a volume.
        Backend::Native => drop(site.passes(&step)),
    }
}

#[test]
fn volume_behind_a_link_is_not_writable() {
    let image = Image::busybox()
        .directory("/real", 0o777)
        .link("/alias", "/real")
        .volume("/alias")
        .build("volume-behind-link");
    let probe = "for d in /real /alias /tmp; do if touch $d/x 2>/dev/null; then echo $d; fi; done";
    assert_eq!(Site::start().printed(&Step::container(probe).image(&image)), "/tmp");
}

#[test]
fn links_over_our_mounts_give_no_way_round_them() {
    let site = Site::start();
    for (path, target) in [
        ("/workspace", "/tmp"),
        ("/workspace", "/elsewhere"),
        ("/tmp", "/workspace"),
        ("/tmp", "/"),
        ("/etc/passwd", "/workspace/planted"),
        ("/etc", "/workspace"),
    ] {
        let image = Image::busybox().link(path, target).build("link-over-mount");
        assert_confined_or_not_started(&site, &image);
    }
    assert_runs_confined(&site, crate::step::busybox());
    assert_eq!(site.remote.tip(BRANCH), None);
    site.runner.assert_nothing_left();
}

#[test]
fn link_in_an_image_does_not_reach_a_file_of_the_host() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "host-only:x:4242:4242::/:/bin/sh\n").unwrap();
    let path = file.path().to_str().unwrap();
    let image = Image::busybox().link("/etc/passwd", path).build("link-to-host");

    let site = Site::start();
    let step = Step::shell(&format!("cat /etc/passwd {path} >&2; exit 1")).image(&image);
    let output = site.fails(&step);
    drop(site);
    // The path is new on every run, and so is the image.
    docker::run(&["rmi", "--force", &image]);

    assert!(!text(&output["summary"]).contains("host-only"), "{output}");
    assert_eq!(fs::read_to_string(&file).unwrap(), "host-only:x:4242:4242::/:/bin/sh\n");
}

#[test]
fn root_user_of_an_image_is_ignored() {
    let image = Image::busybox()
        .file("/etc/passwd", "65534:x:0:0::/:/bin/sh\nnobody:x:0:0::/:/bin/sh\n")
        .file("/etc/group", "root:x:0:nobody,65534\ndisk:x:6:nobody,65534\n")
        .user("root")
        .build("root-user");
    let site = Site::start();
    assert_runs_confined(&site, &image);
    let groups = Step::container("id -G; grep Groups /proc/self/status");
    assert_eq!(site.printed(&groups.clone().image(&image)), site.printed(&groups));
}

#[test]
fn health_check_never_runs() {
    let image = Image::busybox().health_check(&["touch", "/tmp/checked"]).build("health-check");
    let declared = docker::inspect("image", &image).unwrap();
    assert_eq!(declared["Config"]["Healthcheck"]["Test"][0], "CMD");

    let site = Site::start();
    let call = site.submit(&Step::shell(&format!("{HOLD}; test ! -e /tmp/checked")).image(&image));
    let held = site.runner.held();
    // Only Docker has anything that could run a health check.
    if site.runner.backend() == Backend::Docker {
        let state = &held.container.docker_inspect()["State"];
        assert!(state["Health"].is_null(), "{state}");
    }
    held.release();
    assert_eq!(call.answer().ok()["passed"], true);
}

#[test]
fn variables_and_loader_files_of_an_image_do_not_steer_init() {
    let image = Image::busybox()
        .file("/etc/ld.so.preload", "/planted.so\n")
        .file("/planted.so", "not a library")
        .env("LD_PRELOAD", "/planted.so")
        .env("LD_LIBRARY_PATH", "/")
        .env("RUST_MIN_STACK", "1")
        .env("SANDSTEP_SOCKET", "/tmp/planted")
        .env("HOME", "/root")
        .env("CONTAINER_STEP_INPUT", "\"planted\"")
        .build("variables-for-init");
    let site = Site::start();
    assert_runs_confined(&site, &image);
    let step = Step::container("echo $CONTAINER_STEP_INPUT $LD_PRELOAD $HOME").image(&image);
    assert_eq!(site.printed(&step), "{} /planted.so /tmp");
}
