//! Reads the images in a tar file that `docker save` or another tool wrote. Every function blocks.

mod members;
mod saved;

pub use members::Members;
pub use saved::saved_images;
