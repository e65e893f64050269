//! The entry point: says which image a name stands for, and gets that image into the store.
//!
//! A name is looked for in this order:
//!
//! 1. Among the loaded images. Loading is the operator's own act on this store.
//! 2. In the Docker engine, if there is one. It is asked every time, so a moved tag is noticed.
//! 3. Among the images that were pulled while there was no engine.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};

use sandstep_docker::{EngineImage, EngineImages, EngineSocket};
use sandstep_policy::{ImageRef, Limits, Network, Policy};
use sandstep_sandbox::{Image, PullError, SandboxError, run_blocking};

use crate::background::{Fetches, on_own_thread};
use crate::config::{Config, EMPTY_CONFIG, describe};
use crate::digest::Digest;
use crate::engine::{self, Engine};
use crate::error::{ImageError, StoreError};
use crate::install::Installer;
use crate::progress::{Progress, ProgressByName, Stage};
use crate::refusals::Refusals;
use crate::registry;
use crate::store::{Name, Origin, RootLease, Store};

/// What [`Images`] needs from the runner.
pub struct Settings {
    /// The store. It is created if it is missing, and is closed to other users.
    pub directory: PathBuf,
    /// Names this process's scratch directories in the store.
    pub runner_id: String,
}

/// The images that sandboxes can be started from. Clones share their state.
#[derive(Clone)]
pub struct Images {
    shared: Arc<Shared>,
}

struct Shared {
    store: Store,
    runner_id: String,
    engine: Engine,
    /// These are apart, so that a slow registry does not hold up the engine's images.
    pulls: Fetches,
    exports: Fetches,
    progress: ProgressByName,
    refusals: Refusals,
    rules: RwLock<Rules>,
}

/// The parts of the policy that concern images.
#[derive(Clone)]
struct Rules {
    store_bytes: u64,
    network: Network,
}

impl Images {
    /// Opens the store. It needs no Docker engine, and does not look for one yet.
    pub async fn open(settings: Settings) -> Result<Self, StoreError> {
        let socket = EngineSocket::find().await;
        let socket = socket.inspect_err(|cause| tracing::warn!(%cause, "using no Docker engine"));
        Self::open_with_engine(settings, socket.ok()).await
    }

    /// Opens the store with this engine or with none, whatever Docker's own settings say.
    pub async fn open_with_engine(
        settings: Settings,
        socket: Option<EngineSocket>,
    ) -> Result<Self, StoreError> {
        let Settings { directory, runner_id } = settings;
        let store = run_blocking(move || Store::open(&directory)).await?;
        let engine = Engine::new(socket);
        let rules = RwLock::new(Rules {
            store_bytes: Limits::default().images_bytes,
            network: Network::default(),
        });
        let shared = Shared {
            store,
            runner_id,
            engine,
            pulls: Fetches::new(),
            exports: Fetches::new(),
            progress: ProgressByName::default(),
            refusals: Refusals::default(),
            rules,
        };
        Ok(Self { shared: Arc::new(shared) })
    }

    /// Takes the store's limit, the proxy and the private authorities from `policy`, for all work
    /// that starts from now on. Until it is called, the defaults apply.
    pub fn apply(&self, policy: &Policy) {
        let rules =
            Rules { store_bytes: policy.limits().images_bytes, network: policy.network().clone() };
        *self.shared.rules.write().unwrap_or_else(PoisonError::into_inner) = rules;
    }

    /// The absolute path that holds one directory for each unpacked image.
    pub fn roots_directory(&self) -> PathBuf {
        self.shared.store.roots()
    }

    /// Returns the image that `name` stands for now, if it is on this host.
    ///
    /// An engine's image is exported first, if it is new. That goes on if the caller gives up.
    pub async fn local(&self, name: &ImageRef) -> Result<Option<Arc<Image>>, SandboxError> {
        let for_step = |error: ImageError| error.for_step(name);
        let wanted = name.clone();
        let known = self.in_store(move |store| store.name(&wanted)).await.map_err(for_step)?;
        let origin = known.as_ref().map(|known| known.origin);

        if origin != Some(Origin::Loaded) {
            if let Some(engine) = self.shared.engine.images().await? {
                if let Some(found) = engine.inspect(name).await? {
                    let image = self.export_if_new(engine, name, found, known).await;
                    return Ok(Some(Arc::new(image.map_err(for_step)?)));
                }
            } else if origin == Some(Origin::Engine) {
                return Err(engine_has_gone(name));
            }
        }
        match known {
            Some(known) if known.origin != Origin::Engine => {
                self.stored_image(known.id, known.digests).await.map_err(for_step)
            }
            _ => Ok(None),
        }
    }

