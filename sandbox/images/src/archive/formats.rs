//! Tells the two formats of an archive apart. Since version 25, `docker save` writes both in one.

use super::image::{ArchivedImage, check_count};
use super::members::Members;
use super::{oci, saved};
use crate::error::ImageError;
use crate::manifest::Descriptor;

/// Prefers the OCI layout, because only that has manifests, and so digests.
pub fn images_in(members: &Members) -> Result<Vec<ArchivedImage>, ImageError> {
    let entries = oci::entries(members)?;
    let mut named = Vec::new();
    for entry in &entries {
        if oci::name_of(entry)?.is_some() {
            named.push(entry.clone());
        }
    }
    // An entry without a name, beside some with one, is a signature or the like.
    if !named.is_empty() {
        return open_all(members, &named);
    }
    let saved = if saved::is_in(members) { saved::saved_images(members)? } else { Vec::new() };
    if entries.is_empty() || saved.iter().any(|image| !image.names.is_empty()) {
        return Ok(saved);
    }
    open_all(members, &entries)
}

fn open_all(members: &Members, entries: &[Descriptor]) -> Result<Vec<ArchivedImage>, ImageError> {
    check_count(entries.len())?;
    entries.iter().map(|entry| oci::open(members, entry)).collect()
}
