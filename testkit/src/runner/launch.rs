//! Starting the daemon.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::OnceLock;

use nix::unistd::geteuid;
use tempfile::TempDir;

use super::daemon::Daemon;
use super::delegation::DelegatedCgroup;
use crate::process::stdout_of;
use crate::{Backend, IMAGE_DIR_VARIABLE, docker, service, shared_image_dir, wait_for};

/// A uid that no account is likely to have.
const SPARE_UID: u32 = 61_234;

/// How to start a runner. Its policy, socket, state and log live in one temporary directory.
///
/// Under `scripts/test-host` it is the installed [`service`] instead, with the unit's own paths.
#[must_use]
pub struct Launch {
    binary: PathBuf,
    args: Vec<OsString>,
    env: Vec<(String, OsString)>,
    /// A command that prepares something, and then runs its further arguments in its place.
    parent: Vec<String>,
    /// A controller that is left out of the cgroup that is delegated to it.
    withheld_controller: Option<&'static str>,
    /// This is made at the first start that needs it, and used again by every restart.
    cgroup: OnceLock<DelegatedCgroup>,
    pub(super) backend: Backend,
    pub(super) uid: u32,
    pub(super) state_dir: PathBuf,
    pub(super) directory: TempDir,
}

/// A daemon that exited before it was ready.
#[derive(Debug)]
pub struct FailedStart {
    /// How it exited.
    pub status: ExitStatus,
    /// What it wrote to stderr.
    pub stderr: String,
}

impl Launch {
    /// Prepares to run `binary` with a policy file of this text.
    pub fn new(binary: impl Into<PathBuf>, policy: &str) -> Self {
        let directory = TempDir::with_prefix("sandstep-").expect("make a directory");
        let mut launch = Self {
            binary: binary.into(),
            args: Vec::new(),
            env: Vec::new(),
            parent: Vec::new(),
            withheld_controller: None,
            cgroup: OnceLock::new(),
            backend: Backend::under_test(),
            uid: geteuid().as_raw(),
            state_dir: directory.path().join("state"),
            directory,
        };
        if service::is_in_use() {
            service::reset();
            launch.state_dir = service::STATE_DIR.into();
        }
        fs::write(launch.path("policy.toml"), policy).expect("write the policy");
        launch
    }

