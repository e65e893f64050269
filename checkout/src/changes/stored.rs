//! Making [`Changes`] of a stored patch, so that they can be approved and pushed like a step's own.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::sync::Arc;

use super::collected::Changes;
use super::patch::{self, Hashing};
use crate::collect::NewBlobs;
use crate::error::CheckoutError;
use crate::mirror::Target;
use crate::objects::{Blobs, parse_full_id};
use crate::settings::CheckoutKind;
use crate::state::{CheckoutSource, GitState};
use crate::task::run_blocking;

/// A patch that [`Changes::write_patch`] wrote.
pub struct StoredPatch {
    /// The patch.
    pub file: File,
    /// The SHA-256 that it must have, in hex.
    pub sha256: String,
    /// The commit that its step ran on. `None` if the repository was empty.
    pub base: Option<String>,
}

/// The changes are those of a step that checked out the patch's base, and pushes to `target`.
pub(crate) async fn restore(
    state: &Arc<GitState>,
    target: Target,
    patch: StoredPatch,
) -> Result<Changes, CheckoutError> {
    let base = match &patch.base {
        Some(hex) => Some(parse_full_id(hex.as_bytes()).ok_or(INVALID_BASE)?),
        None => None,
    };
    let snapshot = Arc::new(
        state.fetch_with_commit(&target, base, target.commits_only()).await?.rewound_to(base),
    );
    let state = state.clone();
    let source = CheckoutSource { state, target, snapshot, kind: CheckoutKind::Plain, owner: None };
    run_blocking(move |cancel| {
        let mut file = BufReader::new(patch.file);
        let mut hashing = Hashing::new(io::sink());
        io::copy(&mut file, &mut hashing)?;
        if hashing.sha256() != patch.sha256 {
            return Err(CheckoutError::DamagedPatch("it no longer has its digest"));
        }
        file.rewind()?;

        let context = &source.state.context;
        let old_blobs = Blobs::open(&source.snapshot.store, context.mirror_spooler(cancel))?;
        let diff = patch::read(file, base, &old_blobs, NewBlobs::new(context)?)?;
        drop(old_blobs);
        Ok(Changes::new(source, diff))
    })
    .await
}

const INVALID_BASE: CheckoutError = CheckoutError::DamagedPatch("its base is not a commit's id");
