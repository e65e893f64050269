//! Collects the images, hosts and requests that each team has used, for `sandstep policy suggest`.
//!
//! The names come from callers and steps. They are passed on as text, and `Usage` validates them
//! before it suggests any.

use std::collections::{BTreeSet, HashMap};

use sandstep_policy::EgressReason::{AddressNotListed, NotListed, PortNotListed};
use sandstep_policy::review::{Usage, UsageOutcome};

use crate::event::{Event, Kind};
use crate::request::HttpRequest;

/// A host, its port, and whether it was reached or refused.
type Attempt = (String, Option<u16>, UsageOutcome);

/// Takes in a log's events in order, and adds what they used to a [`Usage`].
pub struct UsageReader {
    usage: Usage,
    include_refused: bool,
    /// What each unfinished job's `host` entries had. Its `ended` entry repeats that.
    added: HashMap<String, BTreeSet<Attempt>>,
}

impl UsageReader {
    /// With `include_refused`, it also adds what was refused only because an allowlist lacks it.
    pub fn new(include_refused: bool) -> Self {
        Self { usage: Usage::default(), include_refused, added: HashMap::new() }
    }

    /// Adds the image that ran and the hosts that were reached.
    pub fn add(&mut self, event: &Event) {
        let Some(team) = &event.team else { return };
        if let Some(request) = &event.request {
            return request.add_to_usage(team, &mut self.usage, self.include_refused);
        }
        let Some(image) = &event.image else { return };
        // The period that is read may include a job's later entries but not its `started` entry.
        // Egress then shows that the image ran.
        let has_run = event.event == Kind::Started || event.egress.is_some();
        if has_run {
            self.usage.image(team, image, UsageOutcome::Used);
        } else if self.include_refused && event.is_image_refusal() {
            self.usage.image(team, image, UsageOutcome::Refused);
        }

        let job = event.job_id.clone().unwrap_or_default();
        let mut added = self.added.remove(&job).unwrap_or_default();
        for (host, port, outcome) in self.attempts_in(event) {
            if added.insert((host.clone(), port, outcome)) {
                self.usage.host(team, &host, port, outcome);
            }
        }
        if event.event != Kind::Ended {
            self.added.insert(job, added);
        }
    }

    /// All that was added.
    pub fn finish(self) -> Usage {
        self.usage
    }

    fn attempts_in(&self, event: &Event) -> Vec<Attempt> {
        let mut attempts = Vec::new();
        let Some(egress) = &event.egress else { return attempts };
        for reached in &egress.reached {
            attempts.push((reached.host.clone(), Some(reached.port), UsageOutcome::Used));
        }
        for refused in &egress.refused {
            if self.include_refused && means_not_listed(&refused.reason) {
                attempts.push((refused.host.clone(), refused.port, UsageOutcome::Refused));
            }
        }
        attempts
    }
}

impl HttpRequest {
    fn add_to_usage(&self, team: &str, usage: &mut Usage, include_refused: bool) {
        // A request that the runner forwarded for a caller belongs to no job that would list its host.
        usage.host(team, &self.host, Some(self.port), UsageOutcome::Used);
        let outcome = match self.refused.as_deref() {
            None => UsageOutcome::Used,
            Some("request_not_listed") if include_refused => UsageOutcome::Refused,
            Some(_) => return,
        };
        usage.request(team, &self.host, &self.method, &self.path, outcome);
    }
}

/// Whether an entry in the allowlist would have prevented a refusal with this reason.
fn means_not_listed(reason_code: &str) -> bool {
    [NotListed, PortNotListed, AddressNotListed].iter().any(|reason| reason.code() == reason_code)
}
