//! A runner that has started: its API, its signals, its log and its restarts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::daemon::Daemon;
use super::launch::{FailedStart, Launch};
use crate::http::{Answer, Call, Events};
use crate::wait::poll;
use crate::{Backend, HostProcess};

const JSON: (&str, &str) = ("Content-Type", "application/json");

/// A busy runner of a release build has a little less than this of its program resident.
const PROGRAM_BYTES: u64 = 40_000_000;

/// A daemon that serves. Dropping it stops it with SIGTERM, and prints its log if a test failed.
pub struct Runner {
    daemon: Daemon,
    launch: Launch,
    /// The sandbox directories that were there at the last restart, and so are of a dead daemon.
    pub(super) leftover_directories: Vec<PathBuf>,
}

impl Launch {
    /// Starts the daemon and waits until it serves.
    #[track_caller]
    pub fn start(self) -> Runner {
        self.try_start().expect("the runner starts")
    }

    /// As [`Self::start`], for a daemon that may refuse to.
    pub fn try_start(self) -> Result<Runner, FailedStart> {
        let daemon = self.spawn()?;
        Ok(Runner { daemon, launch: self, leftover_directories: Vec::new() })
    }
}

impl Runner {
    /// The API's socket.
    pub fn socket(&self) -> PathBuf {
        self.launch.path("runner.sock")
    }

    /// The policy file.
    pub fn policy_file(&self) -> PathBuf {
        self.launch.path("policy.toml")
    }

    /// The state directory.
    pub fn state_dir(&self) -> &Path {
        &self.launch.state_dir
    }

    /// The backend that it was told to use.
    pub fn backend(&self) -> Backend {
        self.launch.backend
    }

    /// The id that its cgroups are named after, and that its Docker objects are labelled with.
    pub fn id(&self) -> String {
        let id = fs::read_to_string(self.state_dir().join("runner-id"));
        id.expect("read the runner's id").trim().to_owned()
    }

    /// The daemon's process id.
    pub fn pid(&self) -> u32 {
        self.daemon.pid()
    }

    /// The daemon's process.
    #[track_caller]
    pub fn process(&self) -> HostProcess {
        HostProcess::find(self.pid()).expect("the runner is alive")
    }

    /// The uid that the daemon runs as.
    pub fn uid(&self) -> u32 {
        self.launch.uid
    }

    /// All that the daemon has written to stderr, across restarts.
    pub fn log(&self) -> String {
        match self.daemon {
            Daemon::Child(_) => self.launch.read("stderr"),
            Daemon::Service { .. } => crate::service::log(),
        }
    }

    /// The most memory that the daemon has had resident, in bytes.
    ///
    /// Its program counts as [`PROGRAM_BYTES`]. An unoptimised build is several times larger than a
    /// released one, and kernels differ in how much of it they map.
    pub fn peak_memory(&self) -> u64 {
        let process = Path::new("/proc").join(self.pid().to_string());
        let read = |name| fs::read_to_string(process.join(name)).expect("the runner is alive");
        let program = fs::read_link(process.join("exe")).expect("find the program");

        let mut is_of_program = false;
        let mut resident_program = 0;
        for line in read("smaps").lines() {
            let starts_a_mapping = !line.starts_with(|first: char| first.is_ascii_uppercase());
            if starts_a_mapping {
                is_of_program = line.contains(&*program.to_string_lossy());
            } else if is_of_program {
                resident_program += bytes_in_field(line, "Rss:").unwrap_or(0);
            }
        }
        let peak = read("status").lines().find_map(|line| bytes_in_field(line, "VmHWM:"));
        peak.expect("the status has VmHWM") + PROGRAM_BYTES - resident_program
    }

    /// Sends any request, and does not wait for the answer.
    pub fn request(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Call {
        Call::send(&self.socket(), method, path, headers, body)
    }

    /// A GET.
    pub fn get(&self, path: &str) -> Answer {
        self.request("GET", path, &[], b"").answer()
    }

    /// A DELETE.
    pub fn delete(&self, path: &str) -> Answer {
        self.request("DELETE", path, &[], b"").answer()
    }

    /// A POST of JSON.
    pub fn post(&self, path: &str, body: &Value) -> Answer {
        self.submit(path, body).answer()
    }

    /// A POST of bytes that claim to be JSON.
    pub fn post_raw(&self, path: &str, body: &[u8]) -> Answer {
        self.request("POST", path, &[JSON], body).answer()
    }

    /// A POST of JSON that does not wait for the answer.
    pub fn submit(&self, path: &str, body: &Value) -> Call {
        self.request("POST", path, &[JSON], body.to_string().as_bytes())
    }

    /// A POST of JSON that asks for the live stream.
    #[track_caller]
    pub fn stream(&self, path: &str, body: &Value) -> Events {
        let headers = [JSON, ("Accept", "application/x-ndjson")];
        self.request("POST", path, &headers, body.to_string().as_bytes()).events()
    }

    /// Sends the daemon a signal.
    pub fn signal(&mut self, signal: Signal) {
        // Once it has been reaped, its pid may be another process's.
        if self.daemon.exit_status().is_none() {
            kill(Pid::from_raw(self.pid().cast_signed()), signal).expect("signal the runner");
        }
    }

    /// Sends a signal and waits for the daemon to exit. Its directories stay.
    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.try_stop(signal).expect("the runner exits")
    }

    /// Waits for a daemon that has been told to stop.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.exit().expect("the runner exits")
    }

    /// Starts the daemon again on the same state directory, after SIGTERM if it still runs.
    pub fn restart(&mut self) {
        self.stop(Signal::SIGTERM);
        self.leftover_directories = self.sandbox_directories();
        self.daemon = self.launch.spawn().expect("the runner starts again");
    }

    /// As [`Self::restart`], but on this backend from now on.
    pub fn restart_on(&mut self, backend: Backend) {
        self.launch.backend = backend;
        self.restart();
    }

    fn try_stop(&mut self, signal: Signal) -> Result<ExitStatus, String> {
        self.signal(signal);
        self.exit()
    }

    fn exit(&mut self) -> Result<ExitStatus, String> {
        poll(|| self.daemon.exit_status().ok_or("it is still running".into()))
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        let orderly = self.try_stop(Signal::SIGTERM).is_ok_and(|status| status.success());
        if std::thread::panicking() {
            eprintln!("--- the runner's log ---\n{}", self.log());
        }
        if !orderly {
            let _ = self.try_stop(Signal::SIGKILL);
            self.remove_leftovers();
        }
    }
}

/// Reads a line of `/proc` such as `Rss:  12 kB`, if it is the field `name`.
fn bytes_in_field(line: &str, name: &str) -> Option<u64> {
    let kib: u64 = line.strip_prefix(name)?.trim_end_matches("kB").trim().parse().ok()?;
    Some(kib * 1024)
}
