//! What `shell` and `container` share: the flags of every step, and following one to its end.

use std::path::PathBuf;

use sandstep_policy::shell_word;
use sandstep_protocol::{Call, Client, ClientError, CommonFields, Event, KeptFile};
use tokio::sync::oneshot;

use crate::failure::Failure;
use crate::interrupt::Interrupts;
use crate::records::Records;
use crate::target::{Runner, StepTarget};
use crate::{artifacts, sandbox_flags, terminal};

#[derive(clap::Args)]
#[group(id = "step")]
#[command(next_help_heading = "Step")]
pub struct Args {
    /// The image to run
    #[arg(long)]
    pub image: String,
    #[command(flatten)]
    pub sandbox: sandbox_flags::Args,
    /// Keep the files that match, from the working directory, also after a failure [repeatable]
    #[arg(long, value_name = "GLOB")]
    artifact: Vec<String>,
    /// Download those files into this directory
    #[arg(long, value_name = "DIR", requires = "artifact")]
    artifacts_dir: Option<PathBuf>,
    /// Join the job that has this key, or get its outcome, if there is one
    #[arg(long, value_name = "KEY")]
    pub idempotency_key: Option<String>,
    /// Do not show the step's output as it runs
    #[arg(long, short)]
    quiet: bool,
}

impl Args {
    /// The part of a request that these flags decide.
    pub fn common_fields(&self, connection: String) -> CommonFields {
        CommonFields {
            connection,
            image: self.image.clone(),
            artifacts: self.artifact.clone(),
            ..self.sandbox.common_fields()
        }
    }

    /// Refuses to keep files that a private runner would delete at once.
    pub fn check_artifacts(&self, target: &StepTarget) -> Result<(), Failure> {
        if self.artifact.is_empty() || self.artifacts_dir.is_some() || target.keeps_state() {
            return Ok(());
        }
        Err(Failure::Usage(
            "--artifact needs --artifacts-dir, --state-dir or --socket, or nothing is kept",
        ))
    }

    /// Shows the notes about the step's files, and downloads the files if that was asked for.
    /// Returns whether all went well.
    pub async fn take_artifacts(
        &self,
        runner: &mut Runner,
        files: &[KeptFile],
        notes: &[String],
    ) -> bool {
        notes.iter().for_each(terminal::note);
        let Some(dir) = &self.artifacts_dir else { return true };
        let records = Records::Runner(runner.client.clone());
        let Err(failure) = artifacts::download(&records, files, dir).await else { return true };
        terminal::note(failure);
        if let Some(private) =
            runner.private.as_mut().filter(|private| private.has_temporary_state())
        {
            let state = private.keep_state();
            terminal::note(format_args!(
                "the files remain in the state directory {}",
                state.display()
            ));
        }
        false
    }

    /// Makes the call and shows its output. The first interrupt cancels the job but still waits
    /// for the answer, which may be that the push had already landed. The second hangs up.
    pub async fn follow<T>(
        &self,
        runner: &Runner,
        call: impl AsyncFnOnce(Call<'_>) -> Result<T, ClientError>,
    ) -> Result<T, Failure> {
        let (announce, job) = oneshot::channel();
        let mut announce = Some(announce);
        let mut on_event = |event| match event {
            Event::Job { job_id } => {
                announce.take().map(|announce| announce.send(job_id));
            }
            _ if self.quiet => {}
            Event::Stdout { data } | Event::Stderr { data } => terminal::echo(&data),
            Event::Progress { message } => terminal::note(message),
            Event::Dropped { bytes } => {
                terminal::note(format_args!("{bytes} bytes of output came too fast to show"));
            }
            _ => {}
        };
        let canceller = tokio::spawn(cancel_on_interrupt(
            runner.client.clone(),
            runner.interrupts.clone(),
            job,
        ));
        let options = Call {
            idempotency_key: self.idempotency_key.as_deref(),
            on_event: Some(&mut on_event),
        };
        let outcome = runner.interrupts.until(2, async { Ok(call(options).await?) }).await;
        canceller.abort();
        terminal::end_line();
        outcome
    }

    /// A refusal speaks of teams, which a user with no policy file has never heard of.
    pub fn suggest_allowing_image(&self, refusal: &str) {
        let services = self.sandbox.services.services();
        let mut of_services = services.iter().map(|service| &service.image);
        let is_named = |image: &&String| refusal.contains(&format!("{image:?}"));
        let image = shell_word(of_services.find(is_named).unwrap_or(&self.image));
        terminal::note(format_args!("to allow this image, add --allow-image {image}"));
    }
}

async fn cancel_on_interrupt(
    client: Client,
    interrupts: Interrupts,
    job: oneshot::Receiver<String>,
) {
    interrupts.reached(1).await;
    if let Ok(id) = job.await {
        // On its own thread, because it blocks while stderr is a full pipe.
        tokio::task::spawn_blocking(|| terminal::note("cancelling; interrupt again to hang up"));
        // Whether this worked shows in the step's own answer.
        let _ = client.cancel(&id).await;
    }
}

/// The script for `sh -c`. One word is a script already; several are a program and its arguments.
pub fn script(words: &[String]) -> Result<Option<String>, Failure> {
    match words {
        [] => Ok(None),
        [script] => Ok(Some(script.clone())),
        words => shlex::try_join(words.iter().map(String::as_str))
            .map(Some)
            .map_err(|_| Failure::Usage("the command contains a NUL")),
    }
}