    /// Downloads an image from its registry, through the engine if there is one.
    ///
    /// Without an engine, the pull goes on if the caller gives up.
    pub async fn pull(&self, name: &ImageRef) -> Result<(), PullError> {
        let installer = self.installer_for(name);
        if let Some(engine) = self.shared.engine.images().await.map_err(ImageError::from)? {
            installer.progress.set(Stage::EnginePulls);
            return installer.progress.log_during(name.clone(), engine.pull(name)).await;
        }
        let progress = installer.progress.clone();
        let pull = registry::pull(installer, self.rules().network, name.clone());
        let pull = progress.log_during(name.clone(), pull);
        Ok(self.shared.pulls.join_or_start(name.canonical(), pull).await?)
    }

    /// Says how far the pull or the export of `name` has come, if one is under way.
    pub fn progress(&self, name: &ImageRef) -> Option<String> {
        self.shared.progress.describe(name)
    }

    /// Returns an image with no files, making it if need be.
    pub async fn empty(&self) -> Result<Arc<Image>, SandboxError> {
        let installer = self.installer();
        let made = run_blocking(move || -> Result<_, ImageError> {
            let config = Config::parse(EMPTY_CONFIG)?;
            if installer.store.lease(config.id)?.is_none() {
                installer.install(config.id, &config, Vec::<io::Empty>::new())?;
            }
            Ok(Image { id: config.id.to_string(), ..Image::default() })
        });
        made.await.map(Arc::new).map_err(|error| error.for_step(&"empty"))
    }

    /// Keeps the image's root file system from being evicted while the lease lives.
    pub async fn lease(&self, image: &Image) -> Result<RootLease, SandboxError> {
        let for_step = |error: ImageError| error.for_step(&image.id);
        let id = Digest::parse(&image.id).map_err(for_step)?;
        let lease = self.in_store(move |store| store.lease(id)).await.map_err(for_step)?;
        lease.ok_or_else(|| for_step(ImageError::outage("it has just left the image store")))
    }

    /// Clears what dead processes have left, and evicts images while the store is over its limit.
    pub async fn trim(&self) -> Result<(), SandboxError> {
        let Installer { store, limit, .. } = self.installer();
        let trimmed = on_own_thread(move || Ok(store.trim(limit)?)).await;
        trimmed.map_err(|error| SandboxError::BackendRefused(error.to_string()))
    }

    async fn export_if_new(
        &self,
        engine: &EngineImages,
        name: &ImageRef,
        found: EngineImage,
        known: Option<Name>,
    ) -> Result<Image, ImageError> {
        let id = Digest::parse(&found.image.id)?;
        if self.in_store(move |store| store.lease(id)).await?.is_none() {
            let diff_ids = found.diff_ids.iter().map(|text| Digest::parse(text));
            let diff_ids = diff_ids.collect::<Result<_, _>>()?;
            let installer = self.installer_for(name);
            self.shared.refusals.check(id, installer.limit)?;
            let progress = installer.progress.clone();
            let export = engine::export(engine.clone(), installer, id, diff_ids);
            let export = progress.log_during(name.clone(), export);
            let exported = self.shared.exports.join_or_start(id.to_string(), export).await;
            exported.inspect_err(|error| self.shared.refusals.note(id, error))?;
        }
        let current = Name::new(name, Origin::Engine, id, Vec::new());
        if known.as_ref() != Some(&current) {
            self.in_store(move |store| store.set_name(&current)).await?;
        }
        Ok(found.image)
    }

    async fn stored_image(
        &self,
        id: Digest,
        digests: Vec<String>,
    ) -> Result<Option<Arc<Image>>, ImageError> {
        let record = self.in_store(move |store| match store.lease(id)? {
            Some(_lease) => store.record(id),
            None => Ok(None),
        });
        let Some(record) = record.await? else { return Ok(None) };
        let image = describe(id.to_string(), digests, &record.settings)?;
        Ok(Some(Arc::new(image)))
    }

    async fn in_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> io::Result<T> + Send + 'static,
    ) -> Result<T, ImageError> {
        let shared = self.shared.clone();
        Ok(run_blocking(move || work(&shared.store)).await?)
    }

    fn rules(&self) -> Rules {
        self.shared.rules.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn installer_for(&self, name: &ImageRef) -> Installer {
        Installer { progress: self.shared.progress.join_or_start(name), ..self.installer() }
    }

    fn installer(&self) -> Installer {
        let Shared { store, runner_id, .. } = &*self.shared;
        Installer {
            store: store.clone(),
            limit: self.rules().store_bytes,
            runner_id: runner_id.clone(),
            progress: Progress::default(),
        }
    }
}

/// A registry may have another image under the name of one that was built in the engine.
fn engine_has_gone(name: &ImageRef) -> SandboxError {
    SandboxError::BackendDown(format!(
        "image \"{name}\" came from a Docker engine that does not answer now; start the engine, or \
         forget the name with `sandstep image prune {name}`"
    ))
}
