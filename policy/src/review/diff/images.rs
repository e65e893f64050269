//! Images that a team could not run before, or that now run with other content or as another user.

use std::collections::BTreeMap;

use super::gain::Gain;
use crate::image::{AllowedImage, ImagePattern, ImageRef, ImageRefusal};
use crate::team::Team;

pub(super) fn gains(old: &Team, new: &Team) -> Vec<Gain> {
    let mut gains = Vec::new();
    let drops_require_digest = old.images.require_digest && !new.images.require_digest;
    if drops_require_digest {
        gains.push(Gain::new("require_digest", "may run images that have no digest"));
    }
    for entry in &new.images.entries {
        if is_new_wildcard(entry, &old.images.entries) {
            gains.push(Gain::new("images", format!("may run any image in \"{entry}\"")));
        }
    }
    for image in named_images(old, new) {
        let Ok(after) = new.admit_image(image) else { continue };
        let before = old.admit_image(image);
        let runs = after.reference();
        let is_pinned = runs != image;
        match &before {
            Ok(before) if may_change_content(before, &after) => {
                let message =
                    format!("\"{image}\" runs \"{runs}\", not \"{}\"", before.reference());
                gains.push(Gain::new("pins", message));
            }
            Ok(_) => {}
            Err(_) if is_pinned => {
                let message = format!("may run \"{image}\", pinned to \"{runs}\"");
                gains.push(Gain::new("images", message));
            }
            // The gain of `require_digest` above already says this.
            Err(ImageRefusal::DigestRequired { .. }) if drops_require_digest => {}
            Err(_) => gains.push(Gain::new("images", format!("may run \"{image}\""))),
        }
        let old_user = before.ok().and_then(|before| before.user);
        if let Some(user) = after.user
            && Some(user) != old_user
        {
            gains.push(Gain::new("image_users", format!("\"{image}\" runs as {user}")));
        }
    }
    gains
}

/// Every image that the new team or either table of pins names, once each and in order. Any other
/// image is allowed only by a wildcard.
fn named_images<'a>(old: &'a Team, new: &'a Team) -> Vec<&'a ImageRef> {
    let mut images = Vec::new();
    for entry in &new.images.entries {
        if let ImagePattern::Exact(image) = entry {
            images.push(image);
        }
    }
    images.extend(&new.images.builtins);
    images.extend(old.images.pins.keys());
    images.extend(new.images.pins.keys());
    images.extend(new.images.users.keys());
    let by_name: BTreeMap<_, _> =
        images.into_iter().map(|image| (image.canonical(), image)).collect();
    by_name.into_values().collect()
}

/// Whether `entry` is a wildcard that no old wildcard contains.
fn is_new_wildcard(entry: &ImagePattern, old_entries: &[ImagePattern]) -> bool {
    let ImagePattern::Wildcard { registry, path, .. } = entry else { return false };
    !old_entries.iter().any(|old_entry| match old_entry {
        ImagePattern::Wildcard { registry: old_registry, path: old_path, .. } => {
            registry == old_registry && path.starts_with(old_path)
        }
        ImagePattern::Exact(_) => false,
    })
}

fn may_change_content(before: &AllowedImage, after: &AllowedImage) -> bool {
    let old = before.reference();
    let new = after.reference();
    match (old.digest(), new.digest()) {
        (Some(old_digest), Some(new_digest)) => old_digest != new_digest,
        // Pinning a tag within its repository is harmless: whoever controls that repository could
        // already choose the content.
        (None, Some(_)) => old.registry() != new.registry() || old.repository() != new.repository(),
        (_, None) => old != new,
    }
}
