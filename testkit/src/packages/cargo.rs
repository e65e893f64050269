//! Cargo's sparse registry protocol.

use serde_json::json;

use super::archive::Archive;
use super::server::Packages;

impl Packages {
    /// Publishes version 1.0.0 of a crate whose name has four letters or more.
    pub fn publish_crate(&self, name: &str, files: &[(&str, &str)]) {
        let manifest = format!("[package]\nname = {name:?}\nversion = '1.0.0'\nedition = '2021'\n");
        let files = [files, &[("Cargo.toml", &manifest)]].concat();
        let archive = Archive::new(&format!("{name}-1.0.0"), &files).tar_gz();
        let checksum = hex::encode(openssl::sha::sha256(&archive));
        let entry =
            json!({"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum});
        self.put_cargo_settings(false);
        let path = format!("/cargo/{}/{}/{name}", &name[..2], &name[2..4]);
        self.put_index(&path, "text/plain", entry);
        self.put_package(&format!("/crates/{name}/1.0.0/download"), archive);
    }

    /// Cargo sends a token only to a registry that says it needs one.
    pub(super) fn put_cargo_settings(&self, needs_token: bool) {
        let settings = json!({"dl": format!("{}/crates", self.url), "auth-required": needs_token});
        self.put_index("/cargo/config.json", "application/json", settings);
    }
}
