//! Commands: what lasts between them, their input and output, and how one is ended.

use sandstep_testkit::wait_for;
use serde_json::{Value, json};

use super::fixture::Session;
use crate::delivery::fixture::{SECRET, site_with_secret};
use crate::site::{Site, assert_mentions, output_of, text};
use crate::step::Step;

/// Leaves three sleepers: a child, a daemon that has left its session and its parent, and the shell's own.
const SLEEPERS: &str = "sleep 999 & (setsid sleep 999 &); echo started; sleep 999";

#[test]
fn files_and_servers_last_between_commands_and_through_a_diff() {
    let site = Site::start();
    let session = Session::open(&site);
    assert_eq!(session.opened["workingDirectory"], "/workspace/repo");
    assert_eq!(session.opened["baseSha"], site.remote.tip("main").unwrap());

    session.run(&site, "echo kept >/tmp/note; echo new >file; httpd -f -vv -p 8080 -h /tmp &");
    let fetch = "wget -qO- http://127.0.0.1:8080/note";
    session.wait_until(&site, fetch);
    assert_mentions(&session.diff(&site), "+new");
    assert_eq!(session.run(&site, fetch), "kept");

    let job = session.close(&site);
    assert_eq!((&job["state"], &job["result"]["sessionEnd"]), (&json!("passed"), &json!("closed")));
    assert_mentions(&site.artifact(&job["artifactId"]).text(), "kept");
    session.submit(&site, json!({"command": "true"})).answer().error("SESSION_CLOSED");
    assert_eq!(session.close(&site)["id"], job["id"]);
    site.runner.assert_nothing_left();
}

#[test]
fn a_command_gets_its_directory_variables_and_input_and_reports_how_it_ended() {
    let site = Site::start();
    let session = Session::open_with(&site, json!({"env": {"A": "session", "B": "session"}}));
    let script = "echo $A $B $PWD; cat; printf '\\377é' >&2; exit 3";
    let command = session
        .exec(&site, json!({"command": script, "cwd": "src", "env": {"B": "own"}, "stdin": "in"}));
    assert_eq!(command["stdout"], "session own /workspace/repo/src\nin");
    assert_eq!(command["stderr"], "\u{fffd}é");
    assert_eq!((&command["exitCode"], &command["timedOut"]), (&json!(3), &json!(false)));
    assert_eq!(session.run(&site, "cat; echo $B"), "session");

    assert_eq!(session.exec(&site, json!({"argv": ["echo", "$A; *", ""]}))["stdout"], "$A; * \n");
    assert_eq!(session.exec(&site, json!({"argv": ["no-such-program"]}))["exitCode"], 127);
    assert_eq!(session.exec(&site, json!({"argv": ["./README.md"]}))["exitCode"], 126);
    assert_eq!(session.exec(&site, json!({"command": "kill -TERM $$"}))["signal"], "SIGTERM");
    let nowhere = session.exec(&site, json!({"command": "true", "cwd": "nowhere"}));
    assert_ne!(nowhere["exitCode"], 0);
    assert_mentions(text(&nowhere["stderr"]), "nowhere");

    for invalid in [
        json!({}),
        json!({"command": "a", "argv": ["a"]}),
        json!({"argv": []}),
        json!({"comand": "a"}),
    ] {
        session.submit(&site, invalid).answer().error("INVALID_REQUEST");
    }
}

#[test]
fn commands_run_at_once_and_their_output_streams() {
    let site = Site::start();
    let session = Session::open(&site);
    let waiter = json!({"command": "echo first; until [ -e /tmp/go ]; do sleep 0.05; done; echo second >&2"});
    let mut events = site.runner.stream(&session.route("/exec"), &waiter);
    assert_eq!(events.next().unwrap(), json!({"type": "command", "commandId": 1}));
    assert_eq!(events.next().unwrap(), json!({"type": "stdout", "data": "first\n"}));

    session.run(&site, "touch /tmp/go");
    let rest: Vec<Value> = events.collect();
    assert_eq!(output_of(&rest, "stderr"), "second\n");
    assert_eq!(rest.last().unwrap()["result"]["exitCode"], 0);
}

