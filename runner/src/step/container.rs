//! A container step: run an image on JSON inputs, and read its JSON result.
//!
//! The step may be given a checkout, but its changes are never read back. Only its `artifacts` are.

use sandstep_checkout::LeftOut;
use sandstep_protocol::Phase;

use super::context::StepContext;
use super::error::StepError;
use super::excerpt::Excerpt;
use super::execution::{Execution, Interruption, SidecarFailure};
use super::result::{ResultCollector, ResultError, StepResult};
use super::{command, exec, kept_files, open, tls};
use crate::admit::ContainerWork;

/// A container step whose command was started.
pub struct ContainerRun {
    pub execution: Execution,
    /// The result, with secrets masked. It is read only if the step finished its work.
    pub result: Option<Result<StepResult, ResultError>>,
    /// The body of a sidecar's answer whose status was not 2xx. Otherwise it is empty.
    pub sidecar_error_body: Excerpt,
    /// The submodules and LFS files that the checkout lacked.
    pub left_out: LeftOut,
}

pub async fn run(
    context: StepContext<'_>,
    work: &ContainerWork,
) -> Result<ContainerRun, StepError> {
    context.job.enter_phase(Phase::Prepare);
    let (opened, left_out) = match &work.checkout {
        None => (open::sandbox_alone(context).await?, LeftOut::default()),
        Some(revision) => {
            let (opened, files) = open::sandbox_and_files(context, revision).await?;
            let (opened, checkout) = open::add_checkout(context, opened, files).await?;
            (opened, checkout.left_out().clone())
        }
    };
    let tls = tls::prepare(context.step, &opened.sandbox)?;
    let command = command::build(context.step, &opened.sandbox, &tls)?;

    let mut collector = ResultCollector::new(context, &work.transport);
    let (mut execution, stopped) =
        exec::exec_and_stop(context, opened, command, tls.intercepted, Some(&mut collector))
            .await?;
    if let Ok(stopped) = &stopped
        && execution.has_files_to_read()
    {
        execution.kept = kept_files::keep(context, &stopped.workspace()).await;
    }
    context.job.remove_sandbox_after_answer(stopped);

    // A sidecar is killed once it has answered, so its exit says nothing about its work.
    let is_sidecar = context.step.work().sidecar().is_some();
    let has_answered = is_sidecar && execution.interruption.is_none();

    let mut result = None;
    let mut sidecar_error_body = Excerpt::default();
    if execution.own_exit_code() == Some(0) || has_answered {
        result = Some(collector.into_result(context).await);
    } else if let Some(Interruption::Sidecar(SidecarFailure::ErrorStatus(_))) =
        execution.interruption
    {
        sidecar_error_body = collector.into_excerpt(context).await;
    }
    Ok(ContainerRun { execution, result, sidecar_error_body, left_out })
}
