//! Where cosign keeps an image's signatures in a registry.
//!
//! Nothing that is read here is signed. It only saves fetching what cannot be a signature, such as a
//! large list of an image's packages.

use std::collections::HashMap;

use serde::Deserialize;

use crate::bundle::{self, SIGNATURE_PREDICATE};
use crate::key::PublicKey;
use crate::mismatch::Mismatch;
use crate::simple_signing;

/// The start of a bundle's media type. The rest is its version.
const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
const PAYLOAD_TYPE: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
/// The starts of the artifact types under which a list of referrers may have a signature.
const LISTED_TYPES: [&str; 3] = [
    BUNDLE_TYPE,
    "application/vnd.dev.cosign.artifact.sig.",
    // Under the fallback tag, cosign lists a bundle with the type of its empty configuration.
    "application/vnd.oci.empty.",
];
const PREDICATE_ANNOTATION: &str = "dev.sigstore.bundle.predicateType";
const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";

type Annotations = Option<HashMap<String, String>>;

#[derive(Deserialize)]
struct Index {
    manifests: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
struct Manifest {
    layers: Option<Vec<Descriptor>>,
    annotations: Annotations,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    digest: String,
    media_type: Option<String>,
    artifact_type: Option<String>,
    annotations: Annotations,
}

/// Something that a manifest offers as a signature. Its content is in a blob.
pub struct Signature {
    blob: String,
    format: Format,
}

enum Format {
    Bundle,
    /// The blob is only the payload, and this is its signature.
    SimpleSigning(String),
}

impl Signature {
    /// The digest of the blob, as the manifest spells it.
    pub fn blob(&self) -> &str {
        &self.blob
    }

    /// Returns the one of `keys` that signed the image `digest`. `content` is the blob's.
    pub fn verify<'k>(
        &self,
        content: &[u8],
        digest: &str,
        keys: &'k [PublicKey],
    ) -> Result<&'k PublicKey, Mismatch> {
        match &self.format {
            Format::Bundle => bundle::verify(content, digest, keys),
            Format::SimpleSigning(signature) => {
                simple_signing::verify(content, signature, digest, keys)
            }
        }
    }
}

/// The tag that lists the referrers of `digest`, in a registry that has no API for them.
pub fn referrers_tag(digest: &str) -> String {
    digest.replace(':', "-")
}

/// The tag of the manifest in which cosign 2 keeps all signatures of `digest`.
pub fn signature_tag(digest: &str) -> String {
    format!("{}.sig", referrers_tag(digest))
}

/// Returns the digests of those manifests in a list of referrers that may hold a signature.
pub fn signature_manifests(referrers: &[u8]) -> Result<Vec<String>, Mismatch> {
    let index: Index = serde_json::from_slice(referrers).map_err(|_| Mismatch::Malformed)?;
    let mut digests = Vec::new();
    for entry in index.manifests.unwrap_or_default() {
        let kind = entry.artifact_type.unwrap_or_default();
        let may_be_cosigns =
            kind.is_empty() || LISTED_TYPES.iter().any(|start| kind.starts_with(start));
        if may_be_cosigns && !is_attestation(&entry.annotations) {
            digests.push(entry.digest);
        }
    }
    Ok(digests)
}

/// Returns what a manifest offers as signatures, the newest first.
pub fn signatures_in(manifest: &[u8]) -> Result<Vec<Signature>, Mismatch> {
    let manifest: Manifest = serde_json::from_slice(manifest).map_err(|_| Mismatch::Malformed)?;
    if is_attestation(&manifest.annotations) {
        return Ok(Vec::new());
    }
    let layers = manifest.layers.unwrap_or_default();
    Ok(layers.into_iter().rev().filter_map(signature_of).collect())
}

fn signature_of(layer: Descriptor) -> Option<Signature> {
    let format = match layer.media_type?.as_str() {
        PAYLOAD_TYPE => Format::SimpleSigning(layer.annotations?.remove(SIGNATURE_ANNOTATION)?),
        kind if kind.starts_with(BUNDLE_TYPE) => Format::Bundle,
        _ => return None,
    };
    Some(Signature { blob: layer.digest, format })
}

fn is_attestation(annotations: &Annotations) -> bool {
    let predicate = annotations.as_ref().and_then(|all| all.get(PREDICATE_ANNOTATION));
    predicate.is_some_and(|predicate| predicate != SIGNATURE_PREDICATE)
}
