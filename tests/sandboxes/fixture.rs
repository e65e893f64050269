//! A set of sandboxes with its own runner id and directory, and short ways to run commands in one.

#![allow(clippy::unwrap_used, reason = "a fixture that cannot be set up fails its test")]

use std::fs;

use sandstep_docker::DockerBackend;
use sandstep_policy::{ImageRef, MemoryLimit};
use sandstep_sandbox::{
    Backend, Background, Command, Exit, Output, Sandbox, Sandboxes, Settings, Shape, User,
    WORKSPACE,
};
use sandstep_testkit::{Container, Containers, Image};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;

pub struct Fixture {
    pub sandboxes: Sandboxes,
    containers: Containers,
    directory: TempDir,
}

/// What a command printed, and how it ended.
#[derive(Debug, PartialEq)]
pub struct Ran {
    pub exit: Exit,
    pub stdout: String,
    pub stderr: String,
}

impl Fixture {
    pub async fn new() -> Self {
        Self::with_backend(|backend| backend).await
    }

    /// Lets `wrap` put another backend in front of the one under test.
    pub async fn with_backend(wrap: fn(Box<dyn Backend>) -> Box<dyn Backend>) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let runner_id = uuid::Uuid::new_v4().simple().to_string();
        let backend = wrap(Box::new(DockerBackend::connect(&runner_id).await.unwrap()));
        let containers = Containers::of_runner(sandstep_testkit::Backend::Docker, &runner_id);
        let settings = Settings {
            directory: directory.path().to_owned(),
            max_containers: 4,
            remove_tree: |path| fs::remove_dir_all(path),
        };
        let sandboxes = Sandboxes::open(backend, settings).await.unwrap();
        Self { sandboxes, containers, directory }
    }

    /// Starts a sandbox that has busybox.
    pub async fn start(&self) -> Sandbox {
        let name = ImageRef::parse(&Image::busybox().build("busybox")).unwrap();
        let shape = Shape {
            image: self.sandboxes.local_image(&name).await.unwrap().unwrap(),
            user: User::for_step(None),
            egress: false,
            memory: MemoryLimit::default(),
            millicpus: 1000,
            pids: 64,
        };
        self.sandboxes.start(shape).await.unwrap().finish_set_up()
    }

    /// The only container, for looking at it and changing it behind the runner's back.
    pub fn container(&self) -> Container {
        let [only] = self.containers.list().try_into().unwrap();
        only
    }

    /// Waits for the clean-up of the dropped sandboxes, and checks that it has left nothing.
    pub async fn close(self) {
        self.sandboxes.close().await.unwrap();
        assert_eq!(self.containers.list(), []);
        assert_eq!(fs::read_dir(self.directory.path().join("sandboxes")).unwrap().count(), 0);
    }
}

pub fn script(text: &str, background: Background) -> Command {
    Command {
        program: "sh".into(),
        search_path: "/bin".into(),
        args: vec!["-c".into(), text.into()],
        env: vec![("PATH".into(), "/bin".into())],
        directory: WORKSPACE.into(),
        image_workdir: None,
        deadline_seconds: 600,
        env_overrides: Vec::new(),
        background,
    }
}

/// Runs a command to its end. Its output must fit in a pipe.
pub async fn run(sandbox: &mut Sandbox, command: Command) -> Ran {
    let output = sandbox.exec(command).await.unwrap();
    finish(sandbox, output).await
}

/// Waits for the running command to end, and reads its output.
pub async fn finish(sandbox: &mut Sandbox, mut output: Output) -> Ran {
    let exit = sandbox.wait().await.unwrap().exit;
    output.copiers.finish().await.unwrap();
    let mut ran = Ran { exit, stdout: String::new(), stderr: String::new() };
    output.stdout.read_to_string(&mut ran.stdout).await.unwrap();
    output.stderr.read_to_string(&mut ran.stderr).await.unwrap();
    ran
}

/// Runs a script that must succeed, keeping its background processes. Returns its stdout.
pub async fn stdout_of(sandbox: &mut Sandbox, text: &str) -> String {
    let ran = run(sandbox, script(text, Background::Keep)).await;
    assert_eq!(ran.exit, Exit::Code(0), "{text}: {ran:?}");
    ran.stdout
}
