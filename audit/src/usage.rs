//! Collects the images, hosts and requests that each team has used, for `sandstep policy suggest`.
//!
//! The names come from callers and steps. They are passed on as text, and `Usage` validates them
//! before it suggests any.

use sandstep_policy::EgressReason::{AddressNotListed, NotListed, PortNotListed};
use sandstep_policy::review::{Usage, UsageOutcome};

use crate::event::{Event, Kind};
use crate::request::HttpRequest;

impl Event {
    /// Adds the image that ran and the hosts that were reached to `usage`. With `include_refused`,
    /// it also adds those that were refused only because the allowlist lacks them.
    pub fn add_to_usage(&self, usage: &mut Usage, include_refused: bool) {
        let Some(team) = &self.team else { return };
        if let Some(request) = &self.request {
            return request.add_to_usage(team, usage, include_refused);
        }
        let Some(image) = &self.image else { return };
        // The period that is read may include a job's `ended` entry but not its `started` entry.
        // Egress then shows that the image ran.
        let has_run = self.event == Kind::Started || self.egress.is_some();
        if has_run {
            usage.image(team, image, UsageOutcome::Used);
        } else if include_refused && self.is_image_refusal() {
            usage.image(team, image, UsageOutcome::Refused);
        }

        let Some(egress) = &self.egress else { return };
        for reached in &egress.reached {
            usage.host(team, &reached.host, Some(reached.port), UsageOutcome::Used);
        }
        for refused in &egress.refused {
            if include_refused && means_not_listed(&refused.reason) {
                usage.host(team, &refused.host, refused.port, UsageOutcome::Refused);
            }
        }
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
