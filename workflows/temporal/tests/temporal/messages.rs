//! Signals, answers and queries, from our commands and from Temporal's own.

use sandstep_testkit::{Signal, stdout_of, wait_for};
use serde_json::{Value, json};

use crate::cluster::{Cluster, Machine, Printed, assert_mentions, end, finish, spec};

pub fn wait(next: &str) -> Value {
    json!({"type": "signal", "name": "paid", "timeout": "14d", "onReceive": next, "onTimeout": next})
}

#[test]
fn wait_outlives_every_worker_and_takes_a_signal_sent_meanwhile() {
    let cluster = Cluster::new();
    let Machine { worker, runner } = cluster.machine("a", 1);
    let first = cluster.node("shell", "echo x >>log", "wait");
    let nodes = json!({"first": first, "wait": wait("end"), "end": end("nodes.wait.output")});
    let begun = cluster.run(nodes, &["--detach", "--branch=work"]).exits(0);
    assert_eq!(begun.json(), json!({"id": cluster.queue, "status": "RUNNING", "result": null}));
    let waiting = cluster.until_waiting();
    let again = cluster.call(&["run", "spec.json", "--connection=site", "--id", &cluster.queue]);
    assert_mentions(&again.exits(1).stderr, "under way already");

    worker.signal(Signal::SIGTERM);
    worker.wait();
    let worker = cluster.worker("a", &runner, &[]);
    assert_eq!(cluster.query("status"), waiting);

    drop(worker);
    stdout_of(
        &mut cluster.stock("signal", &["--name=signal", r#"--input={"name":"paid","payload":7}"#]),
    );
    let _worker = cluster.worker("b", &runner, &[]);
    assert_eq!(cluster.ask("result", &[])["result"]["result"], json!({"value": 7}));
    assert_eq!(cluster.commits("work"), "1");
    cluster.assert_replays();
}

#[test]
fn signal_that_comes_before_the_first_task_finds_a_run_with_the_latest_rules() {
    let cluster = Cluster::new();
    let joined = json!({"value": {"expr": "'paid ' + nodes.wait.output"}});
    let end = json!({"type": "terminate", "status": "SUCCESS", "result": joined});
    cluster.run(json!({"wait": wait("end"), "end": end}), &["--detach"]).exits(0);
    let signal = ["--name=signal", r#"--input={"name":"paid","payload":7}"#];
    stdout_of(&mut cluster.stock("signal", &signal));
    let _machine = cluster.machine("a", 1);
    assert_eq!(cluster.ask("result", &[])["result"]["result"], json!({"value": "paid 7"}));
    cluster.assert_replays();
}

#[test]
fn malformed_signal_is_refused_and_the_run_goes_on() {
    let cluster = Cluster::new();
    let _machine = cluster.machine("a", 1);
    let run = cluster.begin(json!({"wait": wait("end"), "end": end("nodes.wait.output")}), &[]);
    cluster.until_waiting();
    let deep =
        format!(r#"--input={{"name":"paid","payload":{}{}}}"#, "[".repeat(120), "]".repeat(120));
    let malformed: [(&[&str], &str); 7] = [
        (&[], "one argument, and got 0"),
        (&["--input=1", "--input=2"], "one argument, and got 2"),
        (&["--input=\"paid\""], "an object with a name"),
        (&[r#"--input={"name":"paid","paylod":1}"#], "paylod"),
        (&[r#"--input={"name":"piad\u001b"}"#], "its signals are: paid"),
        (&["--input=AAEC", "--input-base64", "--input-meta=encoding=binary/plain"], "json/plain"),
        (&[&deep], "nested deeper"),
    ];
    for (args, _) in malformed {
        stdout_of(cluster.stock("signal", &["--name=signal"]).args(args));
    }
    stdout_of(&mut cluster.stock("signal", &["--name=paid", "--input=1"]));
    let news = cluster.query("news").to_string();
    malformed.iter().for_each(|(_, cause)| assert_mentions(&news, cause));

    let id = &*cluster.queue;
    let typo = cluster.call(&["signal", id, "piad"]).exits(2).stderr;
    assert_eq!(
        typo,
        "sandstep: the workflow waits for no signal \"piad\"; its signals are: paid\n"
    );
    let taken = cluster.call(&["signal", id, "paid", "--input=[1]"]).exits(0).json();
    let printed = finish(run).exits(0);
    assert_eq!((&taken["result"], &printed.json()), (&json!({"value": [1]}), &taken));
    assert_mentions(&printed.stderr, "a signal was refused");
    assert_mentions(
        &cluster.call(&["signal", id, "paid"]).exits(1).stderr,
        "has ended, as SUCCESS",
    );
    cluster.assert_replays();
}

#[test]
fn questions_are_listed_and_answered() {
    let cluster = Cluster::new();
    let _machine = cluster.machine("a", 1);
    let run = cluster.begin(
        json!({
            "approve": {
                "type": "humanApproval", "title": "Ship?", "approverCount": {"literal": 2}, "timeout": "1d",
                "onApprove": "pick", "onReject": "end", "onTimeout": "end",
            },
            "pick": {
                "type": "humanDecision", "title": "Where?", "timeout": "1d", "onTimeout": "end",
                "options": [
                    {"label": "East", "value": "east", "next": "end"},
                    {"label": "West", "value": "west", "next": "end"},
                ],
            },
            "end": end("nodes.pick.output"),
        }),
        &[],
    );
    let id = &*cluster.queue;
    cluster.until_waiting();
    let listed = wait_for(|| {
        let listed = cluster.call(&["inbox"]).exits(0).stdout;
        if listed.contains("Ship?") { Ok(listed) } else { Err(listed) }
    });
    assert_mentions(&listed, &format!("sandstep-temporal answer {id} 1"));
    let others = cluster.call(&["inbox", "--task-queue", "it's \\ another"]).exits(0).stdout;
    assert_eq!(others, "Nothing is waiting for an answer.\n");

    let answer = |flags: &[&str]| cluster.call(&[&["answer", id], flags].concat());
    assert_eq!(answer(&["--approve", "--as=one"]).exits(0).json()["status"], "WAITING");
    answer(&["--approve", "--as=one"]).exits(2);
    answer(&["approve", "--approve", "--as=two"]).exits(0);
    let open = cluster.call(&["inbox", id, "--json"]).exits(0).json();
    assert_eq!(open["questions"][0]["question"]["title"], "Where?");

    let choose = |value: &str| {
        let reply = json!({"step": 2, "answer": {"by": "three", "reply": {"choose": value}}});
        let args = ["--name=answer", "--input", &reply.to_string()];
        Printed::from(cluster.stock("update execute", &args).output().unwrap())
    };
    assert_mentions(&choose("nroth").exits(1).stderr, "nroth");
    choose("west").exits(0);
    let result = finish(run).exits(0).json()["result"].take();
    assert_eq!(result["value"], json!({"value": "west", "resolvedBy": "three"}));
    cluster.assert_replays();
}

#[test]
fn stock_command_starts_a_run_and_a_bad_argument_fails_it_with_the_cause() {
    let cluster = Cluster::new();
    let _machine = cluster.machine("a", 1);
    let execute = |order: Value| {
        let args =
            ["--type=sandstep", "--task-queue", &cluster.queue, "--input", &order.to_string()];
        Printed::from(cluster.stock("execute", &args).output().unwrap())
    };
    let good = spec(json!({"end": end("request.payload")}));
    let done = execute(json!({"spec": good, "input": {"n": 1}})).exits(0).json();
    assert_eq!(done["result"]["result"], json!({"value": {"n": 1}}));
    // That command rounds the numbers that it prints, so the run itself compares them.
    let mut compare = end("request");
    compare["result"]["value"] = json!({"expr": "request.payload == 1234567890123456790"});
    let compare = spec(json!({"end": compare}));
    let order = json!({"spec": compare, "input": 1234567890123456789_u64});
    assert_eq!(execute(order).exits(0).json()["result"]["result"]["value"], false);
    let shell = spec(json!({"a": cluster.node("shell", "true", "end"), "end": end("request")}));
    for (order, cause) in [
        (json!("spec.json"), "an object with a spec"),
        (json!({"spec": good, "inptu": 1}), "inptu"),
        (json!({"spec": good, "version": 2}), "has version 2"),
        (json!({"spec": good, "fanoutConcurrency": 0}), "fanoutConcurrency must be from 1 to 20"),
        (json!({"spec": good, "carried": "AAAA"}), "a run that had begun"),
        (json!({"spec": {"schemaVersion": 1}}), "the spec has errors"),
        (json!({"spec": shell}), "needs a connection"),
    ] {
        let failed = execute(order).exits(1).stdout;
        assert_mentions(&failed, cause);
        assert_mentions(&failed, "INVALID_RUN");
    }
}

#[test]
fn command_that_the_inbox_prints_runs_in_a_shell_that_names_no_server() {
    let cluster = Cluster::new();
    let _machine = cluster.machine("a", 1);
    let approval = json!({
        "type": "humanApproval", "title": "Ship?", "timeout": "1h",
        "onApprove": "end", "onReject": "end", "onTimeout": "end",
    });
    cluster.write("spec.json", spec(json!({"ok": approval, "end": end("nodes.ok.output.action")})));
    let id = format!("-it's {}", cluster.queue);
    cluster.call(&["run", "spec.json", "--detach", &format!("--id={id}")]).exits(0);
    let line = wait_for(|| {
        let listed = cluster.call(&["inbox", "--", &id]).stdout;
        listed
            .lines()
            .find(|line| line.contains("--approve"))
            .map(String::from)
            .ok_or(listed.clone())
    });

    let mut shell = cluster.server.client("sh");
    shell.env_remove("TEMPORAL_ADDRESS").args(["-c", &line]);
    let answered = Printed::from(shell.output().unwrap()).exits(0).json();
    assert_eq!(answered["result"], json!({"value": "approve"}));
}

#[test]
fn long_id_with_escapes_is_quoted_short_and_harmless() {
    let cluster = Cluster::new();
    let id = "中\u{9b}\u{1b}[2J".repeat(3000);
    for arguments in [&["cancel", &id][..], &["worker", "--slots", &id], &["replay", "--file", &id]]
    {
        let said = cluster.call(arguments).stderr;
        assert!(said.contains('中') && said.chars().count() < 2000, "{}", said.len());
        assert!(!said.contains(['\u{9b}', '\u{1b}']), "{said:?}");
    }
}
