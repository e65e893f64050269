//! Adding a commit that the remote has just accepted to the mirror.
//!
//! The next step on the branch would otherwise download it again, and to send even one commit a
//! server walks its whole tree. That step still asks the server where the branch is.
//!
//! Later steps get the mirror's packs. So only a pack that the server has confirmed may come here.

use std::sync::Arc;

use git2::Oid;

use super::fetched_tips;
use crate::cancel::CancelFlag;
use crate::context::Context;
use crate::error::StorageError;
use crate::objects::IncomingPack;
use crate::store::{MirrorStore, StoredPack};

pub(crate) struct PushedCommit {
    pub(crate) id: Oid,
    pub(crate) parent: Oid,
    /// The depth to which the store is fetched.
    pub(crate) depth: i32,
    /// The pack that was sent.
    pub(crate) pack: Vec<u8>,
    /// The store that has the parent, and every object of the commit that is not in `pack`.
    pub(crate) store: Arc<MirrorStore>,
}

impl PushedCommit {
    /// Returns the store's packs, or `None` if the commit is left for a fetch to get. The caller
    /// holds the mirror's lock. This blocks.
    pub(super) fn add_to_store(
        &self,
        context: &Context,
        cancel: &CancelFlag,
    ) -> Result<Option<Vec<StoredPack>>, StorageError> {
        let store = &self.store;
        let repo = store.open_repository()?;
        // The commit has its full history only if its parent has.
        let has_history = fetched_tips::contains(store, &repo, self.parent, self.depth);
        if !has_history || !store.can_grow(context.settings.mirrors_bytes) {
            return Ok(None);
        }
        let max_bytes = context.settings.checkout_bytes;
        let mut pack = IncomingPack::new(store, context.mirror_spooler(cancel), max_bytes)?;
        pack.append(&self.pack)?;
        pack.finish()?;
        fetched_tips::add(&repo, self.id, self.depth)?;
        Ok(Some(store.packs()?))
    }
}
