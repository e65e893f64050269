//! One sandbox runs several commands in turn.

use std::fs;
use std::time::Duration;

use sandstep_sandbox::{Background, Dial, Exit, SandboxError};
use sandstep_testkit::{Limit, wait_until_past};
use tokio::time::timeout;

use crate::fixture::{Fixture, Ran, finish, run, script, stdout_of};

const START_A_SLEEPER: &str = "sleep 1000 & echo $! > pid";
const ASK_FOR_THE_SLEEPER: &str = "kill -0 $(cat pid) 2>/dev/null && echo alive || echo dead";

#[tokio::test]
async fn each_command_has_its_own_output_exit_and_variables_and_they_share_files() {
    let fixture = Fixture::new().await;
    let mut sandbox = fixture.start().await;

    let mut first =
        script("echo $WORD | tee note /tmp/note; echo no >&2; exit 3", Background::Kill);
    first.env.push(("WORD".into(), "one".into()));
    let expected = Ran { exit: Exit::Code(3), stdout: "one\n".into(), stderr: "no\n".into() };
    assert_eq!(run(&mut sandbox, first).await, expected);

    let mut missing = script("", Background::Kill);
    missing.program = "no-such-program".into();
    let ran = run(&mut sandbox, missing).await;
    assert!(matches!(ran.exit, Exit::NotStarted(_)) && ran.stderr.contains("no-such"), "{ran:?}");

    let last = script("cat note /tmp/note; echo \"[$WORD]\" > /dev/stdout", Background::Kill);
    let expected = Ran { exit: Exit::Code(0), stdout: "one\none\n[]\n".into(), stderr: "".into() };
    assert_eq!(run(&mut sandbox, last).await, expected);

    let stopped = sandbox.stop().await.stopped.unwrap();
    assert_eq!(fs::read_to_string(stopped.workspace().path().join("note")).unwrap(), "one\n");
    drop(stopped);
    fixture.close().await;
}

#[tokio::test]
async fn a_background_process_outlives_its_command_only_if_asked_and_never_a_stop() {
    let fixture = Fixture::new().await;
    let mut sandbox = fixture.start().await;

    run(&mut sandbox, script(START_A_SLEEPER, Background::Kill)).await;
    assert_eq!(stdout_of(&mut sandbox, ASK_FOR_THE_SLEEPER).await, "dead\n");

    run(&mut sandbox, script(START_A_SLEEPER, Background::Keep)).await;
    assert_eq!(stdout_of(&mut sandbox, ASK_FOR_THE_SLEEPER).await, "alive\n");

    let mut sandbox = sandbox.stop().await.stopped.unwrap().resume().await.unwrap();
    assert_eq!(stdout_of(&mut sandbox, ASK_FOR_THE_SLEEPER).await, "dead\n");
    drop(sandbox);
    fixture.close().await;
}

#[tokio::test]
async fn a_second_command_is_refused_until_the_first_has_ended() {
    let fixture = Fixture::new().await;
    let mut sandbox = fixture.start().await;
    let _output = sandbox.exec(script("sleep 1000", Background::Keep)).await.unwrap();

    let second = sandbox.exec(script("true", Background::Keep)).await;
    assert!(matches!(second, Err(SandboxError::Busy)));

    let report = sandbox.stop().await;
    assert_eq!(report.command_end.unwrap().exit, Exit::Signal(9));
    let mut sandbox = report.stopped.unwrap().resume().await.unwrap();
    assert_eq!(stdout_of(&mut sandbox, "echo second").await, "second\n");
    drop(sandbox);
    fixture.close().await;
}

#[tokio::test]
async fn a_later_command_is_as_confined_as_the_first() {
    const PROBE: &str = "grep -E '^(Uid|Cap|NoNewPrivs|Seccomp|SigBlk)' /proc/self/status; \
                         cat /proc/self/oom_score_adj; ulimit -n; ls /proc/self/fd";
    let fixture = Fixture::new().await;
    let mut sandbox = fixture.start().await;

    let first = stdout_of(&mut sandbox, PROBE).await;
    assert!(first.contains("NoNewPrivs:\t1") && first.ends_with("\n0\n1\n2\n3\n"), "{first}");
    assert_eq!(stdout_of(&mut sandbox, PROBE).await, first);
    drop(sandbox);
    fixture.close().await;
}

