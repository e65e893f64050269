//! Fetches an image's configuration and layers, and checks each by its digest.

use std::fs::File;
use std::io::Seek;

use futures_util::{StreamExt, TryStreamExt, stream};
use sandstep_policy::{ImageRef, Network};
use sandstep_sandbox::run_blocking;

use super::http::MAX_SILENCE;
use super::resolve::{Resolved, manifest_path, read_checked, resolve};
use super::session::Session;
use crate::background::on_own_thread;
use crate::config::Config;
use crate::digest::Hasher;
use crate::download::download;
use crate::error::ImageError;
use crate::install::{Installer, Turn};
use crate::manifest::{Descriptor, Manifest};
use crate::progress::Stage;
use crate::store::{Name, Origin, RootLease};

/// How many layers are downloaded at once, as in Docker.
const PARALLEL_LAYERS: usize = 3;

pub async fn pull(
    installer: Installer,
    network: Network,
    name: ImageRef,
) -> Result<(), ImageError> {
    tracing::info!(image = %name, "pulling an image from its registry");
    let session = Session::open(&name, network).await?;
    let first = session.get(&manifest_path(&name)?).await?;
    let Resolved { digest, manifest } = resolve(&session, &name, first).await?;
    let config = read_checked(&session, "blobs", manifest.config.digest).await?;
    let config = Config::parse(&config)?;
    config.check_layer_count(manifest.layers.len())?;

    let id = config.id;
    let source = format!("{}/{}", name.registry(), name.repository());
    let _lease = match installer.wait_for_turn(id, &source).await? {
        Turn::Done(lease) => lease,
        Turn::Ours(_claim) => fetch_and_unpack(&session, &installer, config, manifest).await?,
    };
    let names = Name::with_digest(&name, Origin::Registry, id, Some(digest))?;
    run_blocking(move || names.iter().try_for_each(|(_, name)| installer.store.set_name(name)))
        .await?;
    tracing::info!(image = %name, %digest, "pulled an image");
    Ok(())
}

async fn fetch_and_unpack(
    session: &Session,
    installer: &Installer,
    config: Config,
    manifest: Manifest,
) -> Result<RootLease, ImageError> {
    let total = manifest.layers.iter().map(|layer| layer.size).fold(0, u64::saturating_add);
    if total > installer.limit {
        return Err(ImageError::TooLarge(installer.limit));
    }
    installer.progress.set(Stage::Receiving { bytes: 0, total: Some(total) });
    let downloads =
        stream::iter(manifest.layers).map(|layer| fetch_layer(session, installer, layer));
    let layers: Vec<File> = downloads.buffered(PARALLEL_LAYERS).try_collect().await?;

    let installer = installer.clone();
    on_own_thread(move || installer.install(config.id, &config, layers)).await
}

/// No byte of a layer is decompressed until all of it has matched its digest.
async fn fetch_layer(
    session: &Session,
    installer: &Installer,
    layer: Descriptor,
) -> Result<File, ImageError> {
    let answer = session.get(&format!("blobs/{}", layer.digest)).await?;
    let mut hasher = Hasher::new();
    let mut left = layer.size;
    let pieces = answer.into_stream().map(|piece| {
        let piece = piece?;
        let too_long = || ImageError::invalid("a layer is larger than its manifest says");
        left = left.checked_sub(piece.len() as u64).ok_or_else(too_long)?;
        hasher.update(&piece);
        Ok(piece)
    });
    let mut file = download(installer, pieces, MAX_SILENCE).await?;
    layer.digest.check("a layer", hasher.digest())?;
    file.rewind()?;
    Ok(file)
}
