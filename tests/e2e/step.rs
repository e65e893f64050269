//! Requests, as plain JSON: the tests must not share the runner's types.

use std::sync::LazyLock;

use sandstep_testkit::Image;
use serde_json::{Value, json};

pub const SHELL: &str = "/v1/shell";
pub const CONTAINER_STEP: &str = "/v1/container-step";

/// The branch that shell steps work on. It does not exist until one of them pushes.
pub const BRANCH: &str = "auto/work";

/// The image that steps run in unless they name another.
pub fn busybox() -> &'static str {
    static IMAGE: LazyLock<String> = LazyLock::new(|| Image::busybox().build("busybox"));
    &IMAGE
}

/// Busybox with the host's git.
pub fn git_image() -> String {
    Image::busybox().program("git").build("git")
}

#[derive(Clone)]
pub struct Step {
    pub route: &'static str,
    pub body: Value,
}

impl Step {
    pub fn shell(command: &str) -> Self {
        Self { route: SHELL, ..Self::container(command) }.with("branch", BRANCH)
    }

    pub fn container(command: &str) -> Self {
        Self::entrypoint_of(busybox()).with("command", command)
    }

    /// A container step with no command.
    pub fn entrypoint_of(image: &str) -> Self {
        Self { route: CONTAINER_STEP, body: json!({"connection": "site", "image": image}) }
    }

    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.body[field] = value.into();
        self
    }

    pub fn image(self, image: &str) -> Self {
        self.with("image", image)
    }

    pub fn ndjson(self) -> Self {
        self.with("transport", "ndjson")
    }

    pub fn sidecar(self, settings: Value) -> Self {
        self.with("transport", "sidecar").with("sidecar", settings)
    }
}
