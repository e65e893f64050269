//! Taking only as many steps as the runner has room for.
//!
//! A worker of the SDK has a fixed number of slots. So a *shift* is a set of them, which gains one
//! whenever jobs that are not its own leave room. It ends when the runner fails, and the next shift
//! does not wait for its steps.

use std::convert::Infallible;
use std::num::NonZero;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use sandstep_protocol::Health;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, WorkerOptions};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::server;
use crate::activities::{Activities, Load};
use crate::failure::Failure;

const BETWEEN_CHECKS: Duration = Duration::from_secs(1);
const LONGEST_CHECK: Duration = Duration::from_secs(30);
/// A runner that is healthy and still loses steps, say to a full disk, would take every retry.
const LONGEST_REST: Duration = Duration::from_secs(300);
/// A cancel reaches a step in the answer to a heartbeat.
const BETWEEN_HEARTBEATS: Duration = Duration::from_secs(2);

pub struct Intake<'a> {
    pub runtime: &'a Runtime,
    pub queue: &'a str,
    pub activities: Activities,
    pub most: Option<NonZero<usize>>,
}

/// What a worker is made of, and what ends it.
type Hire = (temporalio_client::Client, WorkerOptions, CancellationToken);

impl Intake<'_> {
    /// Takes steps until `stop`, and then finishes those that it has.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<(), Failure> {
        let (hires, mut hired) = mpsc::channel::<Hire>(1);
        let planning = async {
            tokio::select! {
                () = stop => Ok(()),
                never = self.plan(hires) => match never {},
            }
        };
        let working = async {
            let mut workers = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Some((client, options, end)) = hired.recv() => {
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

    async fn plan(&self, hires: mpsc::Sender<Hire>) -> Infallible {
        let mut rest = BETWEEN_CHECKS;
        loop {
            let load = Load::default();
            self.shift(&load, &hires).await;
            tracing::warn!("the runner has failed or changed, so for now no step is taken");
            let is_failing = load.has_lost_a_step() && !load.has_served_a_step();
            rest = if is_failing { (rest * 2).min(LONGEST_REST) } else { BETWEEN_CHECKS };
            sleep(rest).await;
            while self.health().await.is_none() {
                sleep(BETWEEN_CHECKS).await;
            }
        }
    }

    async fn shift(&self, load: &Load, hires: &mpsc::Sender<Hire>) {
        let (end, mut taken) = (CancellationToken::new(), 0);
        let _ends_when_dropped = end.clone().drop_guard();
        while let Some(health) = self.health().await
            && health.slots >= taken
            && !load.has_lost_a_step()
        {
            let slots = self.room(&health, load.under_way()).saturating_sub(taken);
            // The SDK allows one worker for a queue on each connection.
            if slots > 0
                && let Ok(client) = server::connect().await.inspect_err(|e| tracing::warn!("{e}"))
                && hires.send((client, self.options(slots, load), end.clone())).await.is_ok()
            {
                taken += slots;
                tracing::info!(slots = taken, "taking steps");
            }
            sleep(BETWEEN_CHECKS).await;
        }
    }

    /// The slots that no job has, but for this shift's `own`.
    fn room(&self, health: &Health, own: usize) -> usize {
        let others = (health.running + health.waiting).saturating_sub(own);
        health.slots.saturating_sub(others).min(self.most.map_or(usize::MAX, NonZero::get))
    }

    async fn health(&self) -> Option<Health> {
        timeout(LONGEST_CHECK, self.activities.runner.health()).await.ok()?.ok()
    }

    fn options(&self, slots: usize, load: &Load) -> WorkerOptions {
        let slots = FixedSizeSlotSupplier::new(slots);
        let tuner = TunerHolder::builder()
            .activity_task_slot_supplier(slots)
            .workflow_task_slot_supplier(slots)
            .local_activity_task_slot_supplier(slots)
            .nexus_task_slot_supplier(slots);
        WorkerOptions::new(self.queue)
            .register_activities(Activities { load: load.clone(), ..self.activities.clone() })
            .tuner(tuner.build())
            .max_cached_workflows(0)
            .max_heartbeat_throttle_interval(BETWEEN_HEARTBEATS)
            .default_heartbeat_throttle_interval(BETWEEN_HEARTBEATS)
            .build()
    }
}
