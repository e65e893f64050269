//! Images that a team could not run before, or that now run as something else.

use std::collections::BTreeMap;

use super::Gain;
use crate::image::ImagePattern;
use crate::{AllowedImage, ImageRef, ImageRefusal, Team};

pub(super) fn gains(old: &Team, new: &Team) -> Vec<Gain> {
    let mut gains = Vec::new();
    let digests_dropped = old.images.require_digest && !new.images.require_digest;
    if digests_dropped {
        gains.push(("require_digest", "may run images that have no digest".into()));
    }
    for entry in &new.images.entries {
        if matches!(entry, ImagePattern::Under { .. })
            && !old.images.entries.iter().any(|before| holds(before, entry))
        {
            gains.push(("images", format!("may run any image in \"{entry}\"")));
        }
    }
    for image in named(old, new) {
        let Ok(after) = new.admit_image(image) else { continue };
        let before = old.admit_image(image);
        match &before {
            Ok(before) => gains.extend(of_content(before, &after)),
            Err(ImageRefusal::DigestRequired { .. })
                if digests_dropped && after.reference() == image => {}
            Err(_) if after.reference() == image => {
                gains.push(("images", format!("may run \"{image}\"")));
            }
            Err(_) => {
                let runs = after.reference();
                gains.push(("images", format!("may run \"{image}\", pinned to \"{runs}\"")));
            }
        }
        let user_before = before.ok().and_then(|before| before.user());
        if let Some((uid, gid)) = after.user().filter(|user| Some(*user) != user_before) {
            gains.push(("image_users", format!("\"{image}\" runs as {uid}:{gid}")));
        }
    }
    gains
}

/// Every image that either policy treats by name. The rest fall under a wildcard, or under nothing.
fn named<'a>(old: &'a Team, new: &'a Team) -> impl Iterator<Item = &'a ImageRef> {
    let listed = new.images.entries.iter().filter_map(|entry| match entry {
        ImagePattern::Exact(image) => Some(image),
        ImagePattern::Under { .. } => None,
    });
    let pinned = old.images.pins.keys().chain(new.images.pins.keys());
    let all = listed.chain(&new.images.builtins).chain(pinned).chain(new.images.users.keys());
    all.map(|image| (image.canonical(), image)).collect::<BTreeMap<_, _>>().into_values()
}

fn holds(wide: &ImagePattern, narrow: &ImagePattern) -> bool {
    use ImagePattern::Under;
    matches!((wide, narrow), (Under { registry, path, .. }, Under { registry: r, path: p, .. })
        if registry == r && p.starts_with(path))
}

fn of_content(before: &AllowedImage, after: &AllowedImage) -> Option<Gain> {
    let (old, new) = (before.reference(), after.reference());
    let same_place = (old.registry(), old.repository()) == (new.registry(), new.repository());
    let harmless = match (old.digest(), new.digest()) {
        (Some(old), Some(new)) => old == new,
        // Whoever controls the repository could already choose the content.
        (None, Some(_)) => same_place,
        (_, None) => old == new,
    };
    let image = after.requested();
    (!harmless).then(|| ("pins", format!("\"{image}\" runs \"{new}\", not \"{old}\"")))
}
