//! One image in an archive of either format.

use sandstep_policy::ImageRef;

use super::members::Section;
use crate::config::Config;
use crate::digest::Digest;
use crate::error::ImageError;

/// How many images an archive may hold, and how many names it may give to one.
const MAX_IMAGES: usize = 100;

pub struct ArchivedImage {
    /// What the archive calls the image. Nothing has checked a digest in such a name yet.
    pub names: Vec<ImageRef>,
    /// The checked digest of its manifest or index, if the archive holds one.
    pub digest: Option<Digest>,
    pub config: Config,
    pub layers: Vec<Section>,
}

pub fn check_count(count: usize) -> Result<(), ImageError> {
    if count > MAX_IMAGES {
        let cause = format!("its archive lists more than {MAX_IMAGES} images or names");
        return Err(ImageError::invalid(cause));
    }
    Ok(())
}

pub fn parse_name(text: &str) -> Result<ImageRef, ImageError> {
    ImageRef::parse(text).map_err(|error| ImageError::invalid(format!("in its archive, {error}")))
}
