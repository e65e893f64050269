//! A user with a home, a working directory and a `TMPDIR` of their own.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use sandstep_testkit::{Backend, wait_for};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use crate::site::Site;
use crate::step::busybox;

pub const SANDSTEP: &str = env!("CARGO_BIN_EXE_sandstep");

pub struct User(TempDir);

impl User {
    pub fn new() -> Self {
        let home = TempDir::new().expect("make a directory");
        fs::create_dir(home.path().join("tmp")).expect("make a directory");
        Self(home)
    }

    /// A path in the home directory, which is also the working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).expect("write the file");
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .current_dir(self.0.path())
            .env("HOME", self.0.path())
            .env("TMPDIR", self.path("tmp"))
            .env(Backend::VARIABLE, Backend::under_test().name())
            .env_remove("XDG_STATE_HOME")
            .env_remove("SANDSTEP_RUN_DIR")
            .env_remove("DOCKER_CONFIG")
            .env_remove("SSH_AUTH_SOCK")
            .stdin(Stdio::null());
        command
    }

    pub fn sandstep(&self, args: &[&str]) -> Command {
        let mut command = self.command(SANDSTEP);
        command.args(args);
        command
    }

    /// A line that was printed as a hint, in a shell that is in another directory.
    pub fn paste(&self, line: &str) -> Command {
        let mut command = self.command("sh");
        command.args(["-c", line]).current_dir(self.path("tmp"));
        command
    }

    /// `shell` or `container` in busybox, with a private runner.
    pub fn on_private_runner(&self, kind: &str, args: &[&str]) -> Command {
        self.sandstep(&[&[kind, "--image", busybox(), "--allow-image", busybox()], args].concat())
    }

    /// `shell` or `container` in busybox, on a standing runner.
    pub fn on_standing_runner(&self, site: &Site, kind: &str, args: &[&str]) -> Command {
        let mut command =
            self.with_socket(site, kind, &["--connection", "site", "--image", busybox()]);
        command.args(args);
        command
    }

    /// Any subcommand, with `--socket` set to the site's runner.
    pub fn with_socket(&self, site: &Site, kind: &str, args: &[&str]) -> Command {
        let mut command = self.sandstep(&[kind, "--socket"]);
        command.arg(site.runner.socket()).args(args);
        command
    }

    pub fn temporary_files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path("tmp")).expect("list the directory");
        entries.flatten().map(|entry| entry.path()).collect()
    }

    #[track_caller]
    pub fn assert_no_temporary_files(&self) {
        assert_eq!(self.temporary_files(), Vec::<PathBuf>::new());
    }
}

#[derive(Debug)]
pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

impl Printed {
    #[track_caller]
    fn expect(output: &Output, status: i32) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let printed = Self { stdout: text(&output.stdout), stderr: text(&output.stderr) };
        assert_eq!(output.status.code(), Some(status), "{printed:?}");
        printed
    }

    /// Stdout, which must be exactly one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

pub trait Run {
    /// Runs to the end, which must have this exit status.
    fn exits(&mut self, status: i32) -> Printed;

    /// Starts in its own process group, as a shell's job does.
    fn in_background(&mut self) -> Running;

    /// The same, and waits for a line on stderr.
    fn in_background_until_line(&mut self, line: &str) -> Running;
}

impl Run for Command {
    #[track_caller]
    fn exits(&mut self, status: i32) -> Printed {
        Printed::expect(&self.output().expect("run the command"), status)
    }

    fn in_background(&mut self) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("make a file"));
        let handle = |file: &NamedTempFile| file.reopen().expect("open the file");
        let child = self.stdout(handle(&stdout)).stderr(handle(&stderr)).process_group(0).spawn();
        Running { child: child.expect("start the command"), stdout, stderr }
    }

    #[track_caller]
    fn in_background_until_line(&mut self, line: &str) -> Running {
        let mut running = self.in_background();
        wait_for(|| {
            let printed = fs::read_to_string(&running.stderr).expect("read stderr");
            assert_eq!(running.child.try_wait().expect("poll the command"), None, "{printed}");
            if printed.lines().any(|printed_line| printed_line == line) {
                Ok(())
            } else {
                Err(printed)
            }
        });
        running
    }
}

pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    /// Signals the whole group, as a terminal does.
    pub fn signal(&self, signal: sandstep_testkit::Signal) {
        let group = nix::unistd::Pid::from_raw(self.child.id().cast_signed());
        nix::sys::signal::killpg(group, signal).expect("signal the command");
    }

    /// Waits until stderr has this text.
    #[track_caller]
    pub fn wait_for_stderr(&self, part: &str) {
        wait_for(|| match fs::read_to_string(&self.stderr).expect("read stderr") {
            printed if printed.contains(part) => Ok(()),
            printed => Err(printed),
        });
    }

    #[track_caller]
    pub fn exits(mut self, status: i32) -> Printed {
        let ended = wait_for(|| self.child.try_wait().ok().flatten().ok_or("it runs on".into()));
        let read = |file| fs::read(file).expect("read the output");
        let output =
            Output { status: ended, stdout: read(&self.stdout), stderr: read(&self.stderr) };
        Printed::expect(&output, status)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
