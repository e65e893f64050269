//! Decides which waiting job runs next, so that no team and no git server can hold up the others.
//!
//! A free slot goes to the team that runs the fewest jobs. Among equals, it goes to the one that was
//! served longest ago. A team's own jobs start in their order of arrival, as far as they can.
//!
//! This is only arithmetic, with no clock and no task. `place` puts it behind a lock.

use std::collections::{BTreeMap, HashMap};

use sandstep_policy::Share;

/// Numbers the jobs in their order of arrival.
pub type Ticket = u64;

/// What all teams share.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub slots: usize,
    pub waiting_jobs: usize,
    pub memory_bytes: u64,
    pub input_bytes: u64,
}

/// What one job needs in order to run.
#[derive(Clone)]
pub struct Demand {
    pub team: String,
    /// The memory limits of its sandboxes together.
    pub memory_bytes: u64,
    /// The size of the large inputs that the runner must hold for it.
    pub input_bytes: u64,
    /// The git server that it fetches from or pushes to, if it has a checkout.
    pub git_server: Option<String>,
    /// Sessions have limits of their own, and so take no room in the queue.
    pub is_session: bool,
}

/// Why a job may not wait.
#[derive(Debug, PartialEq, Eq)]
pub enum NoRoom {
    /// Its team has this many waiting jobs, and may have no more.
    InTeam(usize),
    InQueue,
}

/// How far a job that has started has come. That decides what it still holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It has a slot, and may be waiting for its git server.
    Fetching,
    Running,
    /// Its sandbox has stopped, and it waits for its git server. It needs no slot for that.
    Pushing,
    /// It is an open session, and holds only its part of its team's memory.
    Open,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    jobs: usize,
    memory_bytes: u64,
}

#[derive(Default)]
struct Team {
    share: Share,
    usage: Usage,
    waiting: BTreeMap<Ticket, Demand>,
    /// How many of `waiting` are not sessions.
    queued: usize,
    /// How many of its jobs are fetching from or pushing to each git server.
    at_git_server: HashMap<String, usize>,
}

pub struct Scheduler {
    capacity: Capacity,
    /// Only the teams that have a job.
    teams: HashMap<String, Team>,
    /// When each team last had a job started. It is kept for an idle team too, or one that sends a job
    /// at a time would always count as new, and so go first.
    last_turns: HashMap<String, u64>,
    turns: u64,
    started: HashMap<Ticket, (Demand, Stage)>,
    /// What the jobs that have a slot use.
    usage: Usage,
    input_bytes: u64,
    at_git_server: HashMap<String, usize>,
}

/// Whether a job takes what its stage holds, or gives it back.
#[derive(Clone, Copy)]
enum Change {
    Take = 1,
    GiveBack = -1,
}

impl Scheduler {
    pub fn new(capacity: Capacity) -> Self {
        Self {
            capacity,
            teams: HashMap::new(),
            last_turns: HashMap::new(),
            turns: 0,
            started: HashMap::new(),
            usage: Usage::default(),
            input_bytes: 0,
            at_git_server: HashMap::new(),
        }
    }

    /// Adds a waiting job. Follow it with [`Self::start_next`], and then [`Self::make_room`].
    pub fn add(&mut self, ticket: Ticket, demand: Demand, share: Share) {
        let team = self.teams.entry(demand.team.clone()).or_default();
        team.share = share;
        team.queued += usize::from(!demand.is_session);
        team.waiting.insert(ticket, demand);
    }

    /// Gives each team that has jobs its new share.
    pub fn update_shares(&mut self, share_of: impl Fn(&str) -> Share) {
        for (name, team) in &mut self.teams {
            team.share = share_of(name);
        }
    }

    /// Decides whether a job that has just been added may go on waiting.
    ///
    /// If the queue is full, the team with the most waiting jobs gives way to one that has fewer. This
    /// then returns the newest job of that team, which has been removed.
    pub fn make_room(&mut self, name: &str, ticket: Ticket) -> Result<Option<Ticket>, NoRoom> {
        let Some(team) = self.teams.get(name) else { return Ok(None) };
        if team.waiting.get(&ticket).is_none_or(|demand| demand.is_session) {
            return Ok(None);
        }
        if let Some(limit) = team.share.waiting_jobs.filter(|limit| team.queued > *limit) {
            return Err(NoRoom::InTeam(limit));
        }
        let queued: usize = self.teams.values().map(|team| team.queued).sum();
        if queued <= self.capacity.waiting_jobs {
            return Ok(None);
        }
        let longer = self.teams.values().filter(|other| other.queued > team.queued);
        let longest = longer.max_by_key(|other| other.queued).ok_or(NoRoom::InQueue)?;
        let newest = longest.waiting.iter().rfind(|(_, demand)| !demand.is_session);
        let (&displaced, demand) = newest.ok_or(NoRoom::InQueue)?;
        self.remove(&demand.team.clone(), displaced);
        Ok(Some(displaced))
    }

    /// Starts the job whose turn it is, if there is room for it.
    pub fn start_next(&mut self) -> Option<Ticket> {
        let (name, ticket) = self.choose()?;
        let demand = self.take_waiting(&name, ticket)?;
        let stage = if demand.git_server.is_some() { Stage::Fetching } else { Stage::Running };
        self.count(&demand, stage, Change::Take);
        self.started.insert(ticket, (demand, stage));
        self.turns += 1;
        self.last_turns.insert(name, self.turns);
        Some(ticket)
    }

    /// Moves a started job on. One that has given up its slot never takes it back.
    pub fn advance(&mut self, ticket: Ticket, next: Stage) {
        let Some((demand, mut stage)) = self.started.remove(&ticket) else { return };
        if stage.has_slot() {
            self.count(&demand, stage, Change::GiveBack);
            stage = next;
            self.count(&demand, stage, Change::Take);
        }
        self.started.insert(ticket, (demand, stage));
    }

