//! An image registry on loopback, where Docker allows plain HTTP.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;
use tempfile::TempDir;

use crate::process::{Server, stdout_of};
use crate::{docker, wait_for};

/// A running `docker-registry`. Dropping it also removes what the engine pulled from it.
pub struct Registry {
    _server: Server,
    address: String,
    directory: TempDir,
}

/// An image that is in a [`Registry`] and not in the engine.
pub struct Published {
    /// `ADDRESS/NAME:TAG`.
    pub by_tag: String,
    /// `ADDRESS/NAME@sha256:…`.
    pub by_digest: String,
}

#[derive(PartialEq)]
enum Access {
    Public,
    Private,
}

impl Registry {
    /// The user that a private registry knows.
    pub const USER: &str = "puller";
    /// That user's password.
    pub const PASSWORD: &str = "registry-password-for-tests";

    /// Starts a registry that anyone may read.
    pub fn public() -> Self {
        Self::start(Access::Public)
    }

    /// Starts a registry that wants the login in [`Self::docker_config`].
    pub fn private() -> Self {
        Self::start(Access::Private)
    }

    fn start(access: Access) -> Self {
        let directory = TempDir::new().expect("make a directory");
        let path_of = |name: &str| directory.path().join(name);
        let mut config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": path_of("storage")}},
            "http": {"addr": "127.0.0.1:0"},
        });
        if access == Access::Private {
            let login = [Self::USER, Self::PASSWORD];
            stdout_of(Command::new("htpasswd").arg("-cbB").arg(path_of("htpasswd")).args(login));
            config["auth"] = json!({"htpasswd": {"realm": "tests", "path": path_of("htpasswd")}});
        }
        // JSON is YAML too.
        fs::write(path_of("config.yml"), config.to_string()).expect("write the configuration");

        let log = File::create(path_of("log")).expect("create the log");
        let server = Server::spawn(
            Command::new("docker-registry")
                .arg("serve")
                .arg(path_of("config.yml"))
                .stdout(log.try_clone().expect("share the log"))
                .stderr(log),
        );
        let address = wait_for(|| {
            let log = fs::read_to_string(path_of("log")).expect("read the log");
            listening_address(&log).ok_or(format!("the registry is not listening: {log}"))
        });

        let login = BASE64_STANDARD.encode(format!("{}:{}", Self::USER, Self::PASSWORD));
        let logins = json!({"auths": {&address: {"auth": login}}});
        fs::write(path_of("config.json"), logins.to_string()).expect("store the login");
        Self { _server: server, address, directory }
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// A value for `DOCKER_CONFIG` that holds a login for this registry.
    pub fn docker_config(&self) -> PathBuf {
        self.directory.path().to_owned()
    }

    /// Pushes a local image as `name:tag`, and takes that name off the engine again.
    pub fn publish(&self, image: &str, name: &str, tag: &str) -> Published {
        let repository = format!("{}/{name}", self.address);
        let by_tag = format!("{repository}:{tag}");
        docker::run(&["tag", image, &by_tag]);
        let report = stdout_of(
            Command::new("docker")
                .env("DOCKER_CONFIG", self.docker_config())
                .args(["push", &by_tag]),
        );
        docker::run(&["rmi", &by_tag]);
        let digest = report.split_whitespace().rfind(|word| word.starts_with("sha256:"));
        let by_digest = format!("{repository}@{}", digest.expect("the push reports a digest"));
        Published { by_tag, by_digest }
    }
}

fn listening_address(log: &str) -> Option<String> {
    let (_, rest) = log.split_once("listening on ")?;
    Some(rest.split_once('"')?.0.to_owned())
}

impl Drop for Registry {
    fn drop(&mut self) {
        let format = "{{.Repository}}:{{.Tag}} {{.Repository}}@{{.Digest}}";
        let names = docker::run(&["images", "--digests", "--format", format]);
        let prefix = format!("{}/", self.address);
        for name in names.split_whitespace() {
            if name.starts_with(&prefix) && !name.ends_with("<none>") {
                // Removing a tag can take its digest along, so the second removal may find nothing.
                let _ = Command::new("docker").args(["rmi", name]).output();
            }
        }
    }
}