#[test]
fn a_background_command_takes_input_and_can_be_listed_and_followed() {
    let site = Site::start();
    let session = Session::open(&site);
    let started = session
        .exec(&site, json!({"command": "od -An -tx1", "openStdin": true, "background": true}));
    assert_eq!(started["running"], true);
    let listed = site.runner.get(&session.route("/commands")).ok();
    assert_eq!(listed["commands"][0]["command"], "od -An -tx1");

    let send = |query: &str, bytes: &[u8]| {
        site.runner.post_raw(&session.route(&format!("/commands/1/stdin{query}")), bytes)
    };
    assert_eq!(send("", b"\0").ok()["bytes"], 1);
    send("?close=true", b"\xff").ok();
    let accept = [("Accept", "application/x-ndjson")];
    let events: Vec<Value> =
        site.runner.request("GET", &session.route("/commands/1"), &accept, b"").events().collect();
    assert_eq!(output_of(&events, "stdout"), " 00 ff\n");
    for _ in 0..101 {
        session.run(&site, "true");
    }
    site.runner.get(&session.route("/commands/2")).error("NOT_FOUND");
    assert_eq!(site.runner.get(&session.route("/commands/1")).ok()["stdout"], " 00 ff\n");
    send("", b"late").error("INPUT_CLOSED");
    site.runner.get(&session.route("/commands/999")).error("NOT_FOUND");
}

#[test]
fn a_timeout_a_kill_and_a_hang_up_end_a_command_with_its_children_and_nothing_else() {
    let site = Site::start();
    let session = Session::open(&site);
    session.run(&site, "sleep 555 &");
    let start = || {
        let mut events = site.runner.stream(&session.route("/exec"), &json!({"command": SLEEPERS}));
        let id = events.next().unwrap()["commandId"].clone();
        wait_for(|| (session.sleepers(&site, 999) == 3).then_some(()).ok_or("not yet".into()));
        (id, events)
    };

    let (id, _events) = start();
    assert_eq!(
        site.runner.delete(&session.route(&format!("/commands/{id}"))).ok()["signal"],
        "SIGKILL"
    );
    assert_eq!(session.sleepers(&site, 999), 0);

    drop(start());
    wait_for(|| (session.sleepers(&site, 999) == 0).then_some(()).ok_or("they run on".into()));

    let timed = session.exec(&site, json!({"command": SLEEPERS, "timeoutMs": 500}));
    assert_eq!((&timed["exitCode"], &timed["timedOut"]), (&json!(124), &json!(true)));
    assert_eq!(session.sleepers(&site, 999), 0);
    assert_eq!(session.sleepers(&site, 555), 1);
}

#[test]
fn running_out_of_memory_ends_the_command_and_not_the_session() {
    let site = Site::start();
    let session = Session::open_with(&site, json!({"memory": "32m"}));
    session.run(&site, "sleep 555 &");
    let hog = session.exec(
        &site,
        json!({"command": "sleep 999 & dd if=/dev/zero of=/dev/null bs=100M count=1"}),
    );
    assert_eq!((&hog["exitCode"], &hog["oomKilled"]), (&json!(137), &json!(true)), "{hog}");
    assert_eq!((session.sleepers(&site, 999), session.sleepers(&site, 555)), (0, 1));
    assert_eq!(session.exec(&site, json!({"command": "false"})).get("oomKilled"), None);
}

