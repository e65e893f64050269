//! Decides which images a team may run, and which image runs if the requested one is pinned.
//!
//! The caller's name for the image is checked against the allowlist first, and only then replaced
//! by its pin. So a pin allows nothing by itself. Allowing an image does not make it trusted: the
//! sandbox treats its content as hostile.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::name::ImageRef;
use super::pattern::ImagePattern;
use super::user::ImageUser;
use crate::quote::quote_list;

/// Sandstep's own small image, built on the host from `images/`.
pub const BASE_IMAGE: &str = "sandstep/base:latest";

/// The images that every team has, unless it sets `builtin_images = false`.
pub const BUILTIN_IMAGES: [&str; 7] = [
    "alpine:latest",
    "node:24-alpine",
    "node:26-alpine",
    "python:3.13-alpine",
    "golang:1.26-alpine",
    "eclipse-temurin:21-jdk-alpine",
    BASE_IMAGE,
];

/// The `[pins]` table: the image that runs, by the name that a step asks for.
pub(crate) type Pins = HashMap<ImageRef, ImageRef>;

/// The rule that allowed an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ImageRule {
    /// It is one of [`BUILTIN_IMAGES`].
    Builtin,
    /// It matches this entry of the team's `images`.
    Entry(String),
}

impl fmt::Display for ImageRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Builtin => f.write_str("built-in image"),
            Self::Entry(entry) => write!(f, "images entry {entry:?}"),
        }
    }
}

/// An image that the policy allows. Only [`Team::admit_image`](crate::Team::admit_image) makes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowedImage {
    requested: ImageRef,
    reference: ImageRef,
    pub(crate) user: Option<ImageUser>,
    rule: ImageRule,
    signing_keys: Arc<[PathBuf]>,
}

impl AllowedImage {
    /// The name of the image that a pin puts in place of the requested one, if there is such a pin.
    pub fn pinned_name(&self) -> Option<String> {
        (self.reference() != self.requested()).then(|| self.reference().to_string())
    }

    /// The name that the step asked for.
    pub fn requested(&self) -> &ImageRef {
        &self.requested
    }

    /// The image to run: the requested one, or what it is pinned to.
    pub fn reference(&self) -> &ImageRef {
        &self.reference
    }

    /// The uid and gid that the team's `image_users` names for it.
    pub fn user(&self) -> Option<(u32, u32)> {
        self.user.map(|user| (user.uid, user.gid))
    }

    /// The public keys, one of which must have signed it. With none, no signature is needed.
    pub fn signing_keys(&self) -> &[PathBuf] {
        &self.signing_keys
    }

    /// The rule that allowed it.
    pub fn rule(&self) -> &ImageRule {
        &self.rule
    }

    /// Whether to pull the image when it is missing. Images under `sandstep/` are built on the
    /// host. That name on the default registry is not this project's, so they are never pulled by
    /// tag. A digest fixes the content, whoever serves it.
    pub fn may_pull(&self) -> bool {
        let image = &self.reference;
        let is_built_locally =
            image.on_default_registry() && image.repository().starts_with("sandstep/");
        !is_built_locally || image.digest().is_some()
    }
}

/// Why a team may not run an image.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImageRefusal {
    /// No rule allows it.
    #[error("image {image:?} is not allowed for team {team:?}; allowed: {}", quote_list(allowed))]
    NotAllowed {
        /// The requested image.
        image: String,
        /// The team's name.
        team: String,
        /// The team's effective allowlist.
        allowed: Vec<String>,
    },
    /// It is allowed, but the team requires a digest and what would run has none.
    #[error(
        "image {image:?} has no digest, and team {team:?} sets require_digest; \
         use an allowed NAME@sha256:DIGEST, or pin the image to one under [pins]"
    )]
    DigestRequired {
        /// The requested image.
        image: String,
        /// The team's name.
        team: String,
    },
}

/// The keys of a team's table that are about images, with the shared pins.
#[derive(Debug)]
pub(crate) struct ImageRules {
    pub(crate) entries: Vec<ImagePattern>,
    pub(crate) builtins: Vec<ImageRef>,
    pub(crate) require_digest: bool,
    pub(crate) signing_keys: Arc<[PathBuf]>,
    pub(crate) pins: Arc<Pins>,
    pub(crate) users: HashMap<ImageRef, ImageUser>,
}

impl ImageRules {
    pub(crate) fn admit(&self, team: &str, image: &ImageRef) -> Result<AllowedImage, ImageRefusal> {
        let rule = self.rule_for(image).ok_or_else(|| ImageRefusal::NotAllowed {
            image: image.to_string(),
            team: team.to_owned(),
            allowed: self.allowlist(),
        })?;
        let reference = self.pins.get(image).unwrap_or(image);
        if self.require_digest && reference.digest().is_none() {
            return Err(ImageRefusal::DigestRequired {
                image: image.to_string(),
                team: team.to_owned(),
            });
        }
        Ok(AllowedImage {
            requested: image.clone(),
            reference: reference.clone(),
            user: self.users.get(image).copied(),
            rule,
            signing_keys: Arc::clone(&self.signing_keys),
        })
    }

    pub(crate) fn rule_for(&self, image: &ImageRef) -> Option<ImageRule> {
        if let Some(entry) = self.entries.iter().find(|entry| entry.matches(image)) {
            return Some(ImageRule::Entry(entry.to_string()));
        }
        if self.builtins.contains(image) {
            return Some(ImageRule::Builtin);
        }
        None
    }

    /// The team's entries and then the built-in images, as text.
    pub(crate) fn allowlist(&self) -> Vec<String> {
        let entries = self.entries.iter().map(ToString::to_string);
        entries.chain(self.builtins.iter().map(ToString::to_string)).collect()
    }
}
