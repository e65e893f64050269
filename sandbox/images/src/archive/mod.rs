//! Reads the images in a tar file that `docker save` or another tool wrote. Every function blocks.

mod formats;
mod image;
mod members;
mod oci;
mod saved;

pub use formats::images_in;
pub use image::ArchivedImage;
pub use members::Members;
pub use saved::saved_images;
