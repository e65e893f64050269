//! Follows a name to an image's manifest, configuration and layers, and checks each by its digest.

use std::fs::File;
use std::io::Seek;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use sandstep_policy::{ImageRef, Network};
use sandstep_sandbox::run_blocking;

use super::http::MAX_SILENCE;
use super::session::Session;
use crate::background::on_own_thread;
use crate::config::{Config, MAX_DOCUMENT_BYTES};
use crate::digest::{Digest, Hasher};
use crate::download::download;
use crate::error::ImageError;
use crate::install::{Installer, Turn};
use crate::manifest::{Descriptor, Document, MAX_NESTING, Manifest, Next, nested_too_deeply};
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
    let (digest, manifest) = find_manifest(&session, &name).await?;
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

/// Returns the digest that `name` stands for, which may be an index's, and this host's manifest.
async fn find_manifest(
    session: &Session,
    name: &ImageRef,
) -> Result<(Digest, Manifest), ImageError> {
    let mut document = match name.digest() {
        Some(digest) => read_checked(session, "manifests", Digest::parse(digest)?).await?,
        None => {
            let path = format!("manifests/{}", name.tag().unwrap_or("latest"));
            session.get(&path).await?.read("its manifest", MAX_DOCUMENT_BYTES).await?
        }
    };
    // What the registry says that the digest is does not count.
    let digest = Digest::of(&document);
    for _ in 0..MAX_NESTING {
        match Document::parse(&document)?.next()? {
            Next::Entry(entry) => {
                document = read_checked(session, "manifests", entry.digest).await?
            }
            Next::Image(manifest) => return Ok((digest, manifest)),
        }
    }
    Err(nested_too_deeply())
}

async fn read_checked(session: &Session, kind: &str, digest: Digest) -> Result<Bytes, ImageError> {
    let part = "a manifest or a configuration";
    let answer = session.get(&format!("{kind}/{digest}")).await?;
    let document = answer.read(part, MAX_DOCUMENT_BYTES).await?;
    digest.check(part, Digest::of(&document))?;
    Ok(document)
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