#[test]
fn a_command_that_attacks_its_helper_or_fills_the_process_table_leaves_the_session_usable() {
    let site = Site::start();
    let session = Session::open(&site);
    let lost = session.exec(&site, json!({"command": "kill -KILL $PPID"}));
    assert_eq!(lost["exitCode"], 125);
    assert_mentions(text(&lost["stderr"]), "the command was lost");

    // Only a privileged process may look into a helper, and so none can write to the runner as one.
    assert_ne!(session.exec(&site, json!({"command": "ls /proc/$PPID/fd"}))["exitCode"], 0);
    assert_eq!(session.run(&site, "ls /proc/self/fd | xargs"), "0 1 2 3");

    let bomb = json!({"command": "(while sleep 999 & do :; done) 2>/dev/null; exec sleep 999", "timeoutMs": 2000});
    assert_eq!(session.exec(&site, bomb)["timedOut"], true);
    assert_eq!(session.sleepers(&site, 999), 0);
}

#[test]
fn a_sessions_command_is_confined_as_a_steps_is() {
    let site = Site::start();
    let facts = "id; grep -E '^(Cap|NoNewPrivs|Seccomp:|Sig(Blk|Ign))' /proc/self/status; ulimit -a; umask; \
                 ls /sys/class/net; touch /x 2>&1 || true; env | cut -d= -f1 | sort; cat /proc/self/oom_score_adj";
    // Only a step has a result.
    let step = Step::shell(&format!("unset SANDSTEP_OUTPUT; {facts}"));
    assert_eq!(Session::open(&site).run(&site, facts), site.printed(&step));
}

#[test]
fn a_command_can_be_as_long_as_linux_allows_in_a_session_and_in_a_step() {
    let site = Site::start();
    let session = Session::open(&site);
    let padded = |script: &str| script.to_owned() + &"#".repeat(131_071 - script.len());
    let longest = padded("echo 1 ");
    assert_eq!(session.exec(&site, json!({"command": longest}))["stdout"], "1\n");
    assert_eq!(site.result(&Step::container(&longest)), 1);
    site.passes(&Step::shell(&padded("touch new ")));

    let too_long = longest + "#";
    assert_mentions(
        &session.submit(&site, json!({"command": too_long})).answer().error("INVALID_REQUEST"),
        "131071",
    );
    site.run(&Step::shell(&too_long)).error("INVALID_REQUEST");

    let words = vec!["x".repeat(100_000); 10];
    let argv = [vec!["sh".to_owned(), "-c".into(), "echo $# ${#9}".into()], words].concat();
    assert_eq!(session.exec(&site, json!({"argv": argv}))["stdout"], "9 100000\n");
}

#[test]
fn a_session_runs_at_most_32_commands_at_once() {
    let site = Site::start();
    let session = Session::open(&site);
    let sleeper = json!({"argv": ["sleep", "999"], "background": true});
    for _ in 0..32 {
        session.exec(&site, sleeper.clone());
    }
    session.submit(&site, sleeper.clone()).answer().error("QUEUE_FULL");
    site.runner.delete(&session.route("/commands/1")).ok();
    session.exec(&site, sleeper);
}

#[test]
fn each_command_is_audited_before_it_runs_and_secrets_are_masked_everywhere() {
    let site = site_with_secret();
    let session = Session::open_with(&site, json!({"secrets": ["TOKEN"]}));
    let script = format!("echo $TOKEN | tee leak; touch $TOKEN; cat; sleep 999 # {SECRET}");
    let mut events =
        site.runner.stream(&session.route("/exec"), &json!({"command": script, "stdin": SECRET}));
    assert_eq!(events.nth(1).unwrap()["data"].as_str().unwrap()[..3], *"***");
    let entry = site.audit().pop().unwrap();
    assert_eq!(
        (&entry["event"], &entry["jobId"], &entry["commandId"]),
        (&json!("command"), &session.id, &json!(1))
    );
    assert_mentions(text(&entry["command"]), "sleep 999 # ***");
    assert_eq!(entry["input"], "***");

    session.wait_until(&site, "[ -e $TOKEN ]");
    session.write(&site, "written", b"").ok();
    assert_eq!(site.audit().pop().unwrap()["path"], "/workspace/repo/written");
    assert_eq!(session.read(&site, "leak").text(), "***\n");
    let get = |rest| site.runner.get(&session.route(rest)).text();
    let shown = [
        get("/directory?path=."),
        get("/commands"),
        get("/diff"),
        session.commit(&site, json!({})).to_string(),
    ];
    let job = session.close(&site);
    let stored = [
        site.artifact(&job["artifactId"]).text(),
        job.to_string(),
        json!(site.audit()).to_string(),
    ];
    for text in shown.iter().chain(&stored) {
        assert!(text.contains("***") && !text.contains(SECRET), "{text}");
    }
}

