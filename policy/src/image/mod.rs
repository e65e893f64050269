//! Container images: their names, and which of them a team may run.
//!
//! `name` and `grammar` parse the name that a caller gives. `pattern` is one entry of a team's
//! `images`, and `rules` makes the decision.

mod grammar;
mod name;
mod pattern;
mod rules;
mod user;

pub use name::{ImageError, ImageRef};
pub(crate) use pattern::ImagePattern;
pub use rules::{AllowedImage, BASE_IMAGE, BUILTIN_IMAGES, ImageRefusal, ImageRule};
pub(crate) use rules::{ImageRules, Pins};
pub(crate) use user::ImageUser;
