//! Takes only as many steps from Temporal as the runner has room for.
//!
//! A worker of the SDK has a fixed number of slots. So this module runs a *group* of SDK workers,
//! and adds one whenever the runner has room that the group does not yet use. When the runner fails,
//! the whole group stops taking steps. A new group starts once the runner is healthy, without waiting
//! for the steps of the old one.
//!
//! A group also has one worker on a task queue of its runner's own. The pushes of the patches that
//! the runner has stored come through it.

use std::convert::Infallible;
use std::num::NonZero;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use sandstep_protocol::Health;
use temporalio_sdk::activities::ActivityImplementer;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, WorkerOptions};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::server;
use crate::activities::{Activities, Load};
use crate::failure::Failure;

const HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest pause between two groups. Without a growing pause, a runner that is healthy but loses
/// steps, say to a full disk, would take every retry of them.
const MAX_GROUP_PAUSE: Duration = Duration::from_secs(300);
/// A cancel reaches a step in the answer to a heartbeat.
const HEARTBEAT_THROTTLE: Duration = Duration::from_secs(2);
/// How many stored patches a worker pushes at once.
const PUSH_SLOTS: usize = 4;

pub struct Intake<'a> {
    pub runtime: &'a Runtime,
    pub queue: &'a str,
    pub activities: Activities,
    pub max_slots: Option<NonZero<usize>>,
}

/// A request to start one more SDK worker.
struct NewWorker {
    client: temporalio_client::Client,
    options: WorkerOptions,
    /// Ends the worker, with the rest of its group.
    end: CancellationToken,
}

impl Intake<'_> {
    /// Takes steps until `stop`, and then finishes those that it has.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<(), Failure> {
        let (new_workers, mut workers_to_start) = mpsc::channel::<NewWorker>(1);
        let planning = async {
            tokio::select! {
                () = stop => Ok(()),
                never = self.run_groups(new_workers) => match never {},
            }
        };
        let working = async {
            let mut workers = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Some(NewWorker { client, options, end }) = workers_to_start.recv() => {
                        let end = end.cancelled_owned();
                        workers.push(server::serve(self.runtime, client, options, end));
                    }
                    Some(ended) = workers.next() => ended?,
                    else => return Ok::<_, Failure>(()),
                }
            }
        };
        tokio::try_join!(planning, working).map(drop)
    }

    async fn run_groups(&self, new_workers: mpsc::Sender<NewWorker>) -> Infallible {
        let mut pause = HEALTH_CHECK_INTERVAL;
        loop {
            let load = Load::default();
            self.run_group(&load, &new_workers).await;
            tracing::warn!("the runner has failed or changed, so for now no step is taken");
            let is_failing = load.has_lost_a_step() && !load.has_served_a_step();
            pause =
                if is_failing { (pause * 2).min(MAX_GROUP_PAUSE) } else { HEALTH_CHECK_INTERVAL };
            sleep(pause).await;
            while self.health().await.is_none() {
                sleep(HEALTH_CHECK_INTERVAL).await;
            }
        }
    }

    async fn run_group(&self, load: &Load, new_workers: &mpsc::Sender<NewWorker>) {
        let Some(Health { runner_id, .. }) = self.health().await else { return };
        // The id belongs to the runner's state directory, as its patches do.
        let runner_queue = format!("{}@{runner_id}", self.queue);
        let activities = Activities {
            load: load.clone(),
            runner_queue: Some(runner_queue.clone()),
            ..self.activities.clone()
        };
        let end = CancellationToken::new();
        let _ends_when_dropped = end.clone().drop_guard();
        let start_worker = async |queue: &str, slots: usize| {
            // The SDK allows one worker for a queue on each connection.
            let client = server::connect().await.inspect_err(|error| tracing::warn!("{error}"));
            let Ok(client) = client else { return false };
            let options = worker_options(queue, slots, activities.clone());
            new_workers.send(NewWorker { client, options, end: end.clone() }).await.is_ok()
        };
        let mut taken = 0;
        let mut takes_pushes = false;
        while let Some(health) = self.health().await
            && health.runner_id == runner_id
            && health.slots >= taken
            && !load.has_lost_a_step()
        {
            let slots = self.room(&health, load.under_way()).saturating_sub(taken);
            if slots > 0 && start_worker(self.queue, slots).await {
                taken += slots;
                tracing::info!(slots = taken, "taking steps");
            }
            if !takes_pushes {
                takes_pushes = start_worker(&runner_queue, PUSH_SLOTS).await;
            }
            sleep(HEALTH_CHECK_INTERVAL).await;
        }
    }

    /// The runner's slots that other callers' jobs leave free. `own` counts this group's jobs.
    fn room(&self, health: &Health, own: usize) -> usize {
        let others = (health.running + health.waiting).saturating_sub(own);
        health.slots.saturating_sub(others).min(self.max_slots.map_or(usize::MAX, NonZero::get))
    }

    async fn health(&self) -> Option<Health> {
        timeout(HEALTH_CHECK_TIMEOUT, self.activities.runner.health()).await.ok()?.ok()
    }
}

pub fn worker_options(
    queue: &str,
    slots: usize,
    activities: impl ActivityImplementer,
) -> WorkerOptions {
    let slots = FixedSizeSlotSupplier::new(slots);
    let tuner = TunerHolder::builder()
        .activity_task_slot_supplier(slots)
        .workflow_task_slot_supplier(slots)
        .local_activity_task_slot_supplier(slots)
        .nexus_task_slot_supplier(slots);
    WorkerOptions::new(queue)
        .register_activities(activities)
        .tuner(tuner.build())
        .max_cached_workflows(0)
        .max_heartbeat_throttle_interval(HEARTBEAT_THROTTLE)
        .default_heartbeat_throttle_interval(HEARTBEAT_THROTTLE)
        .build()
}
