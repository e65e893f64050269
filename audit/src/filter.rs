//! Selects entries for `sandstep audit` and `sandstep policy suggest`.
//!
//! An investigator relies on a search to miss nothing. So hosts and images are compared as the
//! policy compares them, and another spelling of the same name still matches.

use jiff::Timestamp;
use sandstep_policy::{EgressEntry, Host};
use sandstep_protocol::{Reached, Refused};

use crate::entry::Entry;
use crate::event::{Event, Kind};
use crate::image_query::ImageQuery;

/// The conditions that an entry must meet. Every field that is set must match.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// A host that the step reached or was refused.
    pub host: Option<EgressEntry>,
    /// The image that was asked for, or that ran.
    pub image: Option<ImageQuery>,
    /// The team's name.
    pub team: Option<String>,
    /// The connection's name.
    pub connection: Option<String>,
    /// The caller's uid.
    pub uid: Option<u32>,
    /// The job's id, or its first digits.
    pub job: Option<String>,
    /// The pushed commit, or its first digits.
    pub commit: Option<String>,
    /// The kind of event.
    pub event: Option<Kind>,
    /// Something was refused. If `host` is set, that host was.
    pub refused: bool,
    /// The step reached a host. If `host` is set, it reached that one.
    pub reached: bool,
    /// The entry was written at this time or later.
    pub since: Option<Timestamp>,
    /// The entry was written before this time.
    pub until: Option<Timestamp>,
}

impl Filter {
    /// Whether `entry` meets every condition.
    pub fn matches(&self, entry: &Entry) -> bool {
        self.matches_apart_from_image(entry)
            && self.image.as_ref().is_none_or(|image| image.matches(&entry.event))
    }

    pub(crate) fn matches_apart_from_image(&self, entry: &Entry) -> bool {
        let event = &entry.event;
        let caller_uid = event.caller.map(|caller| caller.uid);
        let commit = event.commit.as_deref().unwrap_or_default();
        let team = event.team.as_deref();
        let connection = event.connection.as_deref();
        self.team.as_ref().is_none_or(|wanted| is_same_name(wanted, team))
            && self.connection.as_ref().is_none_or(|wanted| is_same_name(wanted, connection))
            && self.job.as_ref().is_none_or(|prefix| job_id_starts_with(event, prefix))
            && self.uid.is_none_or(|uid| caller_uid == Some(uid))
            && self.commit.as_ref().is_none_or(|prefix| commit.starts_with(prefix))
            && self.event.is_none_or(|kind| event.event == kind)
            && self.since.is_none_or(|since| entry.time >= since)
            && self.until.is_none_or(|until| entry.time < until)
            && self.matches_hosts_and_refusals(event)
    }

    /// The hosts that the step reached. If `host` is set, only those that match it.
    pub fn reached_in<'a>(&self, event: &'a Event) -> impl Iterator<Item = &'a Reached> {
        let all_reached = event.egress.iter().flat_map(|egress| &egress.reached);
        all_reached.filter(|reached| self.matches_host(&reached.host, Some(reached.port)))
    }

    /// The hosts that the step was refused. If `host` is set, only those that match it.
    pub fn refused_in<'a>(&self, event: &'a Event) -> impl Iterator<Item = &'a Refused> {
        let all_refused = event.egress.iter().flat_map(|egress| &egress.refused);
        all_refused.filter(|refused| self.matches_host(&refused.host, refused.port))
    }

    /// Checks the conditions `host`, `reached` and `refused`, which depend on each other.
    fn matches_hosts_and_refusals(&self, event: &Event) -> bool {
        let mut host_was_reached = self.reached_in(event).next().is_some();
        let mut host_was_refused = self.refused_in(event).next().is_some();
        if let Some(request) = &event.request
            && self.matches_host(&request.host, Some(request.port))
        {
            host_was_reached = request.refused.is_none();
            host_was_refused = request.refused.is_some();
        }
        if self.host.is_some() && !host_was_reached && !host_was_refused {
            return false;
        }
        if self.reached && !host_was_reached {
            return false;
        }
        if self.refused {
            return host_was_refused || (self.host.is_none() && event.is_refusal());
        }
        true
    }

    /// A refused DNS lookup has no port. It could have been meant for any, so it matches every
    /// port.
    fn matches_host(&self, host: &str, port: Option<u16>) -> bool {
        let Some(wanted) = &self.host else { return true };
        port.is_none_or(|port| wanted.matches_port(port))
            && Host::parse(host).is_ok_and(|host| wanted.matches_host(&host))
    }
}

fn is_same_name(wanted: &str, recorded: Option<&str>) -> bool {
    recorded.is_some_and(|name| name.eq_ignore_ascii_case(wanted.trim()))
}

fn job_id_starts_with(event: &Event, prefix: &str) -> bool {
    let prefix = prefix.trim().to_ascii_lowercase();
    !prefix.is_empty() && event.job_id.as_ref().is_some_and(|id| id.starts_with(&prefix))
}
