//! The recipe for an image, and importing it into the engine.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use serde_json::json;
use sha2::{Digest, Sha256};

use super::layer::{Entry, Layer};
use crate::docker;

/// The label on every image that a test makes.
pub const TEST_LABEL: &str = "dev.sandstep.test";

/// The recipe for an image.
#[derive(Default)]
#[must_use]
pub struct Image {
    pub(super) layer: Layer,
    instructions: Vec<String>,
}

impl Image {
    /// An image with no files at all.
    pub fn empty() -> Self {
        Self::default()
    }

    /// Adds a file that everyone can read.
    pub fn file(self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        self.file_with_mode(path, content, 0o644)
    }

    /// Adds a file that everyone can run.
    pub fn script(self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        self.file_with_mode(path, content, 0o755)
    }

    /// Adds a file that belongs to root.
    pub fn file_with_mode(self, path: &str, content: impl Into<Vec<u8>>, mode: u32) -> Self {
        self.with(path, Entry::File { content: content.into(), mode })
    }

    /// Adds a directory that belongs to root.
    pub fn directory(self, path: &str, mode: u32) -> Self {
        self.with(path, Entry::Directory { mode })
    }

    /// Adds a symbolic link.
    pub fn link(self, path: &str, target: &str) -> Self {
        self.with(path, Entry::Link { target: target.into() })
    }

    /// Sets `ENTRYPOINT`.
    pub fn entrypoint(self, argv: &[&str]) -> Self {
        self.instruction(format!("ENTRYPOINT {}", json!(argv)))
    }

    /// Sets `CMD`.
    pub fn cmd(self, argv: &[&str]) -> Self {
        self.instruction(format!("CMD {}", json!(argv)))
    }

    /// Sets `USER`.
    pub fn user(self, user: &str) -> Self {
        self.instruction(format!("USER {user}"))
    }

    /// Sets `WORKDIR`.
    pub fn workdir(self, path: &str) -> Self {
        self.instruction(format!("WORKDIR {path}"))
    }

    /// Declares a `VOLUME`.
    pub fn volume(self, path: &str) -> Self {
        self.instruction(format!("VOLUME {}", json!([path])))
    }

    /// Sets a variable with `ENV`.
    pub fn env(self, name: &str, value: &str) -> Self {
        self.instruction(format!("ENV {name}={}", json!(value)))
    }

    /// Declares a `HEALTHCHECK` that Docker would run ten times a second.
    pub fn health_check(self, argv: &[&str]) -> Self {
        self.instruction(format!("HEALTHCHECK --interval=100ms CMD {}", json!(argv)))
    }

    /// Makes sure that the engine has the image, and returns `sandstep-test/NAME:HASH`.
    pub fn build(&self, name: &str) -> String {
        static KNOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let known = || KNOWN.lock().expect("no holder panics");

        let hash = Sha256::digest(format!("{:?} {:?}", self.layer, self.instructions));
        let reference = format!("sandstep-test/{name}:{}", hex::encode(&hash[..8]));
        if !known().contains(&reference) {
            // A second import would move the tag to a new id under a test that is using the first.
            let _lock = import_lock();
            if docker::inspect("image", &reference).is_none() {
                self.import(&reference);
            }
            known().insert(reference.clone());
        }
        reference
    }

    fn import(&self, reference: &str) {
        let label = format!("LABEL {TEST_LABEL}=1");
        let mut import = Command::new("docker")
            .arg("import")
            .args(self.instructions.iter().chain([&label]).flat_map(|line| ["--change", line]))
            .args(["-", reference])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .expect("run docker");
        let packed = self.layer.pack(import.stdin.take().expect("stdin is piped"));
        let output = import.wait_with_output().expect("wait for docker");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        packed.expect("pack the image");
    }

    pub(super) fn with(mut self, path: &str, entry: Entry) -> Self {
        self.layer.insert(path, entry);
        self
    }

    fn instruction(mut self, line: String) -> Self {
        self.instructions.push(line);
        self
    }
}

/// Held across threads and test processes alike.
fn import_lock() -> File {
    let name = format!("sandstep-test-images-{}.lock", nix::unistd::geteuid());
    let file = File::create(std::env::temp_dir().join(name)).expect("create the lock file");
    file.lock().expect("take the lock");
    file
}
