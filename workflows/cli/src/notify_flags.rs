//! The flags of `sandstep serve` and `sandstep-temporal worker` that say where notices go.

use std::time::Duration;

use sandstep_interpreter::Notifier;

use crate::{CliError, values};

/// Unlike a flag's value, a variable is hidden from the machine's other users.
pub const URL_VARIABLE: &str = "SANDSTEP_NOTIFY_URL";
const MIN_TIMEOUT: Duration = Duration::from_secs(1);

// A doc comment here would become the command's description.
#[expect(missing_docs)]
#[derive(clap::Args)]
#[command(next_help_heading = "When a question opens")]
pub struct NotifyArgs {
    /// Run this with sh -c. It gets the question as JSON on stdin
    #[arg(long, value_name = "COMMAND", conflicts_with = "notify_url")]
    notify_command: Option<String>,
    /// POST the question here, as JSON. Give a secret URL in the variable
    // This is text, since clap would print a value that its parser refuses.
    #[arg(long, value_name = "URL", env = URL_VARIABLE, hide_env_values = true)]
    notify_url: Option<String>,
    /// How long one try may take, from 1s to 60s
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::millis)]
    notify_timeout: u64,
}

impl NotifyArgs {
    /// The notifier, if the flags name one.
    pub fn read(&self) -> Result<Option<Notifier>, CliError> {
        let timeout = Duration::from_millis(self.notify_timeout);
        if !(MIN_TIMEOUT..=Notifier::MAX_TIMEOUT).contains(&timeout) {
            return Err(CliError::Usage("--notify-timeout must be from 1s to 60s"));
        }
        match (&self.notify_command, &self.notify_url) {
            // It would succeed, and every notice would count as delivered.
            (Some(line), _) if line.trim().is_empty() => {
                Err(CliError::Usage("--notify-command is empty"))
            }
            (Some(line), _) => Ok(Some(Notifier::command(line.clone(), timeout))),
            (None, Some(url)) => Ok(Some(Notifier::url(url, timeout)?)),
            (None, None) => Ok(None),
        }
    }
}