    /// Uses this backend, whichever one is under test.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Adds an argument.
    pub fn arg(mut self, arg: impl Into<OsString>) -> Self {
        self.args.push(arg.into());
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.to_owned(), value.into()));
        self
    }

    /// Sets the umask that the daemon inherits.
    pub fn umask(self, umask: u32) -> Self {
        self.started_by(&["sh", "-c", &format!("umask {umask:o}; exec \"$@\""), "sh"])
    }

    /// Has this command start the daemon. It must `exec` the arguments that are added to it.
    pub fn started_by(self, command: &[&str]) -> Self {
        Self { parent: command.iter().map(ToString::to_string).collect(), ..self }
    }

    /// Puts a private file, such as a token, beside the policy file.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.path(name);
        fs::write(&path, content).expect("write the file");
        fs::set_permissions(&path, Permissions::from_mode(0o600)).expect("make the file private");
        self
    }

    /// Moves the state directory; a relative path is taken from the temporary directory.
    pub fn state_dir(mut self, path: impl AsRef<Path>) -> Self {
        self.state_dir = self.directory.path().join(path);
        self
    }

    /// Runs the daemon with no right but the Docker socket's group and, on the native backend, a
    /// cgroup of its own. When the tests are not root, that is how it runs anyway.
    pub fn ordinary_user(mut self) -> Self {
        if self.uid == 0 {
            self.uid = SPARE_UID;
            // The build directory may lie in root's home. Copied by a child process, because a
            // descriptor open for writing that another thread's fork inherits makes exec fail.
            let copy = self.directory.path().join("sandstep-runner");
            stdout_of(Command::new("cp").arg(&self.binary).arg(&copy));
            self.binary = copy;
        }
        self
    }

    /// Runs the daemon as an ordinary user, in a cgroup where it cannot use `controller`.
    pub fn ordinary_user_without(self, controller: &'static str) -> Self {
        Self { withheld_controller: Some(controller), ..self.ordinary_user() }
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        if service::is_in_use() { service::path(name) } else { self.directory.path().join(name) }
    }

    pub(super) fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub(super) fn spawn(&self) -> Result<Daemon, FailedStart> {
        if service::is_in_use() {
            let is_plain = self.args.is_empty() && self.env.is_empty() && self.parent.is_empty();
            assert!(
                is_plain && self.state_dir == Path::new(service::STATE_DIR),
                "the unit cannot do that"
            );
            return Ok(Daemon::start_service());
        }
        let stderr = File::options().create(true).append(true).open(self.path("stderr"));
        let mut daemon = self
            .command()
            .args(["--policy".into(), self.path("policy.toml")])
            .args(["--socket".into(), self.path("runner.sock")])
            .args(["--state-dir".into(), self.state_dir.clone()])
            .args(&self.args)
            .current_dir(&self.directory)
            // Whoever runs the tests has registry logins and keys that are not the tests' to use.
            .env("HOME", self.directory.path())
            .env("DOCKER_CONFIG", self.path("docker"))
            .env_remove("SSH_AUTH_SOCK")
            .env(Backend::VARIABLE, self.backend.name())
            .envs(self.image_dir().map(|path| (IMAGE_DIR_VARIABLE, path)))
            .envs(self.env.iter().cloned())
            .stdin(Stdio::null())
            .stdout(File::create(self.path("stdout")).expect("create the output file"))
            .stderr(stderr.expect("open the log"))
            .spawn()
            .expect("start the runner");
        let exit = wait_for(|| match daemon.try_wait().expect("poll the runner") {
            None if !self.read("stdout").lines().any(|line| line == "ready") => {
                Err(format!("the runner is not ready: {}", self.read("stderr")))
            }
            exit => Ok(exit),
        });
        match exit {
            None => Ok(Daemon::Child(daemon)),
            Some(status) => Err(FailedStart { status, stderr: self.read("stderr") }),
        }
    }

    /// The image store that it shares with its user's other runners, if the tests have one.
    fn image_dir(&self) -> Option<PathBuf> {
        let of_the_tests = shared_image_dir()?;
        if self.is_another_user() {
            let own = of_the_tests.with_extension(self.uid.to_string());
            DirBuilder::new().recursive(true).mode(0o700).create(&own).expect("make a directory");
            chown(&own, Some(self.uid), Some(self.uid)).expect("hand over the image store");
            return Some(own);
        }
        Some(of_the_tests)
    }

    fn is_another_user(&self) -> bool {
        self.uid != geteuid().as_raw()
    }

    fn command(&self) -> Command {
        let daemon = self.command_in_cgroup();
        let Some((program, args)) = self.parent.split_first() else { return daemon };
        let mut parent = Command::new(program);
        parent.args(args).arg(daemon.get_program()).args(daemon.get_args());
        parent
    }

    fn command_in_cgroup(&self) -> Command {
        let daemon = self.command_as_user();
        let is_rootless = self.backend == Backend::Native && self.is_another_user();
        if !is_rootless && self.withheld_controller.is_none() {
            return daemon;
        }
        let name = format!("for-{}", self.directory.path().file_name().expect("a name").display());
        let delegate = || DelegatedCgroup::new(&name, self.uid, self.withheld_controller);
        self.cgroup.get_or_init(delegate).enter_and_run(&daemon)
    }

    fn command_as_user(&self) -> Command {
        if !self.is_another_user() {
            return Command::new(&self.binary);
        }
        for entry in walkdir::WalkDir::new(&self.directory).max_depth(1).into_iter().flatten() {
            chown(entry.path(), Some(self.uid), Some(self.uid)).expect("hand over the directory");
        }
        let docker_group = fs::metadata(docker::socket()).expect("find Docker's socket").gid();
        let mut command = Command::new("setpriv");
        command
            .args([format!("--reuid={}", self.uid), format!("--regid={}", self.uid)])
            .arg(format!("--groups={docker_group}"))
            .arg(&self.binary);
        command
    }
}
