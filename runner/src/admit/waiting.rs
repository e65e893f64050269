//! An admitted step while its job waits for a slot.
//!
//! A thousand jobs may wait, so `lifecycle` has each give up its bulky parts meanwhile. A
//! [`WaitingStep`] cannot be run, and takes no values from outside: [`WaitingStep::resume`] puts
//! back exactly what was set aside, and only then is it an [`Admitted`] again.

use std::io;
use std::sync::Arc;

use sandstep_policy::Grant;
use sandstep_protocol::Json;
use sandstep_state::blocking::run_blocking_io;

use super::admitted::Admitted;
use super::work::Work;
use crate::secrets::{Secrets, SecretsError};
use crate::store::{Payload, Spool, StoreError};

/// An admitted step that may lack its `env`, its `inputs` and its secrets for now.
pub struct WaitingStep {
    incomplete: Admitted,
    spooled: Option<SpooledFields>,
    secrets_dropped: bool,
}

/// A step's `env` and `inputs` as JSON, held by the spool.
struct SpooledFields {
    env: Payload,
    inputs: Option<Payload>,
}

/// Why a step that has waited cannot run after all.
#[derive(Debug, thiserror::Error)]
pub enum ResumeError {
    #[error(transparent)]
    Secrets(#[from] SecretsError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl WaitingStep {
    /// Keeps the whole step in memory.
    pub fn in_memory(step: Admitted) -> Self {
        Self { incomplete: step, spooled: None, secrets_dropped: false }
    }

    /// Moves the step's `env` and `inputs` to the spool.
    pub async fn spooled(mut step: Admitted, spool: &Spool) -> Result<Self, StoreError> {
        let spool = spool.clone();
        run_blocking_io(move || {
            let spooled = SpooledFields::move_out_of(&mut step, &spool)?;
            Ok(Self { incomplete: step, spooled: Some(spooled), secrets_dropped: false })
        })
        .await
    }

    /// Frees the secrets and their mask, which takes about half a megabyte for a long secret.
    pub fn drop_secrets(&mut self) {
        self.incomplete.secrets = Secrets::default();
        self.secrets_dropped = true;
    }

    /// See [`Admitted::total_memory_bytes`].
    pub fn memory_bytes(&self) -> u64 {
        self.incomplete.total_memory_bytes()
    }

    /// See [`Admitted::grant`].
    pub fn grant(&self) -> &Arc<Grant> {
        self.incomplete.grant()
    }

    pub fn has_checkout(&self) -> bool {
        self.incomplete.work.branch().is_some()
    }

    /// The size of the bulky fields that stay in memory even when the step is spooled.
    pub fn text_bytes(&self) -> usize {
        let labels = &self.incomplete.fields.labels;
        let label_bytes: usize = labels.iter().map(|(name, value)| name.len() + value.len()).sum();
        let command_bytes = self.incomplete.work.command().map_or(0, str::len);
        let (message, pull_request) = self.incomplete.work.commit_fields();
        let body = pull_request.and_then(|fields| fields.body.as_ref());
        label_bytes
            + command_bytes
            + self
                .incomplete
                .services
                .iter()
                .map(|service| service.fields.text_bytes())
                .sum::<usize>()
            + message.into_iter().chain(body).map(String::len).sum::<usize>()
    }

    /// How much [`Self::resume`] will load from the spool.
    pub fn spooled_bytes(&self) -> u64 {
        self.spooled.as_ref().map_or(0, SpooledFields::bytes)
    }

    /// Makes the step whole again. Dropped secrets are read anew, under the names and the policy
    /// that were admitted, so a secret that was rotated meanwhile has its new value.
    pub async fn resume(self, spool: &Spool) -> Result<Admitted, ResumeError> {
        let mut step = self.incomplete;
        if self.secrets_dropped {
            step.secrets = Secrets::read(&step.team, step.fields.secret_names.clone()).await?;
        }
        let Some(spooled) = self.spooled else { return Ok(step) };
        let _load_permit = spool.permit_to_load(spooled.bytes()).await;
        let restore = move || spooled.move_back_into(&mut step).map(|()| step);
        Ok(run_blocking_io(restore).await.map_err(StoreError::Io)?)
    }
}

impl SpooledFields {
    fn move_out_of(step: &mut Admitted, spool: &Spool) -> io::Result<Self> {
        let env = std::mem::take(&mut step.fields.env);
        let env = spool.try_hold_blocking(&serde_json::to_vec(&env)?)?;
        let inputs = match &mut step.work {
            Work::Shell(_) | Work::Session(_) => None,
            Work::Container(work) => {
                let inputs = std::mem::replace(&mut work.inputs, Json::null());
                Some(spool.try_hold_blocking(inputs.as_str().as_bytes())?)
            }
        };
        Ok(Self { env, inputs })
    }

    fn move_back_into(self, step: &mut Admitted) -> io::Result<()> {
        step.fields.env = serde_json::from_slice(&self.env.load_blocking()?)?;
        if let Work::Container(work) = &mut step.work
            && let Some(inputs) = self.inputs
        {
            work.inputs = Json::parse(&inputs.load_blocking()?).map_err(io::Error::other)?;
        }
        Ok(())
    }

    fn bytes(&self) -> u64 {
        self.env.length() + self.inputs.as_ref().map_or(0, Payload::length)
    }
}
