//! Applies one layer to a tree, and checks that it is the layer that the image's configuration names.

use std::io::{self, Read};

use super::budget::unreadable;
use super::compression::decompress;
use super::entry::{change_of, check_has_one_meaning};
use super::headers::HeaderLimit;
use super::tree::Tree;
use crate::digest::{Digest, Hashing};
use crate::error::ImageError;

/// What the headers of an ordinary entry take. The charge for an entry covers so much.
const USUAL_HEADER_BYTES: u64 = 4096;

/// The digest is known only at the end, so after an error the tree must be thrown away.
pub fn apply_layer(tree: &mut Tree, layer: impl Read, diff_id: Digest) -> Result<(), ImageError> {
    let mut stream = Hashing::new(decompress(layer).map_err(unreadable)?);
    tree.begin_layer();
    apply_entries(tree, &mut stream)?;
    // The digest covers the padding after the last entry too.
    tree.budget.copy(&mut stream, io::sink())?;
    diff_id.check("an uncompressed layer", stream.digest())
}

fn apply_entries(tree: &mut Tree, stream: impl Read) -> Result<(), ImageError> {
    let limit = HeaderLimit::default();
    let mut archive = tar::Archive::new(limit.wrap(stream));
    let mut entries = archive.entries().map_err(unreadable)?;
    while let Some((mut entry, headers)) = limit.next(&mut entries).map_err(unreadable)? {
        tree.budget.charge_entry()?;
        tree.budget.charge((headers.len() as u64).saturating_sub(USUAL_HEADER_BYTES))?;
        check_has_one_meaning(&mut entry, &headers)?;
        // For a sparse file this is the size with its holes, which are written out.
        tree.budget.check_room_for(entry.size())?;
        tree.apply(change_of(&mut entry)?, &mut entry)?;
        // Content that is not used is paid for too, since it takes time to decompress.
        tree.budget.copy(&mut entry, io::sink())?;
    }
    Ok(())
}