#[test]
fn a_terminal_has_a_size_and_ctrl_c_and_each_typed_line_is_audited() {
    let mut site = Site::start();
    let session = Session::open(&site);
    let shell =
        json!({"argv": ["sh"], "terminal": {"rows": 30, "columns": 100}, "background": true});
    let mut with_stdin = shell.clone();
    with_stdin["stdin"] = json!("keys that would not be audited");
    session.submit(&site, with_stdin).answer().error("INVALID_REQUEST");
    session.exec(&site, shell.clone());
    let type_keys = |keys: &str| {
        site.runner.post_raw(&session.route("/commands/1/stdin"), keys.as_bytes()).ok()
    };
    let wait_for_screen = |part: &str| {
        wait_for(|| match site.runner.get(&session.route("/commands/1")).ok() {
            command if text(&command["stdout"]).contains(part) => Ok(()),
            command => Err(command.to_string()),
        });
    };
    type_keys("stty ");
    type_keys("size\r");
    wait_for_screen("30 100");
    site.runner.post(&session.route("/commands/1/resize"), &json!({"rows": 5, "columns": 77})).ok();
    type_keys("stty size; sleep 999\r");
    wait_for_screen("5 77");
    wait_for(|| (session.sleepers(&site, 999) == 1).then_some(()).ok_or("not yet".into()));
    type_keys("\x03");
    wait_for(|| (session.sleepers(&site, 999) == 0).then_some(()).ok_or("it runs on".into()));
    type_keys("echo $((6 * 7))x\r");
    wait_for_screen("42x");

    type_keys("unfinished");
    let inputs: Vec<Value> =
        site.audit().into_iter().filter(|entry| entry["event"] == "input").collect();
    assert_eq!(
        (&inputs[0]["input"], &inputs[0]["terminal"]),
        (&json!("stty size\r"), &json!(true))
    );

    site.reload("[teams.web]", "[teams.web]\ndebug_shell = false");
    session.submit(&site, shell).answer().error("TERMINAL_NOT_ALLOWED");
    assert_eq!(site.audit().pop().unwrap()["code"], "TERMINAL_NOT_ALLOWED");
    site.runner
        .post_raw(&session.route("/commands/1/stdin"), b"id\r")
        .error("TERMINAL_NOT_ALLOWED");
    site.runner.delete(&session.route("/commands/1")).ok();
    assert_eq!(site.audit().pop().unwrap()["input"], "unfinished");
    session.run(&site, "true");
}

#[test]
fn a_session_cannot_add_more_than_64_mib_to_the_audit_log() {
    let site = Site::start();
    let session = Session::open(&site);
    // Each of these bytes takes five in the log, so this is 1.95 MB.
    let word = "\u{1}".repeat(130_000);
    let large = json!({"argv": ["true", word, word, word]});
    let is_accepted = |_: &u32| session.submit(&site, large.clone()).answer().status == 200;
    assert_eq!((0..40).take_while(is_accepted).count(), 35);
    assert_mentions(&session.write(&site, "file", b"").error("LIMIT_NOT_ALLOWED"), "audit log");
    assert_eq!(session.close(&site)["state"], "passed");
}
