//! A step's services: servers that each run in a sandbox of their own, for as long as the step does.
//!
//! A service is as hostile as its step. It has no network. For each connection of the step, the relay
//! asks the service's task for a socket, which the service's init opens on its own loopback.
//!
//! This file starts and ends them all. `task` watches over one, and `failure` says how one went wrong.

mod failure;
mod task;

use std::future::pending;
use std::net::{Ipv4Addr, SocketAddrV4};

use futures_util::future::try_join_all;
use sandstep_dns_filter::ServiceRoute;
use sandstep_sandbox::UnusedSandbox;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::failure::Cause;
pub use self::failure::ServiceFailure;
use self::task::ServiceTask;
use super::command::build_for_service;
use super::context::StepContext;
use super::error::ExecError;
use crate::admit::AdmittedService;

/// The running services of one step, of which there may be none. Dropping this kills them.
#[derive(Default)]
pub struct Services {
    routes: Vec<ServiceRoute>,
    tasks: JoinSet<Result<(), ServiceFailure>>,
    step_has_ended: CancellationToken,
}

/// The address and the name by which a step knows each of its services.
pub fn hosts(services: &[AdmittedService]) -> Vec<(Ipv4Addr, &str)> {
    let host = |(index, service): (u8, _)| (ServiceRoute::address_of(index), service);
    (0..).zip(services.iter().map(|service| service.fields.name.as_str())).map(host).collect()
}

impl Services {
    /// Starts the step's services in `sandboxes`, and waits until each of them accepts connections.
    pub async fn start(
        context: StepContext<'_>,
        sandboxes: Vec<UnusedSandbox>,
    ) -> Result<Self, ExecError> {
        if sandboxes.is_empty() {
            return Ok(Self::default());
        }
        let started =
            context.job.unless_told_to_stop(Box::pin(Self::start_all(context, sandboxes))).await;
        Ok(started.map_err(ExecError::StopRequested)??)
    }

    async fn start_all(
        context: StepContext<'_>,
        sandboxes: Vec<UnusedSandbox>,
    ) -> Result<Self, ServiceFailure> {
        let step = context.step;
        let mut services = Self::default();
        let mut each_is_ready = Vec::new();
        for ((index, service), sandbox) in (0..).zip(step.services()).zip(sandboxes) {
            let name = service.fields.name.clone();
            let not_started = |error| ServiceFailure::without_output(&name, Cause::Sandbox(error));
            let command =
                build_for_service(step, service, &sandbox.shape().image).map_err(not_started)?;
            let mut sandbox = sandbox.finish_set_up();
            let output = sandbox.exec(command).await.map_err(not_started)?;

            let (dials, dial_requests) = mpsc::channel(1);
            let (ready, is_ready) = oneshot::channel();
            let port = service.fields.port;
            let task = ServiceTask {
                name,
                port,
                ready_timeout: service.fields.ready_timeout,
                max_disk_bytes: context.limits().workspace_bytes,
                mask: context.mask().clone(),
                step_has_ended: services.step_has_ended.clone(),
            };
            services.tasks.spawn(task.run(sandbox, output, ready, dial_requests));
            let address = SocketAddrV4::new(ServiceRoute::address_of(index), port);
            services.routes.push(ServiceRoute { address, dials });
            each_is_ready.push(is_ready);
        }

        tokio::select! {
            failure = services.wait_for_failure() => Err(failure),
            // A service that fails drops its sender, and then its task says why.
            Ok(_) = try_join_all(each_is_ready) => Ok(services),
        }
    }

    /// What the step's relay needs to reach them.
    pub fn routes(&self) -> Vec<ServiceRoute> {
        self.routes.clone()
    }

    /// Waits until one of them fails, which may be never. It is cancel safe.
    pub async fn wait_for_failure(&mut self) -> ServiceFailure {
        match self.next_failure().await {
            Some(failure) => failure,
            None => pending().await,
        }
    }

    /// Kills them, once the step has ended. Returns the failure of one that had ended before that.
    pub async fn finish(mut self) -> Option<ServiceFailure> {
        self.step_has_ended.cancel();
        self.next_failure().await
    }

    async fn next_failure(&mut self) -> Option<ServiceFailure> {
        loop {
            match self.tasks.join_next().await? {
                Ok(Ok(())) => {}
                Ok(Err(failure)) => return Some(failure),
                Err(_panic) => return Some(ServiceFailure::without_output("?", Cause::Lost)),
            }
        }
    }
}
