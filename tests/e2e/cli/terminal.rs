//! A step must not control the terminal of whoever runs it or reads its records.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};

use super::user::{Run, User};
use crate::site::{Site, assert_mentions, text};

/// Sets the clipboard, clears the screen with the one-character form, and reverses the text.
pub const TERMINAL_ESCAPES: &str = "\u{1b}]52;c;aGk=\u{7} \u{9b}2J \u{202e}visible";

/// The two ends of a new terminal: the user's, and the program's.
pub fn open_terminal() -> (File, File) {
    let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let master = posix_openpt(flags).expect("open a terminal");
    grantpt(&master).and_then(|()| unlockpt(&master)).expect("unlock the terminal");
    let name = ptsname_r(&master).expect("name the terminal");
    let slave =
        File::options().read(true).write(true).custom_flags(OFlag::O_NOCTTY.bits()).open(name);
    (OwnedFd::from(master).into(), slave.expect("open it"))
}

/// All that a command writes to a terminal.
pub fn on_terminal(mut command: Command) -> String {
    let (mut master, slave) = open_terminal();
    let copy = slave.try_clone().expect("copy the descriptor");
    let mut child = command.stdout(slave).stderr(copy).spawn().expect("start the command");
    drop(command);
    let mut screen = Vec::new();
    // A terminal reports its last writer's exit as an error.
    let _ = master.read_to_end(&mut screen);
    child.wait().expect("wait for the command");
    String::from_utf8(screen).expect("UTF-8")
}

#[test]
fn escape_sequences_of_a_step_never_reach_a_terminal() {
    let user = User::new();
    let site = Site::start();
    let script = format!("echo '{TERMINAL_ESCAPES}'; exit 1");
    let step = |kind| user.on_standing_runner(&site, kind, &["--", &script]);

    let piped = step("shell").exits(1);
    let output = piped.json();
    let job = text(&output["jobId"]);
    assert_mentions(&piped.stderr, TERMINAL_ESCAPES);
    let spelt_out = r"\u{1b}]52;c;aGk=\u{7} \u{9b}2J \u{202e}visible";
    assert_mentions(text(&output["summary"]), spelt_out);
    assert_mentions(&user.with_socket(&site, "logs", &[job]).exits(0).stdout, TERMINAL_ESCAPES);

    let state = site.runner.state_dir().to_str().unwrap();
    for command in [
        user.sandstep(&["audit", "--state-dir", state]),
        user.sandstep(&["audit", "--state-dir", state, "--json"]),
        step("shell"),
        step("container"),
        user.with_socket(&site, "logs", &[job]),
        user.with_socket(&site, "jobs", &[]),
        user.with_socket(&site, "jobs", &[job]),
        user.with_socket(&site, "jobs", &[job, "--json"]),
    ] {
        let screen = on_terminal(command);
        assert_mentions(&screen, "]52;c;aGk=");
        assert!(!screen.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}']), "{screen:?}");
    }
}
