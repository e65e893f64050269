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
    /// The job's id, or its first digits.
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
                .is_none_or(|w| found.as_ref().is_some_and(|f| f.eq_ignore_ascii_case(w.trim())))
        };
        let starts_job = |start: &String| {
            let start = start.trim().to_ascii_lowercase();
            !start.is_empty() && event.job_id.as_ref().is_some_and(|id| id.starts_with(&start))
        };
        let commit = event.commit.as_deref().unwrap_or_default();
        same(&self.team, &event.team)
            && same(&self.connection, &event.connection)
            && self.job.as_ref().is_none_or(starts_job)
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
            port.is_none_or(|port| wanted.matches_port(port))
                && Host::parse(host).is_ok_and(|host| wanted.matches_host(&host))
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
    /// The name was written with neither a tag nor a digest.
    is_bare: bool,
}

impl FromStr for ImageQuery {
    type Err = ImageError;

    fn from_str(text: &str) -> Result<Self, ImageError> {
        let text = text.trim();
        let bare = text.strip_prefix("sha256:").unwrap_or(text);
        if bare.len() >= SHORT_ID && bare.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            let digits = Some(format!("sha256:{}", bare.to_ascii_lowercase()));
            return Ok(Self { name: ImageRef::parse(text).ok(), digits, is_bare: false });
        }
        // A digest is the same content under whichever name it ran.
        let name = ImageRef::parse(text)?;
        let is_bare = !text.rsplit('/').next().unwrap_or(text).contains([':', '@']);
        Ok(Self { digits: name.digest().map(Into::into), name: Some(name), is_bare })
    }
}

impl ImageQuery {
    /// Whether the image was asked for, or ran.
    pub fn matches(&self, event: &Event) -> bool {
        self.matches_digits(event)
            || event.image.iter().chain(&event.pinned_image).any(|name| self.is_named(name))
            || (self.is_bare && !self.aliases(event).is_empty())
    }

    /// The names in this image's repository that ran in the place of another repository's, and
    /// that have no tag. Any of them could be this image.
    pub fn untagged_aliases(&self, event: &Event) -> Vec<String> {
        let is_possible = |alias: &&ImageRef| self.digits.is_none() && alias.tag().is_none();
        self.aliases(event).iter().filter(is_possible).map(ImageRef::to_string).collect()
    }

    /// The image that was asked for, if it is in this image's repository.
    pub fn other_version(&self, event: &Event) -> Option<String> {
        let asked = ImageRef::parse(event.image.as_ref()?).ok()?;
        same_repository(self.name.as_ref()?, &asked).then(|| asked.to_string())
    }

    fn matches_digits(&self, event: &Event) -> bool {
        let names = event.image_digests.iter().chain(&event.image).chain(&event.pinned_image);
        let digests = names.filter_map(|name| Some(name.split_once('@')?.1));
        let mut hashes = digests.chain(event.image_id.as_deref());
        self.digits.as_ref().is_some_and(|digits| hashes.any(|hash| hash.starts_with(digits)))
    }

    /// A query by tag also finds that tag where a digest was written after it.
    fn is_named(&self, name: &str) -> bool {
        let (Some(wanted), Ok(found)) = (&self.name, ImageRef::parse(name)) else { return false };
        same_repository(wanted, &found)
            && wanted.tag() == found.tag()
            && wanted.digest().is_none_or(|digest| found.digest() == Some(digest))
    }

    /// The names in this image's repository that ran when another repository's was asked for.
    fn aliases(&self, event: &Event) -> Vec<ImageRef> {
        let Some(wanted) = &self.name else { return Vec::new() };
        if self.other_version(event).is_some() {
            return Vec::new();
        }
        let names = event.pinned_image.iter().chain(&event.image_digests);
        let names = names.filter_map(|name| ImageRef::parse(name).ok());
        names.filter(|name| same_repository(wanted, name)).collect()
    }
}

fn same_repository(one: &ImageRef, other: &ImageRef) -> bool {
    one.registry() == other.registry() && one.repository() == other.repository()
}
