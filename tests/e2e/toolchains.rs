//! The variables that tell toolchains where to write. The toolchains themselves are in the slow suite.

use sandstep_testkit::Image;
use serde_json::json;

use crate::site::Site;
use crate::step::Step;

const SHOW: &str = "echo $GOPATH $CARGO_HOME";

fn official() -> Image {
    Image::busybox().directory("/go/src", 0o1777).env("GOPATH", "/go").env("CARGO_HOME", "/cargo")
}

#[test]
fn download_directories_of_an_image_move_under_home_unless_the_step_sets_them() {
    let site = Site::start();
    let image = official().build("download-directories");
    let shell = Step::shell(SHOW).image(&image);
    assert_eq!(site.printed(&shell), "/workspace/home/go:/go /workspace/home/.cargo");
    let chosen = json!({"GOPATH": "/go", "HOME": "/workspace"});
    let container = Step::container(SHOW).image(&image).with("env", chosen);
    assert_eq!(site.printed(&container), "/go /workspace/.cargo");
}

#[test]
fn image_that_brings_packages_or_names_a_writable_place_keeps_its_directories() {
    let stocked = official().directory("/go/pkg/mod", 0o755).env("CARGO_HOME", "/tmp/cargo");
    let step = Step::shell(SHOW).image(&stocked.build("stocked"));
    assert_eq!(Site::start().printed(&step), "/go /tmp/cargo");
}

#[test]
fn installed_program_is_found_and_hides_none_of_the_image() {
    let install = "mkdir -p ~/.local/bin; cd ~/.local/bin
        for name in tool uname; do printf '#!/bin/sh\\necho installed' >$name; chmod +x $name; done
        cd; tool; /bin/env uname";
    assert_eq!(Site::start().printed(&Step::shell(install)), "installed\nLinux");
}
