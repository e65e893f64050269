//! Makes an image's documents, and the archives that hold them.

use std::collections::BTreeMap;
use std::io::Write;

use serde_json::{Value, json};

use crate::layer::Layer;

pub fn digest_of(content: &[u8]) -> String {
    format!("sha256:{}", hex::encode(openssl::sha::sha256(content)))
}

pub fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(content: &[u8]) -> Vec<u8> {
    zstd::encode_all(content, 1).unwrap()
}

pub fn host_platform() -> Value {
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    json!({"os": "linux", "architecture": architecture})
}

#[derive(Clone)]
pub struct TestImage {
    pub config: Value,
    /// As they are stored, which may be compressed.
    pub layers: Vec<Vec<u8>>,
}

impl TestImage {
    pub fn of(layers: impl IntoIterator<Item = Layer>) -> Self {
        let layers: Vec<Vec<u8>> = layers.into_iter().map(Layer::finish).collect();
        let diff_ids: Vec<String> = layers.iter().map(|layer| digest_of(layer)).collect();
        let mut config = host_platform();
        config["config"] = json!({"Env": ["FROM=config"], "Cmd": ["sh"]});
        config["rootfs"] = json!({"type": "layers", "diff_ids": diff_ids});
        Self { config, layers }
    }

    /// An image whose file `/which` holds `text`.
    pub fn saying(text: &str) -> Self {
        Self::of([Layer::new().file("which", text)])
    }

    pub fn id(&self) -> String {
        digest_of(self.config.to_string().as_bytes())
    }

    /// As `docker save` wrote it before version 25.
    pub fn saved(&self, names: &[&str]) -> Vec<u8> {
        let mut archive = Layer::new().file("config.json", self.config.to_string());
        let mut paths = Vec::new();
        for (index, layer) in self.layers.iter().enumerate() {
            let path = format!("{index}/layer.tar");
            archive = match self.layers[..index].iter().position(|earlier| earlier == layer) {
                Some(earlier) => archive.symlink(&path, &format!("../{earlier}/layer.tar")),
                None => archive.file(&path, layer),
            };
            paths.push(path);
        }
        let manifest = json!([{"Config": "config.json", "RepoTags": names, "Layers": paths}]);
        archive.file("manifest.json", manifest.to_string()).finish()
    }
}

/// Content by its digest, as a registry or an OCI layout holds it.
#[derive(Clone, Default)]
pub struct Blobs(pub BTreeMap<String, Vec<u8>>);

impl Blobs {
    /// Returns the descriptor.
    pub fn add(&mut self, content: impl Into<Vec<u8>>) -> Value {
        let content = content.into();
        let descriptor = json!({"digest": digest_of(&content), "size": content.len()});
        self.0.insert(digest_of(&content), content);
        descriptor
    }

    /// Adds the image's parts, and returns its manifest.
    pub fn manifest_of(&mut self, image: &TestImage) -> Value {
        let layers: Vec<Value> = image.layers.iter().map(|layer| self.add(&layer[..])).collect();
        json!({"schemaVersion": 2, "config": self.add(image.config.to_string()), "layers": layers})
    }

    pub fn add_image(&mut self, image: &TestImage) -> Value {
        let manifest = self.manifest_of(image);
        self.add(manifest.to_string())
    }

    pub fn add_index(&mut self, images: &[(Value, TestImage)]) -> Value {
        let mut manifests = Vec::new();
        for (platform, image) in images {
            let mut entry = self.add_image(image);
            entry["platform"] = platform.clone();
            manifests.push(entry);
        }
        self.add(json!({"schemaVersion": 2, "manifests": manifests}).to_string())
    }

    /// The content behind `descriptor`, for a test to spoil.
    pub fn content(&mut self, descriptor: &Value) -> &mut Vec<u8> {
        self.0.get_mut(descriptor["digest"].as_str().unwrap()).unwrap()
    }

    /// An OCI layout whose index has one entry.
    pub fn layout(&self, entry: &Value, name: &str) -> Layer {
        let mut entry = entry.clone();
        entry["annotations"] = json!({"org.opencontainers.image.ref.name": name});
        let index = json!({"schemaVersion": 2, "manifests": [entry]});
        let mut archive = Layer::new().file("./index.json", index.to_string());
        for (digest, content) in &self.0 {
            archive = archive.file(&format!("./blobs/{}", digest.replace(':', "/")), content);
        }
        archive
    }
}
