//! Finds out whether this host has a Docker engine, and exports its images to the store.

use std::time::Duration;

use futures_util::TryStreamExt;
use sandstep_docker::{EngineImages, EngineSocket};
use sandstep_sandbox::SandboxError;
use tokio::sync::OnceCell;

use crate::archive::{ArchivedImage, Members, saved_images};
use crate::background::on_own_thread;
use crate::digest::Digest;
use crate::download::download;
use crate::error::ImageError;
use crate::install::{Installer, Turn};

/// An engine may copy a whole image before it sends any of it.
const MAX_SILENCE: Duration = Duration::from_secs(1800);

/// The engine that this host may have.
pub struct Engine {
    socket: Option<EngineSocket>,
    connected: OnceCell<EngineImages>,
}

impl Engine {
    /// With no `socket`, there is never an engine.
    pub fn new(socket: Option<EngineSocket>) -> Self {
        Self { socket, connected: OnceCell::new() }
    }

    /// Returns `None` if no engine listens for this user, and none has answered this process.
    ///
    /// So an engine that starts after the runner is found. One that stops later is an outage, and
    /// does not make a name stand for whatever a registry has under it.
    pub async fn images(&self) -> Result<Option<&EngineImages>, SandboxError> {
        if !self.connected.initialized()
            && let Some(socket) = &self.socket
            && let Some(images) = socket.connect().await?
            && self.connected.set(images).is_ok()
        {
            tracing::info!("images come from the Docker engine");
        }
        Ok(self.connected.get())
    }
}

/// Unpacks the engine's image `id`, whose layers the engine has given as `diff_ids`.
pub async fn export(
    engine: EngineImages,
    installer: Installer,
    id: Digest,
    diff_ids: Vec<Digest>,
) -> Result<(), ImageError> {
    let Turn::Ours(_claim) = installer.wait_for_turn(id, "the engine").await? else {
        return Ok(());
    };
    tracing::info!(%id, "exporting an image from the Docker engine");
    let stream = engine.export(&id.to_string()).map_err(ImageError::from);
    let archive = download(&installer, stream, MAX_SILENCE).await?;

    on_own_thread(move || {
        // An engine that fails halfway, as when its disk is full, ends the stream like any other.
        let images = Members::list(archive).and_then(|members| saved_images(&members));
        let images =
            images.map_err(|cause| ImageError::outage(format!("its export failed: {cause}")))?;
        // With the containerd store, the id is that of an index, which may hold several images.
        for ArchivedImage { config, layers, .. } in images {
            if config.diff_ids == diff_ids {
                return installer.install(id, &config, layers).map(drop);
            }
        }
        Err(ImageError::invalid("the engine exported other layers than it lists for the image"))
    })
    .await
}
