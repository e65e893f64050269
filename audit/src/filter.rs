//! Choosing entries. Hosts and images are compared as the policy compares them.

use std::str::FromStr;

use jiff::Timestamp;
use sandstep_policy::{EgressEntry, Host, ImageError, ImageRef};
use sandstep_protocol::{IMAGE_REFUSED, Reached, Refused};

use crate::{Entry, Event, Kind};

/// As many digits as `docker images` shows.
const SHORT_ID: usize = 12;

/// What an entry must have. Every field that is set must match.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// A host that the step reached or was refused.
    pub host: Option<EgressEntry>,
    /// The image that was asked for, or that ran.
    pub image: Option<ImageQuery>,
    /// The team.
    pub team: Option<String>,
    /// The connection.
    pub connection: Option<String>,
    /// The caller's uid.
    pub uid: Option<u32>,
    /// The job's id.
    pub job: Option<String>,
    /// The pushed commit, or its first digits.
    pub commit: Option<String>,
    /// The kind of event.
    pub event: Option<Kind>,
    /// Only refusals: with `host`, of that host.
    pub refused: bool,
    /// Only steps that reached a host: with `host`, that one.
    pub reached: bool,
    /// Written at this time or later.
    pub since: Option<Timestamp>,
    /// Written before this time.
    pub until: Option<Timestamp>,
}

impl Filter {
    /// Whether the entry is wanted.
    pub fn matches(&self, Entry { time, event, .. }: &Entry) -> bool {
        let same = |wanted: &Option<String>, found: &Option<String>| {
            wanted
                .as_ref()
                .is_none_or(|w| found.as_ref().is_some_and(|f| f.eq_ignore_ascii_case(w)))
        };
        let commit = event.commit.as_deref().unwrap_or_default();
        same(&self.team, &event.team)
            && same(&self.connection, &event.connection)
            && same(&self.job, &event.job_id)
            && self.uid.is_none_or(|uid| event.caller.is_some_and(|caller| caller.uid == uid))
            && self.commit.as_ref().is_none_or(|start| commit.starts_with(start))
            && self.event.is_none_or(|kind| event.event == kind)
            && self.since.is_none_or(|since| *time >= since)
            && self.until.is_none_or(|until| *time < until)
            && self.image.as_ref().is_none_or(|image| image.matches(event))
            && self.outcome_matches(event)
    }

    /// The hosts that the step reached, as far as they were asked about.
    pub fn reached_in<'a>(&self, event: &'a Event) -> impl Iterator<Item = &'a Reached> {
        let all = event.egress.iter().flat_map(|egress| &egress.reached);
        all.filter(|row| self.names(&row.host, Some(row.port)))
    }

    /// The hosts that it was refused, likewise.
    pub fn refused_in<'a>(&self, event: &'a Event) -> impl Iterator<Item = &'a Refused> {
        let all = event.egress.iter().flat_map(|egress| &egress.refused);
        all.filter(|row| self.names(&row.host, row.port))
    }

    fn outcome_matches(&self, event: &Event) -> bool {
        let reached = self.reached_in(event).next().is_some();
        let refused =
            self.refused_in(event).next().is_some() || (self.host.is_none() && event.is_refusal());
        (reached || !self.reached)
            && (refused || !self.refused)
            && (reached || refused || self.host.is_none())
    }

    /// A refused lookup has no port, and could have been for any.
    fn names(&self, host: &str, port: Option<u16>) -> bool {
        self.host.as_ref().is_none_or(|wanted| {
            port.is_none_or(|port| wanted.has_port(port))
                && Host::parse(host).is_ok_and(|host| wanted.names(&host))
        })
    }
}

impl Event {
    /// Whether a job ended because its image is not allowed. A command can exit with the same
    /// code, but cannot put a reason in the log.
    pub fn is_image_refusal(&self) -> bool {
        self.exit_code == Some(IMAGE_REFUSED) && self.reason.is_some()
    }

    /// Whether a request, a policy, an image or a push was turned down.
    pub fn is_refusal(&self) -> bool {
        let unpushed = self.exit_code == Some(0) && self.reason.is_some();
        matches!(self.event, Kind::Refused | Kind::PolicyRefused)
            || self.is_image_refusal()
            || unpushed
    }
}

/// An image's name, or its id or digest, of which the first 12 digits are enough.
#[derive(Clone, Debug)]
pub struct ImageQuery {
    name: Option<ImageRef>,
    digits: Option<String>,
}

impl FromStr for ImageQuery {
    type Err = ImageError;

    fn from_str(text: &str) -> Result<Self, ImageError> {
        let text = text.trim();
        let bare = text.strip_prefix("sha256:").unwrap_or(text);
        if bare.len() >= SHORT_ID && bare.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            let digits = Some(format!("sha256:{}", bare.to_ascii_lowercase()));
            return Ok(Self { name: ImageRef::parse(text).ok(), digits });
        }
        // A digest is the same content under whichever name it ran.
        let name = ImageRef::parse(text)?;
        Ok(Self { digits: name.digest().map(Into::into), name: Some(name) })
    }
}

impl ImageQuery {
    fn matches(&self, event: &Event) -> bool {
        let named = || event.image.as_ref().and_then(|image| ImageRef::parse(image).ok());
        let digests = event.image_digests.iter().chain(&event.image);
        let digests = digests.filter_map(|name| Some(name.split_once('@')?.1));
        let mut hashes = digests.chain(event.image_id.as_deref());
        self.digits.as_ref().is_some_and(|digits| hashes.any(|hash| hash.starts_with(digits)))
            || (self.name.is_some() && self.name == named())
    }
}
