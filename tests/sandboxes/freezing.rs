//! A frozen sandbox offers its files, and keeps its processes.

use std::fs;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sandstep_policy::ImageRef;
use sandstep_sandbox::{
    Backend, BackendKind, Container, Image, PullError, SandboxDirectory, SandboxError, Shape,
    Started,
};
use sandstep_testkit::Limit;
use tokio::net::UnixListener;

use crate::fixture::{Fixture, stdout_of};

/// Starts a background process that keeps adding lines to `log`, and waits for the first.
const START_A_WRITER: &str = "(while :; do echo line >> log; usleep 1000; done) >/dev/null 2>&1 & \
                              until [ -s log ]; do usleep 1000; done";

#[tokio::test]
async fn nothing_runs_in_a_frozen_sandbox_and_its_processes_go_on_afterwards() {
    let fixture = Fixture::new().await;
    let mut sandbox = fixture.start().await;
    stdout_of(&mut sandbox, START_A_WRITER).await;

    for _ in 0..2 {
        let stopped = sandbox.freeze().await.unwrap();
        let log = stopped.workspace().path().join("log");
        let length = fs::metadata(&log).unwrap().len();
        assert!(fixture.container().is_frozen());
        assert_eq!(fs::metadata(&log).unwrap().len(), length);

        sandbox = stopped.resume().await.unwrap();
        let wait_for_more = format!("until [ $(wc -c < log) -gt {length} ]; do usleep 1000; done");
        stdout_of(&mut sandbox, &wait_for_more).await;
    }
    drop(sandbox);
    fixture.close().await;
}

#[tokio::test]
async fn a_sandbox_that_is_dropped_while_frozen_is_removed() {
    let fixture = Fixture::new().await;
    let stopped = fixture.start().await.freeze().await.unwrap();
    assert!(fixture.container().is_frozen());
    drop(stopped);
    fixture.close().await;
}

#[tokio::test]
async fn a_backend_that_only_says_that_it_froze_is_not_believed() {
    let fixture = Fixture::with_backend(|real| Box::new(BackendThatNeverFreezes(real))).await;
    let mut sandbox = fixture.start().await;
    stdout_of(&mut sandbox, START_A_WRITER).await;

    assert!(matches!(sandbox.freeze().await, Err(SandboxError::NotFrozen)));
    fixture.close().await;
}

#[tokio::test]
async fn a_sandbox_whose_limit_was_lifted_does_not_offer_its_files_when_frozen() {
    let fixture = Fixture::new().await;
    let sandbox = fixture.start().await.freeze().await.unwrap().resume().await.unwrap();

    fixture.container().set_limit(Limit::Pids(1000));
    assert!(matches!(sandbox.freeze().await, Err(SandboxError::LimitLifted(_))));
    fixture.close().await;
}

struct BackendThatNeverFreezes(Box<dyn Backend>);

#[async_trait]
impl Backend for BackendThatNeverFreezes {
    fn kind(&self) -> BackendKind {
        self.0.kind()
    }

    fn supports_overlays(&self) -> bool {
        self.0.supports_overlays()
    }

    async fn version(&self) -> Result<String, SandboxError> {
        self.0.version().await
    }

    async fn local_image(&self, name: &ImageRef) -> Result<Option<Arc<Image>>, SandboxError> {
        self.0.local_image(name).await
    }

    async fn pull_image(&self, name: &ImageRef) -> Result<(), PullError> {
        self.0.pull_image(name).await
    }

    async fn empty_image(&self) -> Result<Arc<Image>, SandboxError> {
        self.0.empty_image().await
    }

    fn new_container(&self, sandbox_id: &str) -> Box<dyn Container> {
        Box::new(ContainerThatNeverFreezes(self.0.new_container(sandbox_id)))
    }

    async fn list_containers(&self) -> Result<Vec<Box<dyn Container>>, SandboxError> {
        self.0.list_containers().await
    }

    async fn remove_unused_data(&self) -> Result<(), SandboxError> {
        self.0.remove_unused_data().await
    }

    async fn close(&self) {
        self.0.close().await;
    }
}

struct ContainerThatNeverFreezes(Box<dyn Container>);

#[async_trait]
impl Container for ContainerThatNeverFreezes {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn sandbox_id(&self) -> Option<&str> {
        self.0.sandbox_id()
    }

    async fn start(
        &mut self,
        shape: &Shape,
        directory: &SandboxDirectory,
        listener: UnixListener,
    ) -> Result<Started, SandboxError> {
        self.0.start(shape, directory, listener).await
    }

    async fn mount_overlay(&mut self, layers: &[String]) -> Result<OwnedFd, SandboxError> {
        self.0.mount_overlay(layers).await
    }

    async fn freeze(&mut self) -> Result<(), SandboxError> {
        Ok(())
    }

    async fn thaw(&mut self) -> Result<(), SandboxError> {
        Ok(())
    }

    async fn wait_until_gone(&mut self, limit: Duration) -> bool {
        self.0.wait_until_gone(limit).await
    }

    async fn remove(&mut self) -> Result<(), SandboxError> {
        self.0.remove().await
    }
}
