//! The exec stage: start the command, and watch over it until it has to stop.
//!
//! From here on the sandbox is hostile. Three things go on at once: the runner supervises the
//! command, it reads the command's output, and the egress filter serves its network.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use sandstep_audit::Kind;
use sandstep_dns_filter::{Contacts, Filter, Interceptor, Revocations, Sockets};
use sandstep_intercept::{Interception, RecordedRequest};
use sandstep_policy::EgressRules;
use sandstep_protocol::{Phase, Stream};
use sandstep_sandbox::{Command, EgressSockets, Lost, Sandbox, SandboxError, StopReport, Stopped};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::context::StepContext;
use super::error::ExecError;
use super::execution::{Execution, Interruption};
use super::kept_files::KeptFiles;
use super::open::Opened;
use super::output::{OutputReader, OutputSignals, read_both};
use super::result::ResultCollector;
use super::services::Services;
use super::tls::Intercepted;
use super::{sidecar, stop};
use crate::admit::{ContainerWork, ResultTransport, Work};
use crate::host_audit::{mask_hosts, record_hosts};
use crate::request_audit::{brief_event, record_requests};
use crate::store::job_event;

/// Runs `command` to its end, and then stops the sandbox. A container step's result goes into
/// `collector`.
pub async fn exec_and_stop(
    context: StepContext<'_>,
    opened: Opened,
    command: Command,
    intercepted: Option<Intercepted>,
    collector: Option<&mut ResultCollector>,
) -> Result<(Execution, Result<Stopped, Lost>), ExecError> {
    let StepContext { runner, job, step, .. } = context;
    let Opened { sandbox, service_sandboxes, was_warm, max_workspace_bytes } = opened;

    // A step that cannot be recorded in the audit log does not run.
    let audit_entry =
        runner.audit.record_and_locate(job_event(Kind::Started, job.record())).await?;
    runner.metrics.count_sandbox(was_warm);
    let mut services = Services::start(context, service_sandboxes).await?;
    job.enter_phase(Phase::Run);

    let mut sandbox = sandbox.finish_set_up();
    let image_workdir = sandbox.shape().image.workdir.clone();
    let (interception, requests) =
        intercepted.map(|both| (both.interception, both.requests)).unzip();
    let (filter, contacts) =
        start_egress_filter(context, &mut sandbox, interception, &services)?.unzip();
    let output = sandbox.exec(command).await?;

    // The result comes either from a sidecar's answer or from stdout.
    let (sidecar_collector, stdout_collector) = match step.work().sidecar() {
        Some(_) => (collector, None),
        None => (None, collector),
    };

    // The output is read all the while, since a command blocks when its pipe is full.
    let signals = OutputSignals::default();
    let stdout_reader = OutputReader::new(context, Stream::Stdout, stdout_collector, &signals);
    let stderr_reader = OutputReader::new(context, Stream::Stderr, None, &signals);
    let read_output = read_both(stdout_reader, output.stdout, stderr_reader, output.stderr);
    let supervise_and_stop = async {
        let while_running = tokio::select! {
            biased;
            outcome = supervise(context, &mut sandbox, max_workspace_bytes, sidecar_collector, &signals) => outcome,
            failure = services.wait_for_failure() => Some(Interruption::Service(failure)),
        };
        let (report, egress) = stop::stop(sandbox, output.copiers, filter, &signals).await;
        let of_a_service = services.finish().await.map(Interruption::Service);
        let disk_limit = report.own_disk.and_then(|disk| disk.exceeded(max_workspace_bytes));
        let found_late = disk_limit.map(Interruption::from).or(of_a_service);
        // A sidecar may fail for lack of space or of its service before the runner has heard of that.
        let interruption = match while_running {
            None | Some(Interruption::Sidecar(_)) => found_late.or(while_running),
            Some(_) => while_running,
        };
        (interruption, report, egress)
    };
    let audit_hosts = async {
        if let Err(error) = record_hosts(&runner.audit, job, context.mask(), contacts).await {
            let _ = signals.read_failure.set(Interruption::Log(error));
        }
    };
    let audit_requests = audit_requests(context, requests, &signals);
    let ((while_running, mut report, egress), (stdout, stderr), credentials_used, ()) =
        tokio::join!(supervise_and_stop, read_output, audit_requests, audit_hosts);

    let interruption = match while_running {
        Some(interruption) => Some(interruption),
        None => interruption_found_at_the_end(context, &mut report, signals).await,
    };
    let command_end = report.command_end;
    let started_in_workdir = command_end.is_some_and(|end| end.started_in_workdir);
    let execution = Execution {
        exit: match report.stopped {
            Ok(_) => command_end.map(|end| end.exit),
            Err(Lost) => None,
        },
        interruption,
        counters: report.counters,
        full: command_end.map(|end| end.full).unwrap_or_default(),
        had_own_disk: report.own_disk.is_some(),
        unused_workdir: if started_in_workdir { None } else { image_workdir },
        stdout,
        stderr,
        egress: mask_hosts(egress, context.mask()),
        was_warm,
        audit_entry,
        credentials_used,
        kept: KeptFiles::default(),
    };
    Ok((execution, report.stopped))
}

