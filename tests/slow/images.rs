//! The toolchains' images, each built once.

use std::sync::LazyLock;

use sandstep_testkit::Image;

use crate::site::{Site, assert_mentions};
use crate::step::Step;

pub static NODE: LazyLock<String> = LazyLock::new(|| Image::node().build("toolchain-node"));
pub static PYTHON: LazyLock<String> = LazyLock::new(|| Image::python().build("toolchain-python"));
pub static GO: LazyLock<String> = LazyLock::new(|| Image::go().build("toolchain-go"));
pub static RUST: LazyLock<String> = LazyLock::new(|| Image::rust().build("toolchain-rust"));
pub static JAVA: LazyLock<String> = LazyLock::new(|| Image::java().build("toolchain-java"));
pub static CURL: LazyLock<String> = LazyLock::new(|| Image::curl().build("toolchain-curl"));
pub static PSQL: LazyLock<String> = LazyLock::new(|| Image::psql().build("toolchain-psql"));

#[test]
fn each_toolchain_starts_in_the_sandbox() {
    let site = Site::start();
    for (image, command, expected) in [
        (&NODE, "npm config get cache", "/workspace/home/.npm"),
        (&PYTHON, "pip cache dir", "/workspace/home/.cache/pip"),
        (&GO, "go env GOCACHE", "/workspace/home/.cache/go-build"),
        (&RUST, "echo 'fn main() { print!(\"linked\") }' | rustc - && ./rust_out", "linked"),
        (&PSQL, "psql --version", "PostgreSQL"),
    ] {
        let step = Step::shell(command).image(image).with("push", false);
        assert_mentions(&site.printed(&step), expected);
    }
}
