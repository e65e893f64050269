//! Saves the patch of changes that were not pushed. A private runner deletes its own copy when it stops.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sandstep_protocol::{Client, ClientError};
use sandstep_workflow_cli::Hint;

use crate::failure::Failure;
use crate::target::Runner;
use crate::terminal::note;

pub struct KeptPatch {
    /// The file that holds the patch, if one does.
    pub file: Option<PathBuf>,
    /// It went to the first place that was tried.
    pub as_asked: bool,
}

impl KeptPatch {
    pub const NOTHING_ASKED: Self = Self { file: None, as_asked: true };
}

/// Catches a mistyped file name after `flag` before the step runs.
pub fn check_destination(flag: &'static str, file: &Path) -> Result<(), Failure> {
    let usable = std::path::absolute(file).and_then(|file| match file.parent() {
        Some(parent) if !file.is_dir() => parent.join(".").metadata().map(drop),
        _ => Err(io::ErrorKind::IsADirectory.into()),
    });
    usable.map_err(|cause| Failure::BadPath { flag, path: file.to_owned(), cause })
}

/// Keeps a patch, and tells the user where: in `asked`, else in the runner's state if that outlives
/// this command, else in the user's state directory. If all of that fails,
/// the runner's state is left in place.
pub async fn keep(
    runner: &mut Runner,
    job: &str,
    artifact: &str,
    asked: Option<&Path>,
) -> KeptPatch {
    if let Some(file) = asked
        && save(&runner.client, artifact, file).await
    {
        return KeptPatch { file: Some(file.to_owned()), as_asked: true };
    }
    let as_asked = asked.is_none();
    let Some(private) = runner.private.as_mut().filter(|private| private.has_temporary_state())
    else {
        match &runner.records {
            Some((flag, path)) => note_how_to_print(flag, path, job),
            None => note(format_args!("the runner has the changes, as the artifact {artifact}")),
        }
        return KeptPatch { file: None, as_asked };
    };
    match user_directory("patches").map(|dir| dir.join(format!("{job}.patch"))) {
        Ok(file) if save(&runner.client, artifact, &file).await => {
            return KeptPatch { file: Some(file), as_asked };
        }
        Ok(_) => {}
        Err(error) => note(format_args!("cannot make a directory for patches: {error}")),
    }
    note_how_to_print("--state-dir", &private.keep_state(), job);
    KeptPatch { file: None, as_asked: false }
}

fn note_how_to_print(flag: &str, path: &Path, job: &str) {
    let command = Hint::new("sandstep", "logs").argument(job).option(flag, path).flag("--patch");
    note(format_args!("the runner has the changes; `{command}` prints them"));
}

/// A job that ended in an error, as when it was cancelled in mid-push, may have stored a patch.
pub async fn rescue(runner: &mut Runner, job: &str, asked: Option<&Path>) {
    if let Some(artifact) = runner.client.job(job).await.ok().and_then(|job| job.patch_artifact_id)
    {
        keep(runner, job, &artifact, asked).await;
    }
}

pub async fn download(client: &Client, artifact: &str, path: &Path) -> Result<(), ClientError> {
    let file = File::create(path).map_err(ClientError::Write)?;
    client.artifact(artifact, None, &mut tokio::fs::File::from_std(file)).await
}

async fn save(client: &Client, artifact: &str, path: &Path) -> bool {
    let outcome = download(client, artifact, path).await;
    match &outcome {
        Ok(()) => note(format_args!("saved the changes for `git apply` in {}", path.display())),
        Err(error) => note(format_args!("cannot save the changes in {}: {error}", path.display())),
    }
    outcome.is_ok()
}

/// Where this user's patches and runs are kept.
pub fn state_home() -> Option<PathBuf> {
    let base = match std::env::var_os("XDG_STATE_HOME").map(PathBuf::from) {
        Some(dir) if dir.is_absolute() => dir,
        _ => std::env::home_dir()?.join(".local/state"),
    };
    Some(base.join("sandstep"))
}

/// Saved files do not go into the current directory, which is often the repository itself.
pub fn user_directory(name: &str) -> io::Result<PathBuf> {
    let home =
        state_home().ok_or_else(|| io::Error::other("neither XDG_STATE_HOME nor HOME is set"));
    let dir = home?.join(name);
    DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
    Ok(dir)
}
