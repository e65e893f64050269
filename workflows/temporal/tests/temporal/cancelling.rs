//! A run that has ended pushes nothing, and a retry lands nothing twice.

use std::process::{Child, Stdio};

use sandstep_testkit::git::GitDaemon;
use sandstep_testkit::{HOLD, Runner, Signal, stdout_of, wait_for};
use serde_json::{Value, json};

use crate::activities::{python, step};
use crate::cluster::{Cluster, Machine, assert_mentions, end, finish, jobs};
use crate::delivery;
use crate::failover::until_second_try;

const FLAGS: [&str; 3] = ["--worker-timeout=5s", "--branch=work", "--quiet"];

fn add_a_file() -> String {
    format!("{HOLD}; touch $(cat /proc/sys/kernel/random/uuid)")
}

fn begin(cluster: &Cluster, flags: &[&str]) -> Child {
    let mut add = cluster.node("shell", &add_a_file(), "end");
    add["onFail"] = json!({"retry": 1});
    cluster.begin(json!({"add": add, "end": end("nodes.add.output")}), flags)
}

fn until_newest_job_has(runner: &Runner, field: &str, value: &str) -> Value {
    let job = wait_for(|| match jobs(runner).into_iter().next() {
        Some(job) if job[field] == value => Ok(job),
        other => Err(format!("{other:?}")),
    });
    runner.get(&format!("/v1/jobs/{}", job["id"].as_str().unwrap())).ok()
}

/// The newest job got as far as its push, and did not make it.
#[track_caller]
fn assert_withheld(cluster: &Cluster, runner: &Runner) {
    wait_for(|| match &jobs(runner)[0] {
        job if job["finishedAt"].is_string() => Ok(()),
        job => Err(job.to_string()),
    });
    assert_eq!(cluster.remote.tip("work"), None);
    let job = until_newest_job_has(runner, "state", "failed");
    assert_mentions(&job["result"]["summary"].to_string(), "nothing was pushed, since");
}

#[test]
fn job_of_a_dead_worker_does_not_push_after_its_run_was_cancelled_between_two_tries() {
    let cluster = Cluster::new();
    let Machine { worker, runner } = cluster.machine("a", 1);
    let run = begin(&cluster, &FLAGS);
    let orphan = runner.held();
    worker.signal(Signal::SIGKILL);
    // Its runner is full, so this worker takes no step.
    let _worker = cluster.worker("a", &runner, &[]);
    until_second_try(&cluster);
    cluster.call(&["cancel", &cluster.queue]).exits(0);
    assert_eq!(finish(run).exits(1).json()["status"], "CANCELLED");

    orphan.release();
    assert_withheld(&cluster, &runner);
}

#[test]
fn job_does_not_push_when_its_worker_wakes_after_the_run_has_ended() {
    for verb in ["terminate", "cancel"] {
        let cluster = Cluster::new();
        let a = cluster.machine("a", 1);
        let run = begin(&cluster, &["--branch=work", "--quiet", "--worker-timeout=1h"]);
        let held = a.runner.held();
        a.worker.signal(Signal::SIGSTOP);
        stdout_of(&mut cluster.stock(verb, &[]));
        held.release();
        until_newest_job_has(&a.runner, "phase", "push");
        a.worker.signal(Signal::SIGCONT);

        assert_eq!(finish(run).exits(1).json()["status"], "CANCELLED");
        assert_withheld(&cluster, &a.runner);
    }
}

#[test]
fn approved_patch_that_waits_in_the_runners_queue_is_not_pushed_after_a_terminate() {
    let cluster = Cluster::new();
    let Machine { worker, runner } = cluster.machine("a", 1);
    let run = delivery::begin(&cluster, 0, &[]);
    let blocker = json!({"connection": "site", "image": cluster.image, "command": HOLD});
    let _call = runner.submit("/v1/container-step", &blocker);
    let held = runner.held();
    cluster.call(&["answer", &cluster.queue, "--approve"]).exits(0);
    until_newest_job_has(&runner, "state", "queued");
    worker.signal(Signal::SIGKILL);
    stdout_of(&mut cluster.stock("terminate", &[]));
    finish(run).exits(1);

    held.release();
    assert_withheld(&cluster, &runner);
}

/// It gives its activity one try, and goes on running when that has timed out.
const IMPATIENT_WORKFLOW: &str = r#"
import asyncio, json, os, sys
from datetime import timedelta
from temporalio import workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

QUEUE = os.environ["TEMPORAL_TASK_QUEUE"]

@workflow.defn
class Impatient:
    @workflow.run
    async def run(self, step: list) -> None:
        try:
            await workflow.execute_activity(
                *step, task_queue=QUEUE, start_to_close_timeout=timedelta(hours=1),
                heartbeat_timeout=timedelta(seconds=5), retry_policy=RetryPolicy(maximum_attempts=1))
        except ActivityError:
            pass
        await workflow.wait_condition(lambda: False)

async def main():
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])
    own = QUEUE + "-own"
    await client.start_workflow(Impatient.run, json.loads(sys.argv[1]), id=QUEUE, task_queue=own)
    async with Worker(client, task_queue=own, workflows=[Impatient],
                      workflow_runner=UnsandboxedWorkflowRunner()):
        await asyncio.to_thread(sys.stdin.read)

asyncio.run(main())
"#;

#[test]
fn activity_that_has_timed_out_does_not_push_although_its_run_goes_on() {
    let cluster = Cluster::new();
    let a = cluster.machine("a", 1);
    let shell = step(&cluster, "runShellStep", json!({"command": add_a_file()}));
    let mut caller = python(&cluster);
    caller.args(["-c", IMPATIENT_WORKFLOW, &shell.to_string()]);
    let mut caller = caller.stdin(Stdio::piped()).spawn().unwrap();
    let held = a.runner.held();
    a.worker.signal(Signal::SIGSTOP);
    wait_for(|| {
        let history = cluster.history().to_string();
        history.contains("ACTIVITY_TASK_TIMED_OUT").then_some(()).ok_or(history)
    });
    held.release();
    until_newest_job_has(&a.runner, "phase", "push");
    a.worker.signal(Signal::SIGCONT);

    assert_withheld(&cluster, &a.runner);
    assert_mentions(&cluster.ask("describe", &[]).to_string(), "STATUS_RUNNING");
    drop(caller.stdin.take());
    finish(caller).exits(0);
}

#[test]
fn retry_on_another_machine_does_not_land_a_push_that_the_server_applies_late_again() {
    let mut cluster = Cluster::new();
    let server = GitDaemon::serve(&cluster.remote);
    cluster.url = server.url();
    cluster.remote.postpone_pushes();
    let Machine { worker, runner } = cluster.machine("a", 1);
    let run = begin(&cluster, &["--branch=work", "--quiet"]);
    let first = runner.held();
    worker.signal(Signal::SIGTERM);
    first.release();
    // The first attempt is sent three times.
    for _ in 0..2 {
        runner.held().release();
    }
    assert!(worker.wait().success());

    let b = cluster.machine("b", 1);
    let retry = b.runner.held();
    assert_ne!(jobs(&b.runner)[0]["idempotencyKey"], jobs(&runner)[0]["idempotencyKey"]);
    let late = cluster.remote.apply_first_postponed_push();
    retry.release();
    assert_eq!(finish(run).exits(0).json()["result"]["value"]["committedSha"], late);
    assert_eq!(cluster.commits("work"), "1");
    cluster.assert_replays();
}
