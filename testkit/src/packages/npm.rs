//! npm's registry protocol.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};

use super::archive::Archive;
use super::server::Packages;

/// Where Debian installs Node's packages.
const INSTALLED: [&str; 2] = ["/usr/share/nodejs", "/usr/lib/nodejs"];

impl Packages {
    /// Publishes a package with this `package.json`, which has at least a name and a version.
    pub fn publish_npm(&self, manifest: Value, files: &[(&str, &str)]) {
        self.put_npm(manifest, Archive::new("package", files));
    }

    /// Publishes ESLint and all that it depends on, from Debian's packages of them.
    pub fn publish_eslint(&self) {
        let installed = |name: &str| {
            let mut directories = INSTALLED.iter().map(|root| Path::new(root).join(name));
            directories.find(|directory| directory.join("package.json").exists())
        };
        let mut waiting = vec!["eslint".to_owned()];
        let mut seen = BTreeSet::new();
        while let Some(name) = waiting.pop() {
            if !seen.insert(name.clone()) {
                continue;
            }
            let source =
                installed(&name).expect("ESLint is installed (try `scripts/setup --tests`)");
            let found = fs::read(source.join("package.json")).expect("read the manifest");
            let mut manifest: Value = serde_json::from_slice(&found).expect("it is JSON");
            // Debian has one version of each, whatever a manifest asks for, and does without some.
            let needs = manifest["dependencies"].as_object().into_iter().flat_map(Map::keys);
            let needs: Vec<_> = needs.filter(|need| installed(need).is_some()).cloned().collect();
            manifest["dependencies"] = needs.iter().map(|need| (need.clone(), "*")).collect();
            for unwanted in ["scripts", "peerDependencies", "optionalDependencies"] {
                manifest[unwanted] = json!({});
            }
            waiting.extend(needs);

            let archive = Archive::new("package", &[]);
            archive.copy(&source, "");
            self.put_npm(manifest, archive);
        }
    }

    fn put_npm(&self, mut manifest: Value, archive: Archive) {
        fs::write(archive.prepare_path("package.json"), manifest.to_string())
            .expect("write the manifest");
        let field = |name: &str| manifest[name].as_str().expect("a string").to_owned();
        let name = field("name");
        let version = field("version");
        let tarball = archive.tar_gz();
        let path = format!("/npm/{name}/-/{version}.tgz");
        manifest["dist"] = json!({
            "tarball": format!("{}{path}", self.url),
            "integrity": format!("sha512-{}", BASE64_STANDARD.encode(openssl::sha::sha512(&tarball))),
        });
        let index = json!({"name": name, "dist-tags": {"latest": version}, "versions": {&version: manifest}});
        self.put_index(&format!("/npm/{}", name.replace('/', "%2f")), "application/json", index);
        self.put_package(&path, tarball);
    }
}
