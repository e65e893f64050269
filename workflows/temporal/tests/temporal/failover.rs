//! Several machines, and what happens when one goes away.

use std::process::Child;

use sandstep_testkit::{HOLD, Held, Signal, wait_for};
use serde_json::{Value, json};

use crate::cluster::{Cluster, Machine, assert_mentions, end, finish, jobs};

const QUICK: [&str; 3] = ["--worker-timeout=5s", "--branch=work", "--quiet"];

/// A fan-out whose branches each stop at [`HOLD`], then add a file to one branch.
fn fan_out(cluster: &Cluster, width: usize) -> Child {
    let mut add = cluster.node("shell", "true", "one");
    add["inputs"] = json!({"command": {"from": "subtask"}});
    let commands = Vec::from_iter((0..width).map(|item| format!("{HOLD}; echo x >>file{item}")));
    let nodes = json!({
        "each": {
            "type": "fanOut", "over": {"literal": commands}, "subgraph": "add", "join": "end",
            "pluck": "result.value",
        },
        "add": add,
        "one": end("nodes.add.output"),
        "end": end("nodes.each.output.plucked"),
    });
    cluster.begin(nodes, &QUICK)
}

fn outputs(run: Child) -> Vec<Value> {
    finish(run).exits(0).json()["result"]["value"].as_array().unwrap().clone()
}

pub fn until_second_try(cluster: &Cluster) {
    wait_for(|| {
        let pending = cluster.ask("describe", &[])["pendingActivities"].take();
        let mut tries = pending.as_array().into_iter().flatten().map(|one| &one["attempt"]);
        tries.any(|number| *number != 1).then_some(()).ok_or(pending.to_string())
    });
}

#[test]
fn worker_killed_in_mid_step_costs_no_commit_and_adds_none() {
    let cluster = Cluster::new();
    let Machine { worker, runner: orphaned } = cluster.machine("a", 2);
    let b = cluster.machine("b", 2);
    let run = fan_out(&cluster, 4);
    let first_tries = orphaned.all_held(2);
    let own = b.runner.all_held(2);
    worker.signal(Signal::SIGKILL);
    own.iter().for_each(Held::release);

    // Both tries of each of the dead worker's steps are now alive, and reach their pushes together.
    let second_tries = b.runner.all_held(2);
    first_tries.iter().chain(&second_tries).for_each(Held::release);
    let outputs = outputs(run);
    orphaned.assert_nothing_left();

    assert_eq!(cluster.commits("work"), "4");
    let commits = cluster.remote.git(&["rev-list", "main..work"]);
    for (item, output) in outputs.iter().enumerate() {
        assert_eq!(cluster.remote.read("work", &format!("file{item}")).trim(), "x");
        assert_mentions(&commits, output["committedSha"].as_str().unwrap());
        assert_eq!(output["machine"], "b");
    }
    cluster.assert_replays();
}

#[test]
fn worker_that_was_silent_for_too_long_joins_its_own_job() {
    let cluster = Cluster::new();
    let a = cluster.machine("a", 2);
    let run = fan_out(&cluster, 1);
    let held = a.runner.held();
    a.worker.signal(Signal::SIGSTOP);
    until_second_try(&cluster);
    a.worker.signal(Signal::SIGCONT);

    // By the second heartbeat of the new try, the old one has heard that it was given up on.
    let mut beats = Vec::new();
    wait_for(|| {
        let pending = cluster.ask("describe", &[])["pendingActivities"][0].take();
        beats.push(pending["lastHeartbeatTime"].clone());
        beats.dedup();
        (beats.len() > 3).then_some(()).ok_or(pending.to_string())
    });
    held.release();
    assert_eq!(outputs(run)[0]["passed"], true);
    assert_eq!((jobs(&a.runner).len(), cluster.commits("work").as_str()), (1, "1"));
}

#[test]
fn worker_takes_what_its_runner_has_room_for_and_nothing_while_that_is_away() {
    let cluster = Cluster::new();
    let mut a = cluster.machine("a", 1);
    let run = fan_out(&cluster, 2);
    a.runner.held();
    let states = || {
        let pending = cluster.ask("describe", &[])["pendingActivities"].take();
        let states = pending.as_array().unwrap().iter().map(|one| one["state"].to_string());
        states.filter(|state| state.contains("STARTED")).count()
    };
    assert_eq!((states(), jobs(&a.runner).len()), (1, 1));

    a.runner.stop(Signal::SIGKILL);
    until_second_try(&cluster);
    a.runner.restart();
    for _ in 0..2 {
        a.runner.held().release();
    }
    assert_eq!(outputs(run).len(), 2);
    assert_eq!(cluster.commits("work"), "2");
}

#[test]
fn restarted_worker_leaves_room_for_its_orphan_and_takes_its_outcome() {
    let cluster = Cluster::new();
    let Machine { worker, runner } = cluster.machine("a", 1);
    let mut add = cluster.node("shell", &format!("{HOLD}; exit 1"), "end");
    add["onFail"] = json!({"retry": 1});
    let run = cluster.begin(json!({"add": add, "end": end("request")}), &QUICK);
    let orphan = runner.held();
    worker.signal(Signal::SIGKILL);
    let _worker = cluster.worker("a", &runner, &[]);
    until_second_try(&cluster);
    let state = cluster.ask("describe", &[])["pendingActivities"][0]["state"].to_string();
    assert_mentions(&state, "SCHEDULED");

    orphan.release();
    runner.held().release();
    assert_mentions(&finish(run).exits(1).stdout, "exit 1");
    // One for each attempt that `onFail` allows. Temporal's repeat of the first has added none.
    assert_eq!(jobs(&runner).len(), 2);
}

#[test]
fn worker_that_is_told_to_stop_finishes_its_step() {
    let cluster = Cluster::new();
    let Machine { worker, runner } = cluster.machine("a", 1);
    let run = fan_out(&cluster, 1);
    let held = runner.held();
    worker.signal(Signal::SIGTERM);
    held.release();
    assert!(worker.wait().success());

    let _b = cluster.machine("b", 1);
    assert_eq!(outputs(run)[0]["machine"], "a");
}

#[test]
fn cancel_stops_the_containers_however_it_is_asked_for() {
    let cluster = Cluster::new();
    let a = cluster.machine("a", 1);
    let ways: [&dyn Fn(&Child); 4] = [
        &|_| assert_eq!(cluster.call(&["cancel", &cluster.queue]).json()["status"], "CANCELLED"),
        &|_| _ = sandstep_testkit::stdout_of(&mut cluster.stock("cancel", &[])),
        &|run| {
            let pid = nix::unistd::Pid::from_raw(run.id().cast_signed());
            nix::sys::signal::kill(pid, Signal::SIGINT).unwrap()
        },
        &|_| _ = sandstep_testkit::stdout_of(&mut cluster.stock("terminate", &[])),
    ];
    for (number, cancel) in ways.iter().enumerate() {
        // One step runs, and the other waits in the task queue.
        let run = fan_out(&cluster, 2);
        a.runner.held();
        cancel(&run);
        assert_eq!(finish(run).exits(1).json()["status"], "CANCELLED");
        a.runner.assert_nothing_left();
        assert_eq!((jobs(&a.runner).len(), cluster.remote.tip("work")), (number + 1, None));
        if number == 0 {
            cluster.assert_replays();
        }
    }
    let ended = cluster.call(&["cancel", &cluster.queue]).exits(1);
    assert_mentions(&ended.stderr, "the run has ended, as CANCELLED");
}
