//! `sandstep session read` and `write`.

use std::process::ExitCode;

use super::named::SessionArgs;
use crate::download;
use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionArgs,
    /// A path in the sandbox. A relative one starts from the session's working directory
    path: String,
}

pub async fn read(Args { session, path }: Args) -> Result<ExitCode, Failure> {
    let print = session.with(async |_runner, session| {
        download::to_stdout(async |mut to| session.read_file(&path, &mut to).await).await
    });
    print.await.map(|()| ExitCode::SUCCESS)
}

pub async fn write(Args { session, path }: Args) -> Result<ExitCode, Failure> {
    let upload = session
        .with(async |_runner, session| Ok(session.write_file(&path, tokio::io::stdin()).await?));
    upload.await.map(|_written| ExitCode::SUCCESS)
}