    /// Forgets a job of the team `name`, whether it waits or has started.
    pub fn remove(&mut self, name: &str, ticket: Ticket) {
        self.take_waiting(name, ticket);
        if let Some((demand, stage)) = self.started.remove(&ticket) {
            self.count(&demand, stage, Change::GiveBack);
        }
        if self.teams.get(name).is_some_and(Team::is_idle) {
            self.teams.remove(name);
        }
    }

    fn take_waiting(&mut self, name: &str, ticket: Ticket) -> Option<Demand> {
        let team = self.teams.get_mut(name)?;
        let demand = team.waiting.remove(&ticket)?;
        team.queued -= usize::from(!demand.is_session);
        Some(demand)
    }

    fn choose(&self) -> Option<(String, Ticket)> {
        if self.usage.jobs >= self.capacity.slots {
            return None;
        }
        let mut teams: Vec<_> = self.teams.iter().filter(|(_, team)| team.wants_a_slot()).collect();
        teams.sort_by_key(|(name, team)| {
            (team.usage.jobs, self.last_turns.get(*name), team.waiting.keys().next())
        });

        let mut host_memory = Gate::new(self.usage.memory_bytes, self.capacity.memory_bytes);
        let mut inputs = Gate::new(self.input_bytes, self.capacity.input_bytes);
        for (name, team) in teams {
            let team_limit = team.share.total_memory.unwrap_or(u64::MAX);
            let mut team_memory = Gate::new(team.usage.memory_bytes, team_limit);
            for (ticket, demand) in &team.waiting {
                if self.has_room_at_git_server(team, demand)
                    && team_memory.lets_through(demand.memory_bytes)
                    && inputs.lets_through(demand.input_bytes)
                    && host_memory.lets_through(demand.memory_bytes)
                {
                    return Some((name.clone(), *ticket));
                }
            }
        }
        None
    }

    /// The jobs that wait for one server leave a quarter of the slots free, and those of one team half.
    fn has_room_at_git_server(&self, team: &Team, demand: &Demand) -> bool {
        let Some(server) = &demand.git_server else { return true };
        let is_below = |counts: &HashMap<String, usize>, limit: usize| {
            counts.get(server).is_none_or(|count| *count < limit)
        };
        is_below(&self.at_git_server, self.capacity.jobs_at_git_server())
            && is_below(&team.at_git_server, self.capacity.team_jobs_at_git_server())
    }

    fn count(&mut self, demand: &Demand, stage: Stage, change: Change) {
        let team = self.teams.entry(demand.team.clone()).or_default();
        let jobs = change as isize;
        let memory_bytes = change as i64 * demand.memory_bytes as i64;
        match stage {
            Stage::Fetching | Stage::Running => {
                team.usage.add(jobs, memory_bytes);
                self.usage.add(jobs, memory_bytes);
                let input_bytes = change as i64 * demand.input_bytes as i64;
                self.input_bytes = self.input_bytes.saturating_add_signed(input_bytes);
            }
            Stage::Pushing => team.usage.add(jobs, 0),
            Stage::Open => team.usage.add(0, memory_bytes),
        }
        if let (Stage::Fetching | Stage::Pushing, Some(server)) = (stage, &demand.git_server) {
            let before = team.at_git_server.get(server).copied().unwrap_or(0);
            let after = before.saturating_add_signed(jobs);
            set_count(&mut team.at_git_server, server, after);

            // Pushes can take a team past its own limit. That must not close the server to other teams.
            let limit = self.capacity.team_jobs_at_git_server();
            let of_all_teams = self.at_git_server.get(server).copied().unwrap_or(0);
            let of_other_teams = of_all_teams.saturating_sub(before.min(limit));
            set_count(&mut self.at_git_server, server, of_other_teams + after.min(limit));
        }
    }
}

fn set_count(counts: &mut HashMap<String, usize>, server: &str, count: usize) {
    if count == 0 {
        counts.remove(server);
    } else {
        counts.insert(server.to_owned(), count);
    }
}

impl Capacity {
    fn jobs_at_git_server(self) -> usize {
        (self.slots * 3 / 4).max(1)
    }

    fn team_jobs_at_git_server(self) -> usize {
        (self.slots / 2).max(1)
    }
}

impl Stage {
    fn has_slot(self) -> bool {
        matches!(self, Self::Fetching | Self::Running)
    }
}

impl Usage {
    fn add(&mut self, jobs: isize, memory_bytes: i64) {
        self.jobs = self.jobs.saturating_add_signed(jobs);
        self.memory_bytes = self.memory_bytes.saturating_add_signed(memory_bytes);
    }
}

impl Team {
    fn wants_a_slot(&self) -> bool {
        !self.waiting.is_empty() && self.share.running_jobs.is_none_or(|max| self.usage.jobs < max)
    }

    fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.usage.jobs == 0 && self.usage.memory_bytes == 0
    }
}

/// Guards a number of bytes, during one search for a job to start.
struct Gate {
    used: u64,
    limit: u64,
    /// A job did not fit. No later one may take any bytes, or small jobs could starve a large one.
    is_shut: bool,
}

impl Gate {
    fn new(used: u64, limit: u64) -> Self {
        Self { used, limit, is_shut: false }
    }

    /// A job that needs more than there is gets through when nothing is used, and so runs alone.
    fn lets_through(&mut self, bytes: u64) -> bool {
        if bytes == 0 {
            return true;
        }
        self.is_shut |= self.used > 0 && self.used.saturating_add(bytes) > self.limit;
        !self.is_shut
    }
}

#[cfg(test)]
mod tests;
