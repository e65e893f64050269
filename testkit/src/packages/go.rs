//! Go's module proxy protocol.

use serde_json::json;

use super::archive::Archive;
use super::server::Packages;

impl Packages {
    /// Publishes v1.0.0 of a module. No checksum database knows it, so set `GONOSUMDB`.
    pub fn publish_go(&self, module: &str, files: &[(&str, &str)]) {
        let manifest = format!("module {module}\n\ngo 1.19\n");
        let files = [files, &[("go.mod", &manifest)]].concat();
        let path = format!("/go/{module}/@v");
        let info = json!({"Version": "v1.0.0"});
        self.put_index(&format!("{path}/list"), "text/plain", "v1.0.0\n");
        self.put_index(&format!("{path}/v1.0.0.info"), "application/json", info);
        self.put_index(&format!("{path}/v1.0.0.mod"), "text/plain", &manifest);
        let archive = Archive::new(&format!("{module}@v1.0.0"), &files);
        self.put_package(&format!("{path}/v1.0.0.zip"), archive.zip());
    }
}
