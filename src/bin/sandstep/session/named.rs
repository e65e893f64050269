//! The arguments that name an open session.

use std::path::PathBuf;

use sandstep_protocol::SessionClient;

use crate::failure::Failure;
use crate::records::Records;
use crate::target::Runner;

#[derive(clap::Args)]
pub struct SessionArgs {
    /// The session; the first digits of its id are enough
    session: String,
    /// The runner's socket
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
}

impl SessionArgs {
    /// Does `work` in the session, until it is done or interrupted. An interrupt hangs up.
    pub async fn with<T>(
        &self,
        work: impl AsyncFnOnce(&mut Runner, SessionClient) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut runner = Runner::standing(&self.socket)?;
        let interrupts = runner.interrupts.clone();
        let find_and_work = async {
            let id = Records::Runner(runner.client.clone()).whole_id(&self.session).await?;
            let session = runner.client.session(&id);
            work(&mut runner, session).await
        };
        interrupts.until(1, find_and_work).await
    }
}
