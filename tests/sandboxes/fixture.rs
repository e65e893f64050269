//! A set of sandboxes with its own runner id and directory, and short ways to run commands in one.

#![allow(clippy::unwrap_used, reason = "a fixture that cannot be set up fails its test")]

use std::fs;
use std::path::Path;

use sandstep_docker::DockerBackend;
use sandstep_images::Images;
use sandstep_native::{Host, NativeBackend};
use sandstep_policy::{ImageRef, MemoryLimit};
use sandstep_sandbox::{
    Backend, Background, Command, Exit, Output, Sandbox, Sandboxes, Settings, Shape, User,
    WORKSPACE,
};
use sandstep_testkit::{self as testkit, Container, Containers, Image};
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
        let backend = wrap(backend_under_test(&runner_id, directory.path()).await);
        let containers = Containers::of_runner(testkit::Backend::under_test(), &runner_id);
        let settings = Settings {
            directory: directory.path().to_owned(),
            max_containers: 4,
            max_service_containers: 1,
            signatures: Box::new(sandstep_images::Signatures::default()),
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
            is_service: false,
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
        assert_eq!(self.containers.shared_objects(), [""; 0]);
        assert_eq!(fs::read_dir(self.directory.path().join("sandboxes")).unwrap().count(), 0);
    }
}

async fn backend_under_test(runner_id: &str, state_dir: &Path) -> Box<dyn Backend> {
    if testkit::Backend::under_test() == testkit::Backend::Docker {
        return Box::new(DockerBackend::connect(runner_id).await.unwrap());
    }
    let image_settings = sandstep_images::Settings {
        directory: testkit::shared_image_dir().unwrap_or_else(|| state_dir.join("images")),
        runner_id: runner_id.to_owned(),
    };
    let settings = sandstep_native::Settings {
        runner_id: runner_id.to_owned(),
        state_dir: state_dir.to_owned(),
        plain_checkouts: false,
        layers_directory: state_dir.join("layers"),
        images: Images::open(image_settings).await.unwrap(),
    };
    Box::new(NativeBackend::open(Host::check().unwrap(), settings).await.unwrap())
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
