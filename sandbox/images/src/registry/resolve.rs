//! Follows a name to the manifest of this host's image, and checks each document by its digest.

use bytes::Bytes;
use sandstep_policy::ImageRef;

use super::http::Answer;
use super::session::Session;
use crate::config::MAX_DOCUMENT_BYTES;
use crate::digest::Digest;
use crate::error::ImageError;
use crate::manifest::{Document, MAX_NESTING, Manifest, Next, nested_too_deeply};

const PART: &str = "a manifest or a configuration";

/// What a name stands for in its registry.
pub struct Resolved {
    /// It may be an index's. Either way it fixes `manifest`.
    pub digest: Digest,
    pub manifest: Manifest,
}

/// Where the registry has the first document of `name`.
pub fn manifest_path(name: &ImageRef) -> Result<String, ImageError> {
    match name.digest() {
        Some(digest) => Ok(format!("manifests/{}", Digest::parse(digest)?)),
        None => Ok(format!("manifests/{}", name.tag().unwrap_or("latest"))),
    }
}

/// `first` is the registry's answer at the [`manifest_path`] of `name`.
pub async fn resolve(
    session: &Session,
    name: &ImageRef,
    first: Answer,
) -> Result<Resolved, ImageError> {
    let mut document = first.read("its manifest", MAX_DOCUMENT_BYTES).await?;
    // What the registry says that the digest is does not count.
    let digest = Digest::of(&document);
    if let Some(wanted) = name.digest() {
        Digest::parse(wanted)?.check(PART, digest)?;
    }
    for _ in 0..MAX_NESTING {
        match Document::parse(&document)?.next()? {
            Next::Entry(entry) => {
                document = read_checked(session, "manifests", entry.digest).await?
            }
            Next::Image(manifest) => return Ok(Resolved { digest, manifest }),
        }
    }
    Err(nested_too_deeply())
}

pub async fn read_checked(
    session: &Session,
    kind: &str,
    digest: Digest,
) -> Result<Bytes, ImageError> {
    let answer = session.get(&format!("{kind}/{digest}")).await?;
    let document = answer.read(PART, MAX_DOCUMENT_BYTES).await?;
    digest.check(PART, Digest::of(&document))?;
    Ok(document)
}