#[tokio::test]
async fn a_dial_reaches_a_server_that_an_earlier_command_started() {
    let fixture = Fixture::new().await;
    let mut sandbox = fixture.start().await;
    // Without `-f`, httpd returns once it is listening.
    stdout_of(&mut sandbox, "httpd -p 127.0.0.1:8080").await;
    assert!(matches!(sandbox.dial(8080).await, Dial::Ended));

    let _output = sandbox.exec(script("sleep 1000", Background::Keep)).await.unwrap();
    assert!(matches!(sandbox.dial(8080).await, Dial::Connected(_)));
    assert!(matches!(sandbox.dial(8081).await, Dial::Refused));
    drop(sandbox);
    fixture.close().await;
}

#[tokio::test]
async fn init_kills_a_later_command_at_its_own_deadline() {
    let fixture = Fixture::new().await;
    let mut sandbox = fixture.start().await;
    stdout_of(&mut sandbox, "true").await;

    let mut endless = script("sleep 1000", Background::Keep);
    endless.deadline_seconds = 1;
    let output = sandbox.exec(endless).await.unwrap();
    assert_eq!(finish(&mut sandbox, output).await.exit, Exit::Signal(9));

    // The deadline that has passed does not apply to the next command.
    assert_eq!(stdout_of(&mut sandbox, "echo next").await, "next\n");
    drop(sandbox);
    fixture.close().await;
}

#[tokio::test]
async fn a_background_process_that_stops_every_new_one_cannot_hold_init_up() {
    let fixture = Fixture::new().await;
    let mut sandbox = fixture.start().await;
    // The loop begins once the command that started it has exited.
    let stopper = "(while kill -0 $$; do :; done; while :; do kill -STOP -1; done) 2>/dev/null &";
    stdout_of(&mut sandbox, stopper).await;

    // Looking through this many directories keeps the child busy before its exec.
    let mut command = script("sleep 1000", Background::Keep);
    command.search_path = format!("{}/bin", "/nowhere:".repeat(200_000));
    command.deadline_seconds = 2;
    let output = sandbox.exec(command).await.unwrap();

    assert_eq!(finish(&mut sandbox, output).await.exit, Exit::Signal(9));
    drop(sandbox);
    fixture.close().await;
}

#[tokio::test]
async fn an_exec_that_was_given_up_does_not_cost_the_next_command_its_output() {
    let fixture = Fixture::new().await;
    let mut sandbox = fixture.start().await;
    stdout_of(&mut sandbox, "true").await;

    // A frozen init cannot answer, so the exec is given up while it waits for its pipes.
    fixture.container().set_frozen(true);
    let unanswered = sandbox.exec(script("echo first", Background::Keep));
    assert!(timeout(Duration::from_secs(1), unanswered).await.is_err());
    fixture.container().set_frozen(false);

    assert_eq!(stdout_of(&mut sandbox, "echo second").await, "second\n");
    drop(sandbox);
    fixture.close().await;
}

#[tokio::test]
async fn command_does_not_start_if_a_limit_was_lifted_since_an_old_check() {
    /// This is longer than a check of the limits stays valid.
    const DELAY_MS: i64 = 20;
    let fixture = Fixture::new().await;
    let mut sandbox = fixture.start().await;
    wait_until_past(jiff::Timestamp::now().as_millisecond() + DELAY_MS);

    fixture.container().set_limit(Limit::Pids(1000));
    let refused = sandbox.exec(script("touch ran", Background::Kill)).await;
    assert!(matches!(refused, Err(SandboxError::LimitLifted(_))));

    fixture.container().set_limit(Limit::Pids(64));
    assert_eq!(stdout_of(&mut sandbox, "ls").await, "");
    drop(sandbox);
    fixture.close().await;
}
