//! Sums up a log by team, image or host, for `sandstep audit --sum-by`.
//!
//! A job has many entries, and some repeat each other: its `host` entries have what its `ended`
//! entry has again, and after a crash it may have two `ended` entries. So a job's facts are gathered
//! first, and the job is counted once.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use sandstep_policy::ImageRef;
use sandstep_protocol::JobState;
use serde::{Deserialize, Serialize};

use crate::entry::Entry;
use crate::event::{Event, Kind};
use crate::filter::Filter;
use crate::request::HttpRequest;

/// Steps and callers choose the names of hosts and images, so the number of rows is limited.
const MAX_ROWS: usize = 100_000;
/// The row of all the names past that limit.
const OTHER_NAMES: &str = "(others)";
/// The row of a request that named no known team, or no image.
const NO_NAME: &str = "(none)";

/// What the rows of a sum are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Grouping {
    /// One for each team.
    Team,
    /// One for each image that was asked for, by a step or by a service.
    Image,
    /// One for each host that was reached or refused, whatever the port.
    Host,
}

/// The figures of one team, image or host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Total {
    /// The team, image or host.
    pub name: String,
    /// All jobs. Those that the next three do not count have no end in the log.
    pub jobs: u64,
    /// The jobs that passed.
    pub passed: u64,
    /// The jobs that failed.
    pub failed: u64,
    /// The jobs that were cancelled.
    pub cancelled: u64,
    /// The requests that were refused before they became a job.
    pub not_admitted: u64,
    /// The different commits that were pushed.
    pub commits: u64,
    /// What went over the network.
    #[serde(flatten)]
    pub traffic: Traffic,
}

/// What was sent to hosts, and what was refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Traffic {
    /// The connections that were made.
    pub connections: u64,
    /// The lookups, connections and HTTP requests that were refused.
    pub refusals: u64,
    /// The bytes that went to hosts.
    pub bytes_sent: u64,
    /// The bytes that came from hosts.
    pub bytes_received: u64,
}

/// Takes in a log's entries in order, and sums them up.
pub struct Totals {
    grouping: Grouping,
    filter: Filter,
    unfinished: HashMap<String, Facts>,
    ended: HashSet<String>,
    rows: BTreeMap<String, Row>,
}

#[derive(Default)]
struct Row {
    total: Total,
    commits: HashSet<String>,
}

/// What is known of one job, or of one request that belongs to no job.
#[derive(Default)]
struct Facts {
    is_wanted: bool,
    team: Option<String>,
    images: BTreeSet<String>,
    state: Option<JobState>,
    commit: Option<String>,
    traffic: BTreeMap<EgressRow, Traffic>,
}

/// What tells the rows of an entry's `egress` apart.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct EgressRow {
    host: String,
    port: Option<u16>,
    refusal: Option<(String, Option<String>)>,
}

impl Totals {
    /// Starts a sum. If `filter` selects hosts, only the traffic with those is counted.
    pub fn new(grouping: Grouping, filter: Filter) -> Self {
        Self {
            grouping,
            filter,
            unfinished: HashMap::new(),
            ended: HashSet::new(),
            rows: BTreeMap::new(),
        }
    }

    /// Adds the next entry. A job is counted, whole, if any of its entries `is_wanted`.
    pub fn add(&mut self, entry: &Entry, is_wanted: bool) {
        let event = &entry.event;
        match &event.job_id {
            Some(_) if event.event == Kind::PatchRemoved => {}
            Some(id) => self.add_to_job(id, event, is_wanted),
            None if is_wanted => self.add_request(event),
            None => {}
        }
    }

    /// The rows, in the order of their names.
    pub fn finish(mut self) -> Vec<Total> {
        for facts in std::mem::take(&mut self.unfinished).into_values() {
            self.count_job(&facts);
        }
        let finish = |(name, row): (String, Row)| Total {
            name,
            commits: row.commits.len() as u64,
            ..row.total
        };
        self.rows.into_iter().map(finish).collect()
    }

    fn add_to_job(&mut self, id: &str, event: &Event, is_wanted: bool) {
        if self.ended.contains(id) {
            return;
        }
        let facts = self.unfinished.entry(id.to_owned()).or_default();
        facts.is_wanted |= is_wanted;
        facts.add(event, &self.filter);
        if event.event == Kind::Ended
            && let Some((id, facts)) = self.unfinished.remove_entry(id)
        {
            self.count_job(&facts);
            self.ended.insert(id);
        }
    }

