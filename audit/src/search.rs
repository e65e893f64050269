//! Applies a filter to a log, entry by entry.
//!
//! A `host` or `revoked` entry names its job's image only as the request did. The id, the digests,
//! the pin and the services are in the job's `started` entry, so a search by image remembers that.

use std::collections::HashSet;

use crate::entry::Entry;
use crate::event::Kind;
use crate::filter::Filter;

/// A search that is under way.
pub struct Search {
    filter: Filter,
    /// The jobs that have started with the wanted image, and have not ended.
    jobs_with_image: HashSet<String>,
}

impl Search {
    /// Starts a search at the beginning of a log.
    pub fn new(filter: Filter) -> Self {
        Self { filter, jobs_with_image: HashSet::new() }
    }

    /// Whether the next entry matches. It must be called for every entry, in order.
    pub fn matches(&mut self, entry: &Entry) -> bool {
        let event = &entry.event;
        if let (Some(image), Some(job)) = (&self.filter.image, &event.job_id) {
            match event.event {
                Kind::Started if image.matches(event) => {
                    self.jobs_with_image.insert(job.clone());
                }
                Kind::Host | Kind::Revoked if self.jobs_with_image.contains(job) => {
                    return self.filter.matches_apart_from_image(entry);
                }
                Kind::Ended => {
                    self.jobs_with_image.remove(job);
                }
                _ => {}
            }
        }
        self.filter.matches(entry)
    }
}
