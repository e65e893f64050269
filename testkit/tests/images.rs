//! The image builder, checked with plain `docker run`.

use sandstep_testkit::{Image, TEST_LABEL, docker};

fn run(image: &str, argv: &[&str]) -> String {
    docker::run(&[&["run", "--rm", "--network", "none", "--user", "65534", image], argv].concat())
}

#[test]
fn same_recipe_is_the_same_labelled_image() {
    let with = |content: &str| Image::empty().file("/note", content).build("recipe");
    assert_eq!(with("one"), with("one"));
    assert_ne!(with("one"), with("two"));
    let image = docker::inspect("image", &with("one")).unwrap();
    assert!(image["Config"]["Labels"][TEST_LABEL].is_string());
}

#[test]
fn host_programs_run_with_their_libraries() {
    let image = Image::empty().program("curl").host_tree("/usr/bin/env").build("host-programs");
    assert!(run(&image, &["env", "curl", "--version"]).starts_with("curl "));
}
