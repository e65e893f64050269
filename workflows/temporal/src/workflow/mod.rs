//! The one workflow, `sandstep`, and its signal, updates and queries.
//!
//! Histories are a stored format: the names here, the JSON of their values, and the order in which
//! the driver schedules activities and timers. A change to that order needs `ctx.patched`.

mod driver;
mod notices;
mod patch_homes;
mod retry;
mod run;
mod running_activities;
mod view;
mod workflow_input;

use std::error::Error;
use std::time::SystemTime;

pub use notices::enable_notices;
pub use retry::{RetryClaim, RetryOffer};
pub use run::{Reply, Signal, TRACER};
use sandstep_workflow::Rules;
use temporalio_common::data_converters::RawValue;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{SyncWorkflowContext, WorkflowContext, WorkflowContextView, WorkflowResult};
pub use view::{News, Overview};
pub use workflow_input::{Settings, WorkflowInput, WorkflowInputError};

use crate::payload;
use run::Run;

/// The workflow's type.
pub const NAME: &str = "sandstep";

type Refused = Box<dyn Error + Send + Sync>;

/// Marks a history whose run began under [`Rules::V2`]. Its argument cannot say so, since a caller in any
/// SDK may have written that.
const RULES_V2_PATCH: &str = "rules-v2";

type Begin = Box<dyn FnOnce(Rules) -> Result<Run, WorkflowInputError>>;

#[workflow]
pub struct Sandstep {
    /// Makes `run`. It waits for a context that can look for a patch, which that of `new` cannot.
    begin: Option<Begin>,
    run: Result<Run, String>,
}

impl Sandstep {
    /// Every handler that changes the run calls this first, since a signal can come with the start.
    fn begin_once(&mut self, has_rules_v2: bool) {
        if let Some(begin) = self.begin.take() {
            let rules = if has_rules_v2 { Rules::V2 } else { Rules::V1 };
            self.run = begin(rules).map_err(|error| error.to_string());
        }
    }
}

#[workflow_methods]
impl Sandstep {
    #[init]
    fn new(ctx: &WorkflowContextView, workflow_input: RawValue) -> Self {
        let id = ctx.workflow_id().to_owned();
        let execution = ctx.run_id().to_owned();
        let first_execution = ctx.first_execution_run_id().to_owned();
        let is_first_history = ctx.continued_from_run_id().is_none();
        let now = millis(ctx.start_time());
        let begin = move |rules| {
            let workflow_input: WorkflowInput = payload::read(&workflow_input.payloads)?;
            // A copy of an earlier history's argument would be given that run's recorded answers.
            // A retry's argument is checked by the driver.
            if workflow_input.is_carrying() && is_first_history && workflow_input.retry_of.is_none()
            {
                return Err(WorkflowInputError::Copied);
            }
            Run::begin(workflow_input, &id, &execution, &first_execution, rules, now)
        };
        Self { begin: Some(Box::new(begin)), run: Err("the run has not begun yet".into()) }
    }

    #[run(name = "sandstep")]
    pub async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<RawValue> {
        let has_rules_v2 = ctx.patched(RULES_V2_PATCH);
        ctx.state_mut(|workflow| workflow.begin_once(has_rules_v2));
        driver::drive(ctx).await
    }

    /// A signal has no answer, so a refusal goes into the run's news.
    #[signal(name = "signal")]
    pub fn on_signal(&mut self, ctx: &mut SyncWorkflowContext<Self>, signal: RawValue) {
        self.begin_once(ctx.patched(RULES_V2_PATCH));
        if let Ok(run) = &mut self.run
            && let Err(refusal) = run.signal(&signal, millis(ctx.workflow_time()))
        {
            run.news.remark(&format!("a signal was refused: {refusal}"));
        }
    }

    #[update(name = "signal")]
    pub fn on_signal_update(
        &mut self,
        ctx: &mut SyncWorkflowContext<Self>,
        signal: RawValue,
    ) -> Result<RawValue, Refused> {
        self.begin_once(ctx.patched(RULES_V2_PATCH));
        let run = self.run.as_mut().map_err(|why| why.clone())?;
        // As with an answer, one that comes after a deadline is known to be late.
        run.expire(millis(ctx.workflow_time()));
        run.signal(&signal, millis(ctx.workflow_time()))?;
        Ok(payload::write(&run.run_report())?)
    }

    #[update(name = "answer")]
    pub fn answer(
        &mut self,
        ctx: &mut SyncWorkflowContext<Self>,
        reply: RawValue,
    ) -> Result<RawValue, Refused> {
        self.begin_once(ctx.patched(RULES_V2_PATCH));
        let run = self.run.as_mut().map_err(|why| why.clone())?;
        run.answer(&reply, millis(ctx.workflow_time()))?;
        Ok(payload::write(&run.run_report())?)
    }

    #[query(name = "status")]
    pub fn status(&self, _: &WorkflowContextView, _none: RawValue) -> Result<RawValue, Refused> {
        let run = self.run.as_ref().map_err(String::clone)?;
        Ok(payload::write(&Overview::of(run.run_report(), run.machine()))?)
    }

    #[query(name = "retry")]
    pub fn retry(&self, ctx: &WorkflowContextView, _none: RawValue) -> Result<RawValue, Refused> {
        let offer = match &self.run {
            Ok(run) => run.retry_offer(ctx.run_id()),
            Err(why) => RetryOffer::Refused(format!("it never began: {why}")),
        };
        let too_large = |error| RetryOffer::Refused(format!("its state cannot be sent: {error}"));
        Ok(payload::write(&offer).or_else(|error| payload::write(&too_large(error)))?)
    }

    /// Its argument, if it has one, is the number of the last item that the caller has.
    #[query(name = "news")]
    pub fn news(&self, _: &WorkflowContextView, after: RawValue) -> Result<RawValue, Refused> {
        let run = self.run.as_ref().map_err(String::clone)?;
        Ok(payload::write(&run.news.after(payload::read(&after.payloads).unwrap_or(0)))?)
    }
}

/// A time as the machine counts it.
fn millis(time: Option<SystemTime>) -> i64 {
    let since = time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    since.and_then(|since| since.as_millis().try_into().ok()).unwrap_or_default()
}
