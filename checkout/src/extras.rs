//! What a checkout has besides the blobs of its own commit: LFS content, and the files of submodules.

use std::collections::BTreeMap;
use std::sync::Arc;

use openssl::sha::Sha256;

use crate::mirror::{Snapshot, Target};
use crate::store::{MirrorId, MirrorStore};

/// The default has nothing.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    /// Whether LFS files have their content, in submodules too.
    pub(crate) lfs: bool,
    /// The submodules at any depth, by their path from the checkout's root.
    pub(crate) submodules: Arc<BTreeMap<Vec<u8>, Submodule>>,
    /// A session's checkout has been rebased, so its commit may have other submodules than these.
    pub(crate) may_be_outdated: bool,
}

/// A commit of one of the team's connections.
#[derive(Clone)]
pub(crate) struct Submodule {
    pub(crate) target: Target,
    pub(crate) snapshot: Arc<Snapshot>,
}

/// Two checkouts have the same key if the files of one can be turned into those of the other by
/// comparing their commits alone. A spare checkout or a layer is used again only under its own key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FilesKey {
    mirror: MirrorId,
    lfs: bool,
    /// A digest of where each submodule comes from, and of how much history it has.
    submodules: [u8; 32],
}

impl Extras {
    /// The key of a checkout from `store` that has these extras.
    pub(crate) fn key(&self, store: &MirrorStore) -> FilesKey {
        let mut digest = Sha256::new();
        for (path, Submodule { target, .. }) in self.submodules.iter() {
            digest.update(path);
            digest.update(
                format!("\0{} {}\0", target.mirror_id().to_hex(), target.shown_depth).as_bytes(),
            );
        }
        FilesKey { mirror: store.id(), lfs: self.lfs, submodules: digest.finish() }
    }

    /// `own`, and the store of each submodule. None is listed twice.
    pub(crate) fn stores_with<'a>(&'a self, own: &'a MirrorStore) -> Vec<&'a MirrorStore> {
        let mut stores = vec![own];
        for Submodule { snapshot, .. } in self.submodules.values() {
            if stores.iter().all(|store| store.dir() != snapshot.store.dir()) {
                stores.push(&snapshot.store);
            }
        }
        stores
    }
}
