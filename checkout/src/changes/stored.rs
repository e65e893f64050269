//! Making [`Changes`] of a stored patch, so that they can be approved and pushed like a step's own.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::sync::Arc;

use super::collected::Changes;
use super::patch::{self, Hashing};
use crate::collect::NewBlobs;
use crate::error::CheckoutError;
use crate::extras::Extras;
use crate::fetch_source::fetch_source;
use crate::mirror::Target;
use crate::objects::parse_full_id;
use crate::request::{CheckoutRequest, Start};
use crate::settings::CheckoutKind;
use crate::state::{CheckoutSource, GitState, Origin};
use crate::task::run_blocking;

/// A patch that [`Changes::write_patch`] wrote.
pub struct StoredPatch {
    /// The patch.
    pub file: File,
    /// The SHA-256 that it must have, in hex.
    pub sha256: String,
}

/// The changes are those of a step that had the checkout of `request`, and pushes to its branch.
pub(crate) async fn restore(
    state: &Arc<GitState>,
    request: CheckoutRequest,
    patch: StoredPatch,
) -> Result<Changes, CheckoutError> {
    let kind = CheckoutKind::Plain;
    let Start::Commit(base) = &request.start else {
        return read_on(fetch_source(state, &request, kind, None).await?, patch).await;
    };
    let base = match base {
        Some(hex) => Some(parse_full_id(hex.as_bytes()).ok_or(INVALID_BASE)?),
        None => None,
    };
    // No history is needed, and the commit is looked for in each mirror that the connection has.
    let target = Target::new(&request.connection, &request.name, request.lookup, None);
    let latest = state.fetch_with_commit(&target, base, target.commits_only()).await?;
    let source = CheckoutSource {
        state: state.clone(),
        target,
        snapshot: Arc::new(latest.rewound_to(base)),
        origin: Origin::Branch,
        extras: Extras { lfs: request.contents.lfs, ..Extras::default() },
        kind,
        owner: None,
    };
    read_on(source, patch).await
}

/// Reads a patch that was made on the commit of `source`.
pub(crate) async fn read_on(
    source: CheckoutSource,
    patch: StoredPatch,
) -> Result<Changes, CheckoutError> {
    run_blocking(move |cancel| {
        let mut file = BufReader::new(patch.file);
        let mut hashing = Hashing::new(io::sink());
        io::copy(&mut file, &mut hashing)?;
        if hashing.sha256() != patch.sha256 {
            return Err(CheckoutError::DamagedPatch("it no longer has its digest"));
        }
        file.rewind()?;

        let old_blobs = source.blobs(cancel)?;
        let new_blobs = NewBlobs::new(&source.state.context)?;
        let diff = patch::read(file, source.snapshot.start_commit, &old_blobs, new_blobs)?;
        drop(old_blobs);
        Ok(Changes::new(source, diff))
    })
    .await
}

const INVALID_BASE: CheckoutError = CheckoutError::DamagedPatch("its base is not a commit's id");
