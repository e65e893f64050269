//! A run as a journal of events, and a state machine that has seen them.
//!
//! Each process has its own machine. To add an event it takes SQLite's write lock, catches up on
//! the journal, and tries the event. So a signal or an answer is judged against the run as it
//! really stands, with or without a driver, and an event costs one row however large the run is.

use std::sync::Arc;

use rusqlite::{Connection, Transaction, TransactionBehavior, params};
use sandstep_workflow::{
    Catalog, Command, Event, Machine, Refusal, Report, Spec, Start, Status, Tracer,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::Fault;
use super::{RunId, Store, StoreError, now};
use crate::FactTracker;

/// A stored run.
#[derive(Debug)]
pub struct Run {
    store: Store,
    setup: String,
    replica: Replica,
}

/// This process's copy of a run, rebuilt from the journal.
#[derive(Debug)]
pub(super) struct Replica {
    id: RunId,
    machine: Machine,
    fact_tracker: FactTracker,
    /// How many events of the journal the machine has seen.
    seen: i64,
    /// What the machine has asked for since the driver last looked.
    commands: Vec<Command>,
}

/// The catalog was consulted when the run was accepted, and may have changed since.
fn parse(source: &[u8]) -> Option<Arc<Spec>> {
    Report::new(source, &Catalog::default()).resumable().cloned()
}

/// Starts with the write lock: one that is asked for later fails at once if another process wrote.
fn write(db: &Connection) -> rusqlite::Result<Transaction<'_>> {
    Transaction::new_unchecked(db, TransactionBehavior::Immediate)
}

impl Run {
    /// Begins a run of the spec in `source`. `setup` is whatever its drivers need to know.
    pub fn create(
        store: Store,
        id: RunId,
        source: &[u8],
        start: Start,
        setup: &impl Serialize,
    ) -> Result<Self, StoreError> {
        let report = Report::new(source, &Catalog::default());
        let spec = report.runnable().cloned().ok_or(StoreError::InvalidSpec)?;
        let now = now();
        let start = Start { id: id.to_string(), ..start };
        let (machine, commands) = Machine::start(spec, start.clone(), now)?;
        let mut replica = Replica::new(id, machine);
        let db = store.writer()?;
        let insert = || -> Result<String, Fault> {
            let setup = serde_json::to_string(setup)?;
            let db = write(db)?;
            let id = replica.id.as_str();
            db.execute(
                "INSERT INTO runs VALUES (?1, ?2, '', ?3, ?3, NULL, NULL)",
                params![id, replica.machine.spec().name(), now],
            )?;
            db.execute(
                "INSERT INTO starts VALUES (?1, ?2, ?3, ?4)",
                params![id, source, serde_json::to_string(&start)?, setup],
            )?;
            replica.update_views(&db, commands, now)?;
            db.commit()?;
            Ok(setup)
        };
        let setup = insert().map_err(|fault| fault.locate(&store.directory, None))?;
        Ok(Self { store, setup, replica })
    }

    /// Rebuilds a run from its journal.
    pub fn load(store: Store, id: RunId) -> Result<Self, StoreError> {
        let loaded = Replica::load(store.writer()?, id.clone());
        let (replica, setup) = loaded.map_err(|fault| fault.locate(&store.directory, Some(&id)))?;
        Ok(Self { store, setup, replica })
    }

    /// Its id.
    pub fn id(&self) -> &RunId {
        &self.replica.id
    }

    /// The store that it is in.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Its state, as of the last [`advance`](Self::advance).
    pub fn machine(&self) -> &Machine {
        &self.replica.machine
    }

    /// What it was created with.
    pub fn setup<T: DeserializeOwned>(&self) -> Result<T, StoreError> {
        serde_json::from_str(&self.setup).map_err(|cause| self.locate(cause.into()))
    }

    /// Takes in other processes' events, then the deadlines that have passed, then `events`, up to
    /// the first that is refused. After any error but a refusal, the run must be loaded again.
    pub fn advance(&mut self, events: Vec<Event>) -> Result<(), StoreError> {
        let accepted = self.replica.advance(self.store.writer()?, events);
        Ok(accepted.map_err(|fault| self.locate(fault))??)
    }

    /// Whether there is anything for [`advance`](Self::advance) to take in.
    pub(crate) fn is_behind(&self) -> Result<bool, StoreError> {
        let Replica { id, seen, .. } = &self.replica;
        let newer =
            self.store.writer()?.prepare_cached("SELECT 1 FROM events WHERE run = ?1 AND seq > ?2");
        let has_newer = newer.and_then(|mut newer| newer.exists(params![id.as_str(), seen]));
        Ok(has_newer.map_err(|cause| self.locate(cause.into()))?
            || self.replica.overdue(now()).is_some())
    }

    fn locate(&self, fault: Fault) -> StoreError {
        fault.locate(&self.store.directory, Some(self.id()))
    }

    pub(crate) fn fact_tracker(&self) -> &FactTracker {
        &self.replica.fact_tracker
    }

    pub(crate) fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.replica.commands)
    }
}

impl Replica {
    fn new(id: RunId, machine: Machine) -> Self {
        Self { id, machine, fact_tracker: FactTracker::default(), seen: 0, commands: Vec::new() }
    }

