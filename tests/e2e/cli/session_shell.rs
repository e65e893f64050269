//! `sandstep session shell`, in a real terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::termios::{LocalFlags, tcgetattr};
use rustix::termios::{Winsize, tcsetwinsize};
use sandstep_testkit::wait_for;

use super::terminal::open_terminal;
use super::user::{Run, SANDSTEP, User};
use crate::site::{Site, assert_mentions, repository, text};
use crate::step::{Step, busybox};

struct Terminal {
    master: File,
    child: Child,
    screen: Vec<u8>,
}

impl Terminal {
    /// Runs `sandstep session shell` in a terminal of its own, with 30 rows.
    fn start(user: &User, args: &[&str]) -> Self {
        let (master, slave) = open_terminal();
        fcntl(&master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).expect("make it non-blocking");
        resize(&master, 30);
        let copy = || slave.try_clone().expect("copy the descriptor");
        let mut command: Command = user.command("setsid");
        command.args(["--ctty", "--wait", SANDSTEP, "session", "shell"]).args(args);
        let child = command.stdin(copy()).stdout(copy()).stderr(copy()).spawn().expect("start it");
        Self { master, child, screen: Vec::new() }
    }

    fn type_keys(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).expect("type");
    }

    fn screen(&mut self) -> String {
        // It ends in an error, when there is no more for now.
        let _ = self.master.read_to_end(&mut self.screen);
        String::from_utf8_lossy(&self.screen).into_owned()
    }

    #[track_caller]
    fn wait_for(&mut self, part: &str) {
        wait_for(|| {
            Some(self.screen()).filter(|screen| !screen.contains(part)).map_or(Ok(()), Err)
        });
    }

    fn is_raw(&self) -> bool {
        !tcgetattr(&self.master)
            .expect("read the settings")
            .local_flags
            .contains(LocalFlags::ICANON)
    }

    #[track_caller]
    fn exits(&mut self, status: i32) -> String {
        let ended =
            wait_for(|| self.child.try_wait().expect("poll it").ok_or_else(|| self.screen()));
        assert_eq!(ended.code(), Some(status), "{}", self.screen());
        self.screen()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn resize(terminal: &File, rows: u16) {
    let size = Winsize { ws_row: rows, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
    tcsetwinsize(terminal, size).expect("resize the terminal");
}

#[test]
fn a_shell_starts_in_a_failed_job_follows_the_window_takes_ctrl_c_and_cannot_set_the_clipboard() {
    let user = User::new();
    let site = Site::start();
    let failed = site.fails(&Step::shell("echo half-done >work; exit 1"));
    let socket = site.runner.socket().display().to_string();
    let mut terminal =
        Terminal::start(&user, &["--socket", &socket, "--from-job", &text(&failed["jobId"])[..18]]);
    terminal.wait_for("$ ");
    assert!(terminal.is_raw());

    terminal.type_keys(
        "cat work; stty size; until stty size | grep -q ^44; do sleep 0.05; done; echo re''sized\r",
    );
    terminal.wait_for("half-done\r\n30 200");
    resize(&terminal.master, 44);
    terminal.wait_for("resized");
    terminal.type_keys("sh -c 'echo sl\"\"eeping; sleep 999'\r");
    terminal.wait_for("sleeping");
    terminal.type_keys("\x03");
    terminal.wait_for("^C");
    terminal.type_keys("printf '\\033]52;c;aGk=\\007\\033[31mr''ed'; touch more; exit 3\r");

    let screen = terminal.exits(3);
    assert!(screen.contains("\x1b[31mred") && !screen.contains("\x1b]"), "{screen:?}");
    assert!(!terminal.is_raw());
    let job = &site.jobs()[0];
    assert_eq!(job["fromJob"], failed["jobId"]);
    assert_mentions(&screen, text(&job["patchArtifactId"]));
    assert!(
        site.audit()
            .iter()
            .any(|entry| entry["input"].as_str().is_some_and(|line| line.contains("cat work")))
    );
}

#[test]
fn a_shell_on_a_private_runner_looks_into_a_failed_step_of_its_state_directory() {
    let user = User::new();
    let remote = repository();
    let runner = ["--repo", &remote.url(), "--state-dir", "state"];
    let failed = user
        .on_private_runner(
            "shell",
            &[&runner[..], &["--", "echo half-done >work; exit 1"]].concat(),
        )
        .exits(1)
        .json();
    let own =
        ["--allow-image", busybox(), "--from-job", text(&failed["jobId"]), "--", "tty; cat work"];
    let screen = Terminal::start(&user, &[&runner[..], &own].concat()).exits(0);
    assert_mentions(&screen, "/dev/pts/0\r\nhalf-done");
    user.assert_no_temporary_files();
}
