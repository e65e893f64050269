//! What an operator can do to a store, with `sandstep image`. No caller of the runner can reach this.
//!
//! It uses no engine and no registry, so the `sandstep` command links a client for neither.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use sandstep_policy::ImageRef;

use crate::background::on_own_thread;
use crate::error::{ImageError, StoreError};
use crate::install::Installer;
use crate::load::{Loaded, import, load};
use crate::progress::Progress;
use crate::store::{Entry, Prune, Pruned, Store};

/// An image store, opened for its operator.
pub struct StoreManager {
    store: Store,
}

impl StoreManager {
    /// Opens the store, and creates it if it is missing. It blocks.
    pub fn open(directory: &Path) -> Result<Self, StoreError> {
        Ok(Self { store: Store::open(directory)? })
    }

    /// Adds the images of a `docker save` or OCI archive, which may be compressed.
    ///
    /// `rename` replaces the names in an archive of one image. The store may hold `limit` bytes.
    /// `report` hears how far a slow load is.
    pub async fn load(
        &self,
        archive: impl Read + Send + 'static,
        rename: Option<ImageRef>,
        limit: u64,
        report: impl Fn(&str),
    ) -> Result<Vec<Loaded>, ImageError> {
        let installer = self.installer(limit);
        let progress = installer.progress.clone();
        let loading = on_own_thread(move || load(&installer, archive, rename));
        progress.report_during(loading, report).await
    }

    /// Adds an image whose only layer is the plain tar file `files`, and whose `ENV` is `env`.
    ///
    /// It evicts no other image, whatever the store's limit.
    pub async fn import(
        &self,
        name: ImageRef,
        files: File,
        env: Vec<String>,
    ) -> Result<(), ImageError> {
        let installer = self.installer(u64::MAX);
        on_own_thread(move || import(&installer, &name, files, env)).await
    }

    /// Lists the store's images, with the least recently used first.
    pub async fn list(&self) -> Result<Vec<Entry>, ImageError> {
        let store = self.store.clone();
        on_own_thread(move || Ok(store.list()?)).await
    }

    /// Removes images, except those that are in use.
    pub async fn prune(&self, which: Prune) -> Result<Pruned, ImageError> {
        let store = self.store.clone();
        on_own_thread(move || Ok(store.prune(&which)?)).await
    }

    fn installer(&self, limit: u64) -> Installer {
        let runner_id = "command".to_owned();
        Installer { store: self.store.clone(), limit, runner_id, progress: Progress::default() }
    }
}