    /// Counts a request that was not admitted, or that the runner forwarded for a caller.
    fn add_request(&mut self, event: &Event) {
        let mut facts = Facts::default();
        facts.add(event, &self.filter);
        if event.event == Kind::Refused {
            self.count(&facts, |row| row.total.not_admitted += 1);
        } else if let Some(request) = &event.request {
            let row = EgressRow { host: request.host.clone(), ..EgressRow::default() };
            facts.traffic.insert(row, Traffic::of_forwarded(request));
            self.count(&facts, |_| {});
        }
    }

    fn count_job(&mut self, facts: &Facts) {
        if !facts.is_wanted {
            return;
        }
        self.count(facts, |row| {
            row.total.jobs += 1;
            row.commits.extend(facts.commit.clone());
            match facts.state {
                Some(JobState::Passed) => row.total.passed += 1,
                Some(JobState::Failed) => row.total.failed += 1,
                Some(JobState::Cancelled) => row.total.cancelled += 1,
                _ => {}
            }
        });
    }

    /// Adds the traffic in `facts` to each row that they belong in, and calls `update` on the row.
    fn count(&mut self, facts: &Facts, update: impl Fn(&mut Row)) {
        for (name, traffic) in facts.traffic_by(self.grouping) {
            let has_room = self.rows.len() < MAX_ROWS || self.rows.contains_key(name);
            let name = if has_room { name } else { OTHER_NAMES };
            let row = self.rows.entry(name.to_owned()).or_default();
            row.total.traffic.add(traffic);
            update(row);
        }
    }
}

impl Facts {
    fn add(&mut self, event: &Event, filter: &Filter) {
        self.team = self.team.take().or_else(|| event.team.clone());
        self.state = event.state;
        self.commit = event.commit.clone();
        let of_services = event.services.iter().map(|service| &service.image);
        for name in event.image.iter().chain(of_services) {
            let usual_spelling = ImageRef::parse(name).map(|image| image.to_string());
            self.images.insert(usual_spelling.unwrap_or_else(|_| name.clone()));
        }

        // A row's figures are counted from the job's start, so a later row replaces an earlier one.
        // Within one entry they add up, since the mask can give two hosts the same name.
        let mut of_entry: BTreeMap<EgressRow, Traffic> = BTreeMap::new();
        let wants_reached = filter.reached || !filter.refused;
        for reached in filter.reached_in(event).filter(|_| wants_reached) {
            let row =
                EgressRow { host: reached.host.clone(), port: Some(reached.port), refusal: None };
            let traffic = Traffic {
                connections: reached.connections,
                refusals: 0,
                bytes_sent: reached.bytes_sent,
                bytes_received: reached.bytes_received,
            };
            of_entry.entry(row).or_default().add(traffic);
        }
        let wants_refused = filter.refused || !filter.reached;
        for refused in filter.refused_in(event).filter(|_| wants_refused) {
            let refusal = Some((refused.reason.clone(), refused.request.clone()));
            let row = EgressRow { host: refused.host.clone(), port: refused.port, refusal };
            of_entry
                .entry(row)
                .or_default()
                .add(Traffic { refusals: refused.count, ..Traffic::default() });
        }
        self.traffic.extend(of_entry);
    }

    /// The names of the rows that these facts belong in, each with its share of the traffic.
    fn traffic_by(&self, grouping: Grouping) -> BTreeMap<&str, Traffic> {
        let mut by_host: BTreeMap<&str, Traffic> = BTreeMap::new();
        let mut all = Traffic::default();
        for (row, traffic) in &self.traffic {
            by_host.entry(&row.host).or_default().add(*traffic);
            all.add(*traffic);
        }
        match grouping {
            Grouping::Host => by_host,
            Grouping::Team => [(self.team.as_deref().unwrap_or(NO_NAME), all)].into(),
            Grouping::Image if self.images.is_empty() => [(NO_NAME, all)].into(),
            Grouping::Image => self.images.iter().map(|image| (image.as_str(), all)).collect(),
        }
    }
}

impl Traffic {
    /// The runner makes a connection for each request that it forwards.
    fn of_forwarded(request: &HttpRequest) -> Self {
        Self {
            connections: request.refused.is_none().into(),
            refusals: request.refused.is_some().into(),
            bytes_sent: request.bytes_sent,
            bytes_received: request.bytes_received,
        }
    }

    /// The figures may come from a forged log, so they must not overflow.
    fn add(&mut self, other: Self) {
        self.connections = self.connections.saturating_add(other.connections);
        self.refusals = self.refusals.saturating_add(other.refusals);
        self.bytes_sent = self.bytes_sent.saturating_add(other.bytes_sent);
        self.bytes_received = self.bytes_received.saturating_add(other.bytes_received);
    }
}
