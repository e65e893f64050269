//! What an entry says that a team needs.

use sandstep_policy::EgressReason::{AddressNotListed, NotListed, PortNotListed};
use sandstep_policy::review::{Usage, UsageOutcome};

use crate::{Event, Kind};

impl Event {
    /// Notes the image that ran and the hosts that were reached and, `with_refused`, those that
    /// lacked only an entry.
    pub fn add_to(&self, usage: &mut Usage, with_refused: bool) {
        let (Some(team), Some(image)) = (&self.team, &self.image) else { return };
        // A period may hold a job's end and not its start.
        if self.event == Kind::Started || self.egress.is_some() {
            usage.image(team, image, UsageOutcome::Used);
        } else if with_refused && self.is_image_refusal() {
            usage.image(team, image, UsageOutcome::Refused);
        }
        let Some(egress) = &self.egress else { return };
        for row in &egress.reached {
            usage.host(team, &row.host, Some(row.port), UsageOutcome::Used);
        }
        let unlisted = [NotListed, PortNotListed, AddressNotListed].map(|reason| reason.code());
        for row in &egress.refused {
            if with_refused && unlisted.contains(&&*row.reason) {
                usage.host(team, &row.host, row.port, UsageOutcome::Refused);
            }
        }
    }
}
