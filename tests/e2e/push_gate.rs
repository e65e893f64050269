//! A hook on the git server that holds the first push until the test lets it go on.

use sandstep_testkit::git::Remote;
use sandstep_testkit::wait_for;
use tempfile::TempDir;

/// Later pushes pass at once. Dropping the gate lets the held one go on too.
pub struct PushGate {
    directory: TempDir,
    hook: &'static str,
}

impl PushGate {
    /// Holds the push in this hook, which prints nothing and so outlives the pusher.
    pub fn silent(remote: &Remote, hook: &'static str) -> Self {
        Self::install(remote, hook, "exec 2>&-")
    }

    /// Holds the push in this hook, which keeps printing, so the pusher never hears silence.
    pub fn printing(remote: &Remote, hook: &'static str) -> Self {
        Self::install(remote, hook, "echo busy")
    }

    fn install(remote: &Remote, hook: &'static str, while_holding: &str) -> Self {
        let directory = TempDir::new().expect("make a directory");
        let reached = directory.path().join("reached").display().to_string();
        let script = format!(
            "mkdir {reached} 2>/dev/null || exit 0
             while [ -d {reached} ]; do {while_holding}; sleep 0.05; done"
        );
        remote.set_hook(hook, &script);
        Self { directory, hook }
    }

    pub fn is_reached(&self) -> bool {
        self.directory.path().join("reached").exists()
    }

    #[track_caller]
    pub fn wait_until_reached(&self) {
        wait_for(|| if self.is_reached() { Ok(()) } else { Err("no push has come".into()) });
    }

    /// Lets the held push go on, and removes the hook.
    pub fn open(self, remote: &Remote) {
        remote.remove_hook(self.hook);
    }
}
