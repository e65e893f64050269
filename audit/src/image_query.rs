//! Finds the entries that concern an image, for `sandstep audit --image`.
//!
//! An entry can know an image by several names: the one that was asked for, the one that the policy
//! pins it to, Docker's id, and its digests in registries. An *alias* is such a name from another
//! repository than the one that was asked for, as when a local tag points at a public image.

use std::str::FromStr;

use sandstep_policy::{ImageError, ImageRef};
use sandstep_protocol::ServiceRecord;

use crate::event::Event;

/// The fewest digits that are taken for an id or a digest. `docker images` shows this many.
const MIN_HASH_DIGITS: usize = 12;

/// The image that a user searches for: a name, or an id or a digest, or the start of one.
#[derive(Clone, Debug)]
pub struct ImageQuery {
    name: Option<ImageRef>,
    /// `sha256:` and the first digits, or all digits, of an id or a digest.
    hash_prefix: Option<String>,
    /// The name was written with neither a tag nor a digest.
    is_repository_only: bool,
}

impl FromStr for ImageQuery {
    type Err = ImageError;

    fn from_str(text: &str) -> Result<Self, ImageError> {
        let text = text.trim();
        let digits = text.strip_prefix("sha256:").unwrap_or(text);
        if digits.len() >= MIN_HASH_DIGITS && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(Self {
                // A repository's name could also consist of hexadecimal digits.
                name: ImageRef::parse(text).ok(),
                hash_prefix: Some(format!("sha256:{}", digits.to_ascii_lowercase())),
                is_repository_only: false,
            });
        }
        let name = ImageRef::parse(text)?;
        // A digest identifies the content, so it matches under whichever name the image ran.
        let hash_prefix = name.digest().map(Into::into);
        // A colon in an earlier component would be a registry's port.
        let last_component = text.rsplit('/').next().unwrap_or(text);
        let is_repository_only = !last_component.contains([':', '@']);
        Ok(Self { name: Some(name), hash_prefix, is_repository_only })
    }
}

impl ImageQuery {
    /// Whether this image was asked for in `event`, or ran in it, for the step or for a service.
    pub fn matches(&self, event: &Event) -> bool {
        let mut services = event.services.iter().map(image_fields_of);
        self.matches_own_image(event) || services.any(|service| self.matches_own_image(&service))
    }

    fn matches_own_image(&self, event: &Event) -> bool {
        let mut names = event.image.iter().chain(&event.pinned_image);
        self.matches_hash(event)
            || names.any(|name| self.matches_name(name))
            || (self.is_repository_only && !self.aliases(event).is_empty())
    }

    /// Lists the aliases in `event` that are in this image's repository and have no tag. The log
    /// cannot tell whether one of them had the tag that is searched for, so the user is told of
    /// them.
    pub fn untagged_aliases(&self, event: &Event) -> Vec<String> {
        if self.hash_prefix.is_some() {
            return Vec::new();
        }
        let untagged = self.aliases(event).into_iter().filter(|alias| alias.tag().is_none());
        untagged.map(|alias| alias.to_string()).collect()
    }

    /// The image that was asked for in `event`, if it is in this image's repository.
    pub fn other_version(&self, event: &Event) -> Option<String> {
        let wanted = self.name.as_ref()?;
        let requested = ImageRef::parse(event.image.as_ref()?).ok()?;
        is_same_repository(wanted, &requested).then(|| requested.to_string())
    }

    fn matches_hash(&self, event: &Event) -> bool {
        let Some(prefix) = &self.hash_prefix else { return false };
        let names = event.image_digests.iter().chain(&event.image).chain(&event.pinned_image);
        let digests = names.filter_map(|name| name.split_once('@')).map(|(_, digest)| digest);
        let mut hashes = digests.chain(event.image_id.as_deref());
        hashes.any(|hash| hash.starts_with(prefix))
    }

    /// A search for `name:tag` also matches a recorded `name:tag@digest`.
    fn matches_name(&self, recorded: &str) -> bool {
        let Some(wanted) = &self.name else { return false };
        let Ok(recorded) = ImageRef::parse(recorded) else { return false };
        is_same_repository(wanted, &recorded)
            && wanted.tag() == recorded.tag()
            && wanted.digest().is_none_or(|digest| recorded.digest() == Some(digest))
    }

    /// Lists the aliases in `event` that are in this image's repository.
    fn aliases(&self, event: &Event) -> Vec<ImageRef> {
        let Some(wanted) = &self.name else { return Vec::new() };
        let repository_was_asked_for = self.other_version(event).is_some();
        if repository_was_asked_for {
            return Vec::new();
        }
        let names = event.pinned_image.iter().chain(&event.image_digests);
        let images = names.filter_map(|name| ImageRef::parse(name).ok());
        images.filter(|image| is_same_repository(wanted, image)).collect()
    }
}

/// An event that knows a service's image by the names under which it knows a step's.
fn image_fields_of(service: &ServiceRecord) -> Event {
    let ServiceRecord { image, pinned_image, image_id, image_digests, .. } = service.clone();
    Event { image: Some(image), pinned_image, image_id, image_digests, ..Event::default() }
}

fn is_same_repository(one: &ImageRef, other: &ImageRef) -> bool {
    one.registry() == other.registry() && one.repository() == other.repository()
}
