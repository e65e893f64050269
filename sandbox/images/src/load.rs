//! Puts the images of an archive in the store, for `sandstep image load`. Every function blocks.
//!
//! The operator vouches for the names in the archive, and for nothing else. A policy's pins rely on
//! digests, so an image gets only the digest that its own manifest has.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};

use sandstep_policy::ImageRef;
use serde_json::json;

use crate::archive::{ArchivedImage, Members, images_in};
use crate::config::Config;
use crate::digest::Hashing;
use crate::error::ImageError;
use crate::install::Installer;
use crate::progress::Progress;
use crate::store::{Name, Origin};
use crate::unpack::{decompress, unreadable};

/// A name that an archive has given to an image.
#[derive(Debug)]
pub struct Loaded {
    /// The name.
    pub name: ImageRef,
    /// The image's id.
    pub id: String,
    /// The id of another image, for which the name stood before.
    pub replaced: Option<String>,
    /// The `repository@digest` name that keeps that other image in the store, for a policy's pin.
    pub kept_as: Option<String>,
}

/// Nothing gets a name unless every image of the archive is sound, and fits.
pub fn load(
    installer: &Installer,
    source: impl Read,
    rename: Option<ImageRef>,
) -> Result<Vec<Loaded>, ImageError> {
    let members = copy_to_store_disk(installer, source)?;
    let images = choose(images_in(&members)?, rename)?;
    let mut names = Vec::new();
    for image in &images {
        names.extend(checked_names(image)?);
    }

    // Until they have their names, only these leases keep the images from being evicted.
    let mut leases = Vec::new();
    for ArchivedImage { config, layers, .. } in images {
        leases.push(match installer.store.lease(config.id)? {
            Some(lease) => lease,
            None => installer.install(config.id, &config, layers)?,
        });
    }

    let mut loaded = Vec::new();
    for (name, record) in names {
        let old = installer.store.name(&name)?.filter(|old| old.id != record.id);
        installer.store.set_name(&record)?;
        let was_loaded = |old: &&Name| old.origin == Origin::Loaded;
        let kept_as = old.as_ref().filter(was_loaded).and_then(|old| old.digests.first().cloned());
        let replaced = old.map(|old| old.id.to_string());
        loaded.push(Loaded { name, id: record.id.to_string(), replaced, kept_as });
    }
    Ok(loaded)
}

/// Makes an image of one layer, which is the plain tar file `files`.
pub fn import(
    installer: &Installer,
    name: &ImageRef,
    mut files: File,
    env: Vec<String>,
) -> Result<(), ImageError> {
    let mut hashing = Hashing::new(&files);
    io::copy(&mut hashing, &mut io::sink())?;
    let config = json!({"config": {"Env": env}, "rootfs": {"diff_ids": [hashing.digest()]}});
    let config = Config::parse(config.to_string().as_bytes())?;

    files.rewind()?;
    let _lease = installer.install(config.id, &config, vec![files])?;
    Ok(installer.store.set_name(&Name::new(name, Origin::Loaded, config.id, Vec::new()))?)
}

/// The copy can be read in any order, and nobody can change it between its check and its use.
fn copy_to_store_disk(installer: &Installer, source: impl Read) -> Result<Members, ImageError> {
    let (file, mut budget) = installer.new_spool()?;
    let mut writer = Counting { writer: BufWriter::new(&file), progress: &installer.progress };
    budget.copy(decompress(source).map_err(unreadable)?, &mut writer)?;
    writer.flush()?;
    drop(writer);
    Members::list(file)
}

/// Keeps the images that have names, or gives the only image the name `rename`.
fn choose(
    mut images: Vec<ArchivedImage>,
    rename: Option<ImageRef>,
) -> Result<Vec<ArchivedImage>, ImageError> {
    let Some(first) = images.first() else {
        return Err(ImageError::invalid(
            "it holds no image for this host; is it from `docker save`, or an OCI archive?",
        ));
    };
    let first_id = first.config.id;
    if let Some(name) = rename {
        if images.iter().any(|image| image.config.id != first_id) {
            return Err(ImageError::invalid("its archive holds several images; leave out --name"));
        }
        images.truncate(1);
        images[0].names = vec![name];
    }
    images.retain(|image| !image.names.is_empty());
    if images.is_empty() {
        return Err(ImageError::invalid("its archive gives it no name; give one with --name"));
    }
    Ok(images)
}

fn checked_names(image: &ArchivedImage) -> Result<Vec<(ImageRef, Name)>, ImageError> {
    let own_digest = image.digest.map(|digest| digest.to_string());
    let mut names = Vec::new();
    for name in &image.names {
        if name.digest().is_some() && name.digest() != own_digest.as_deref() {
            let cause = format!("its archive holds no manifest with the digest of \"{name}\"");
            return Err(ImageError::invalid(cause));
        }
        names.extend(Name::with_digest(name, Origin::Loaded, image.config.id, image.digest)?);
    }
    Ok(names)
}

struct Counting<'a, W> {
    writer: W,
    progress: &'a Progress,
}

impl<W: Write> Write for Counting<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.writer.write(bytes)?;
        self.progress.add_received(count as u64);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