    /// Rebuilds a run, and gives its setup too.
    pub(super) fn load(db: &Connection, id: RunId) -> Result<(Self, String), Fault> {
        Self::load_traced(db, id, None)
    }

    pub(super) fn load_traced(
        db: &Connection,
        id: RunId,
        tracer: Option<Tracer>,
    ) -> Result<(Self, String), Fault> {
        let (source, start, setup, created): (Vec<u8>, String, String, i64) = db.query_row(
            "SELECT spec, start, setup, created_ms FROM starts JOIN runs ON id = run WHERE id = ?1",
            [id.as_str()],
            |row| row.try_into(),
        )?;
        let spec = parse(&source).ok_or_else(|| Fault::Journal("its spec has errors".into()))?;
        let started = Machine::start_traced(spec, serde_json::from_str(&start)?, created, tracer);
        let (machine, commands) = started.map_err(|cause| Fault::Journal(cause.to_string()))?;
        let mut replica = Self::new(id, machine);
        replica.observe(&commands);
        replica.catch_up(db, false)?;
        let waits = replica.machine.waits().map(|step| Command::Record(Box::new(step.clone())));
        replica.commands = waits.chain(replica.machine.outstanding()).collect();
        Ok((replica, setup))
    }

    fn advance(
        &mut self,
        db: &Connection,
        events: Vec<Event>,
    ) -> Result<Result<(), Refusal>, Fault> {
        let db = write(db)?;
        let now = now();
        self.catch_up(&db, true)?;
        self.fire_deadlines(&db, now)?;
        let mut accepted = Ok(());
        for event in events {
            if accepted.is_ok() {
                accepted = self.append(&db, event, now)?;
            }
        }
        db.commit()?;
        Ok(accepted)
    }

    /// Fires each overdue deadline at its own time, so that the next wait begins when it would have with a driver.
    pub(super) fn fire_deadlines(&mut self, db: &Connection, now: i64) -> Result<(), Fault> {
        while let Some((deadline, step)) = self.overdue(now) {
            self.append(db, Event::TimerFired(step), deadline)?.map_err(StoreError::from)?;
        }
        Ok(())
    }

    fn observe(&mut self, commands: &[Command]) {
        for command in commands {
            self.fact_tracker.observe(self.machine.spec(), command);
        }
    }

    fn overdue(&self, now: i64) -> Option<(i64, u64)> {
        self.machine.next_timer().filter(|(deadline, _)| *deadline <= now)
    }

    fn catch_up(&mut self, db: &Connection, keep_commands: bool) -> Result<(), Fault> {
        let mut query = db.prepare_cached(
            "SELECT seq, at_ms, event FROM events WHERE run = ?1 AND seq > ?2 ORDER BY seq",
        )?;
        let mut rows = query.query(params![self.id.as_str(), self.seen])?;
        while let Some(row) = rows.next()? {
            let (seq, at, event): (i64, i64, String) = row.try_into()?;
            self.seen += 1;
            let broken = |cause: String| Fault::Journal(format!("event {} {cause}", self.seen));
            if seq != self.seen {
                return Err(broken("is missing".into()));
            }
            let commands = self.machine.apply(serde_json::from_str(&event)?, at);
            let commands = commands.map_err(|refusal| broken(format!("is refused: {refusal}")))?;
            self.observe(&commands);
            if keep_commands {
                self.commands.extend(commands);
            }
        }
        Ok(())
    }

    fn append(
        &mut self,
        db: &Connection,
        event: Event,
        now: i64,
    ) -> Result<Result<(), Refusal>, Fault> {
        let commands = match self.machine.apply(event.clone(), now) {
            Ok(commands) => commands,
            Err(refusal) => return Ok(Err(refusal)),
        };
        self.seen += 1;
        db.prepare_cached("INSERT INTO events VALUES (?1, ?2, ?3, ?4)")?.execute(params![
            self.id.as_str(),
            self.seen,
            now,
            serde_json::to_string(&event)?
        ])?;
        self.update_views(db, commands, now).map(Ok)
    }

    /// Brings the tables that people read up to date.
    fn update_views(
        &mut self,
        db: &Connection,
        commands: Vec<Command>,
        now: i64,
    ) -> Result<(), Fault> {
        let mut upsert = db.prepare_cached(
            "INSERT INTO steps VALUES (?1, ?2, ?3, ?3, ?4, ?5)
             ON CONFLICT DO UPDATE SET updated_ms = ?3, asks_until = ?4, record = ?5",
        )?;
        for command in &commands {
            if let Command::Record(step) = command {
                let asks = step.status == Status::Waiting && step.question.is_some();
                let until = step.deadline_ms.filter(|_| asks);
                let record = serde_json::to_string(step)?;
                upsert.execute(params![self.id.as_str(), step.visit.number, now, until, record])?;
            }
        }
        let due = self.machine.next_timer().map(|(deadline, _)| deadline);
        let ending = self.machine.ending().map(serde_json::to_string).transpose()?;
        db.prepare_cached(
            "UPDATE runs SET status = ?2, updated_ms = ?3, due_ms = ?4, ending = ?5 WHERE id = ?1",
        )?
        .execute(params![
            self.id.as_str(),
            self.machine.status().to_string(),
            now,
            due,
            ending
        ])?;
        self.observe(&commands);
        self.commands.extend(commands);
        Ok(())
    }
}
