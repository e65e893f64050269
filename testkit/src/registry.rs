//! An image registry on loopback, where Docker allows plain HTTP.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::process::{Server, stdout_of};
use crate::{docker, wait_for};

const DOCKER_MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";
const DOCKER_INDEX: &str = "application/vnd.docker.distribution.manifest.list.v2+json";

/// A running `docker-registry`. Dropping it also removes what the engine pulled from it.
pub struct Registry {
    server: Option<Server>,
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
        Self { server: Some(server), address, directory }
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

    /// Pushes an index of `images` as `name:tag`. Each has an architecture, and is already in `name`.
    pub fn publish_index(&self, images: &[(&str, &Published)], name: &str, tag: &str) -> Published {
        let mut entries = Vec::new();
        for (architecture, image) in images {
            let manifest = self.manifest(name, image.digest());
            entries.push(json!({
                "mediaType": DOCKER_MANIFEST,
                "digest": image.digest(),
                "size": manifest.len(),
                "platform": {"os": "linux", "architecture": architecture},
            }));
        }
        let index = json!({"schemaVersion": 2, "mediaType": DOCKER_INDEX, "manifests": entries});
        let digest = self.put_manifest(name, tag, &index);
        let repository = format!("{}/{name}", self.address);
        Published {
            by_tag: format!("{repository}:{tag}"),
            by_digest: format!("{repository}@{digest}"),
        }
    }

    /// The text of the manifest that a tag or a digest stands for in the repository `name`.
    pub fn manifest(&self, name: &str, reference: &str) -> String {
        let accept =
            format!("Accept: {DOCKER_MANIFEST}, application/vnd.oci.image.manifest.v1+json");
        curl(&["--header", &accept, &self.url(name, &format!("manifests/{reference}"))])
    }

    /// Stores a manifest or an index under a tag, and returns its digest.
    pub fn put_manifest(&self, name: &str, tag: &str, manifest: &Value) -> String {
        let media_type = manifest["mediaType"].as_str().expect("the manifest has a media type");
        let text = manifest.to_string();
        put(&self.url(name, &format!("manifests/{tag}")), media_type, &text);
        digest_of(&text)
    }

    /// Stores a blob, and returns its descriptor.
    pub fn put_blob(&self, name: &str, media_type: &str, content: &str) -> Value {
        let uploads = self.url(name, "blobs/uploads/");
        let head = curl(&["--request", "POST", "--include", &uploads]);
        let upload = head.lines().find_map(|line| line.strip_prefix("Location: "));
        let digest = digest_of(content);
        let url = format!("{}&digest={digest}", upload.expect("the upload has an address"));
        put(&url, "application/octet-stream", content);
        json!({"mediaType": media_type, "digest": digest, "size": content.len()})
    }

    /// How many times a blob has been asked for. The registry logs a request once it has answered.
    pub fn requests_for_blob(&self, digest: &str) -> usize {
        let log = fs::read_to_string(self.directory.path().join("log")).expect("read the log");
        let path = format!("/blobs/{digest} HTTP");
        log.lines().filter(|line| line.contains("\"GET ") && line.contains(&path)).count()
    }

    /// Stops the server. What the engine has pulled from it stays until the drop.
    pub fn stop(&mut self) {
        self.server = None;
    }

    fn url(&self, name: &str, path: &str) -> String {
        format!("http://{}/v2/{name}/{path}", self.address)
    }
}

impl Published {
    /// `sha256:…`.
    pub fn digest(&self) -> &str {
        self.by_digest.split_once('@').expect("the name has a digest").1
    }
}

fn digest_of(content: &str) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(content)))
}

fn put(url: &str, media_type: &str, content: &str) {
    let header = format!("Content-Type: {media_type}");
    curl(&["--request", "PUT", "--header", &header, "--data-raw", content, url]);
}

/// A public registry ignores the login.
fn curl(args: &[&str]) -> String {
    let login = format!("{}:{}", Registry::USER, Registry::PASSWORD);
    let options = ["--fail", "--silent", "--show-error", "--noproxy", "*", "--user", &login];
    stdout_of(Command::new("curl").args(options).args(args))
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