/// Looks for a reason to fail a step that [`supervise`] found none for. The first one counts.
async fn interruption_found_at_the_end(
    context: StepContext<'_>,
    report: &mut StopReport,
    signals: OutputSignals,
) -> Option<Interruption> {
    if let Some(error) = report.lifted_limit.take() {
        return Some(Interruption::Sandbox(error));
    }
    // If the sandbox was lost because the backend went down, that is not the step's fault.
    if report.stopped.is_err()
        && let Err(error) = context.runner.sandboxes.backend_version().await
    {
        return Some(Interruption::Sandbox(error));
    }
    signals.read_failure.into_inner()
}

/// Starts to serve the sandbox's DNS and outbound connections, under the team's rules.
pub fn start_egress_filter(
    context: StepContext<'_>,
    sandbox: &mut Sandbox,
    interception: Option<Interception>,
    services: &Services,
) -> Result<Option<(Filter, Contacts)>, SandboxError> {
    let Some(EgressSockets { dns_udp, dns_tcp, relay }) = sandbox.take_egress_sockets() else {
        return Ok(None);
    };
    let sockets = Sockets { dns_udp, dns_tcp, relay };
    let interceptor =
        interception.map(|interception| Arc::new(interception) as Arc<dyn Interceptor>);
    // A step that has no egress has these sockets only for the sake of its services.
    let rules = context.step.egress().cloned().unwrap_or_else(|| Arc::new(EgressRules::closed()));
    let StepContext { runner, step, .. } = context;
    let revocations = Some(Revocations::new(step.grant().clone(), runner.policy_in_force.watch()));
    match Filter::start(
        sockets,
        rules,
        revocations,
        &runner.upstream,
        interceptor,
        services.routes(),
    ) {
        Ok(filter) => Ok(Some(filter)),
        Err(cause) => Err(SandboxError::NotReady(format!("its network cannot be served: {cause}"))),
    }
}

/// Writes the step's intercepted requests to the audit log. If that fails, the step is stopped.
/// Returns the names of the credentials that the requests used.
async fn audit_requests(
    context: StepContext<'_>,
    requests: Option<mpsc::Receiver<RecordedRequest>>,
    signals: &OutputSignals,
) -> BTreeSet<String> {
    let Some(requests) = requests else { return BTreeSet::new() };
    let sender = brief_event(Kind::Request, context.job.record());
    let audit = &context.runner.audit;
    let used = Mutex::default();
    let hurry = &signals.processes_ended;
    if let Err(error) = record_requests(audit, &sender, requests, hurry, &used).await {
        let _ = signals.read_failure.set(Interruption::Log(error));
    }
    used.into_inner().unwrap_or_default()
}

/// Waits until the step has done its work, or until there is a reason to end it sooner.
async fn supervise(
    context: StepContext<'_>,
    sandbox: &mut Sandbox,
    max_workspace_bytes: u64,
    sidecar_collector: Option<&mut ResultCollector>,
    signals: &OutputSignals,
) -> Option<Interruption> {
    let disk_limit_exceeded = sandbox.disk_watch().wait_until_exceeded(max_workspace_bytes);
    let monitor = sandbox.monitor();
    tokio::select! {
        biased;
        outcome = wait_for_work_or_terminate(context, sandbox, sidecar_collector) => outcome.err(),
        reason = context.job.stop_requested() => Some(Interruption::StopRequested(reason)),
        limit = disk_limit_exceeded => Some(limit.into()),
        error = monitor.wait_for_lifted_limit() => Some(Interruption::Sandbox(error)),
        error = monitor.wait_for_uncharged_memory() => Some(Interruption::Sandbox(error)),
        // The failure stays in `signals`, and is taken from there when the readers have ended.
        _ = signals.read_failure.wait() => None,
    }
}

/// A step that runs out of time gets a moment to clean up. It has failed, whatever it does then.
async fn wait_for_work_or_terminate(
    context: StepContext<'_>,
    sandbox: &mut Sandbox,
    sidecar_collector: Option<&mut ResultCollector>,
) -> Result<(), Interruption> {
    let outcome = wait_for_work(context, sandbox, sidecar_collector).await;
    if let Err(Interruption::TimedOut) = outcome {
        sandbox.terminate(context.limits().timeout_grace).await;
    }
    outcome
}

/// A sidecar has done its work when it has answered. Any other step has when its command exits.
async fn wait_for_work(
    context: StepContext<'_>,
    sandbox: &mut Sandbox,
    sidecar_collector: Option<&mut ResultCollector>,
) -> Result<(), Interruption> {
    let time_limit = context.step.timeout();
    if let Work::Container(ContainerWork { transport, inputs, .. }) = context.step.work()
        && let ResultTransport::Sidecar(endpoint) = transport
        && let Some(collector) = sidecar_collector
    {
        return sidecar::call(sandbox, endpoint, inputs, time_limit, collector).await;
    }
    match timeout(time_limit, sandbox.wait()).await {
        Ok(_command_end) => Ok(()),
        Err(_elapsed) => Err(Interruption::TimedOut),
    }
}
