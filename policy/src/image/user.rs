//! A value of a team's `image_users`: the user that an image's steps run as.
//!
//! Only numbers are accepted. A name would be looked up in the image, which is hostile.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ImageUser {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
}

impl ImageUser {
    /// Reads `UID:GID`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (uid, gid) = text.split_once(':')?;
        Some(Self { uid: parse_id(uid)?, gid: parse_id(gid)? })
    }
}

/// Docker accepts ids up to 2^31 - 1. That bound also keeps out 2^32 - 1, which tells the kernel to
/// leave the id unchanged.
fn parse_id(digits: &str) -> Option<u32> {
    let id: i32 = digits.trim().parse().ok()?;
    u32::try_from(id).ok()
}

impl fmt::Display for ImageUser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.uid, self.gid)
    }
}
