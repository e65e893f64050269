//! A runner with a second team, `shop`, which has a connection of that name to the same repository.

use sandstep_testkit::Events;
use serde_json::Value;

use crate::site::{Setup, Site};
use crate::step::Step;

/// `shop` holds that team's settings, and may go on with further tables.
pub fn with_shop(setup: Setup, shop: &str) -> Setup {
    let url = setup.remote_url();
    setup.tables(&format!(
        "[connections.shop]\nteam = 'shop'\nurl = {url:?}\n\
         [teams.shop]\nimages = ['sandstep-test/*']\n{shop}"
    ))
}

pub fn for_shop(step: Step) -> Step {
    step.with("connection", "shop")
}

/// A job that the runner has accepted.
pub struct Submitted {
    pub id: Value,
    events: Events,
}

impl Submitted {
    #[track_caller]
    pub fn to(site: &Site, step: &Step) -> Self {
        let mut events = site.stream(step);
        Self { id: events.next().expect("a first line")["jobId"].take(), events }
    }

    /// Waits for the stream's last line.
    pub fn outcome(self) -> Value {
        self.events.last().expect("a last line")
    }

    #[track_caller]
    pub fn succeeds(self) {
        let last = self.outcome();
        assert!(last["type"] == "result" && last["result"]["passed"] != false, "{last}");
    }

    #[track_caller]
    pub fn assert_waits(&self, site: &Site) {
        assert_eq!(site.job(&self.id)["state"], "queued");
    }
}
