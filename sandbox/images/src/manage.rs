//! What an operator can do to a store, with `sandstep image`. No caller of the runner can reach this.

use std::io::Read;

use sandstep_policy::ImageRef;

use crate::background::on_own_thread;
use crate::error::ImageError;
use crate::images::Images;
use crate::load::{Loaded, load};
use crate::store::{Entry, Prune, Pruned};

impl Images {
    /// Adds the images of a `docker save` or OCI archive, which may be compressed.
    ///
    /// `rename` replaces the names in an archive of one image. `report` hears how far a slow load is.
    pub async fn load(
        &self,
        archive: impl Read + Send + 'static,
        rename: Option<ImageRef>,
        report: impl Fn(&str),
    ) -> Result<Vec<Loaded>, ImageError> {
        let installer = self.installer();
        let progress = installer.progress.clone();
        let loading = on_own_thread(move || load(&installer, archive, rename));
        progress.report_during(loading, report).await
    }

    /// Lists the store's images, with the least recently used first.
    pub async fn list(&self) -> Result<Vec<Entry>, ImageError> {
        let store = self.installer().store;
        on_own_thread(move || Ok(store.list()?)).await
    }

    /// Removes images, except those that are in use.
    pub async fn prune(&self, which: Prune) -> Result<Pruned, ImageError> {
        let store = self.installer().store;
        on_own_thread(move || Ok(store.prune(&which)?)).await
    }
}
