//! `sandstep artifacts`, and the download of a step's kept files.
//!
//! The step chose the files' paths. So a download stays inside its directory, follows no link there,
//! and replaces no file.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;

use sandstep_protocol::KeptFile;
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::records::{Records, RecordsTarget, has_ended};
use crate::table::table;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The job's id
    job: String,
    /// Download the files into this directory, under their own paths
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Print JSON, in place of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: RecordsTarget,
}

/// The part of an answer or an error that is about kept files.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Kept {
    artifacts: Vec<KeptFile>,
    artifact_notes: Vec<String>,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    args.target.with(async |records| args.list_and_download(records).await).await
}

impl Args {
    async fn list_and_download(&self, records: &Records) -> Result<(), Failure> {
        let job = records.job(&records.whole_id(&self.job).await?).await?;
        if !has_ended(&job) {
            return Err(Failure::NoFilesYet(job.id));
        }
        let kept = match (job.result, job.error) {
            (Some(result), _) => result.read().unwrap_or_default(),
            (None, Some(error)) => {
                Kept { artifacts: error.artifacts, artifact_notes: error.artifact_notes }
            }
            (None, None) => Kept::default(),
        };
        kept.artifact_notes.iter().for_each(terminal::note);
        if let Some(dir) = &self.to {
            download(records, &kept.artifacts, dir).await?;
        }
        if self.json {
            return Ok(terminal::print_json(&kept)?);
        }
        let head = ["ID", "BYTES", "PATH"].map(String::from);
        let row = |file: KeptFile| [file.artifact_id, file.bytes.to_string(), file.path];
        let rows = std::iter::once(head).chain(kept.artifacts.into_iter().map(row));
        Ok(terminal::print(&table(rows))?)
    }
}

/// Saves all of `files` that it can, and fails if there is one that it cannot.
pub async fn download(records: &Records, files: &[KeptFile], dir: &Path) -> Result<(), Failure> {
    let mut last_failure = None;
    for file in files {
        if let Err(failure) = download_one(records, file, dir).await
            && let Some(earlier) = last_failure.replace(failure)
        {
            terminal::note(earlier);
        }
    }
    if let Some(failure) = last_failure {
        return Err(failure);
    }
    terminal::note(format_args!("saved {} files in {}", files.len(), dir.display()));
    Ok(())
}

async fn download_one(records: &Records, file: &KeptFile, dir: &Path) -> Result<(), Failure> {
    let path = dir.join(&file.path);
    let created = create_below(dir, Path::new(&file.path));
    let created = created.map_err(|cause| Failure::NotSaved { path: path.clone(), cause })?;
    let copied =
        records.artifact(&file.artifact_id, None, &mut tokio::fs::File::from_std(created)).await;
    if copied.is_err() {
        // A part of a file would pass for the whole, and would stand in the way of the next try.
        let _ = fs::remove_file(path);
    }
    Ok(copied?)
}

fn create_below(dir: &Path, relative: &Path) -> io::Result<File> {
    if !relative.components().all(|part| matches!(part, Component::Normal(_))) {
        return Err(io::Error::other("its path leads out of the directory"));
    }
    fs::create_dir_all(dir)?;
    let mut parent = dir.to_owned();
    for name in relative.parent().into_iter().flatten() {
        parent.push(name);
        if !parent.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            // This fails if a link or a file has the name.
            fs::create_dir(&parent)?;
        }
    }
    File::create_new(dir.join(relative))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_download_neither_leaves_its_directory_nor_replaces_a_file() {
        let outer = tempfile::tempdir().unwrap();
        let dir = outer.path().join("out");
        assert!(create_below(&dir, Path::new("a/b")).is_ok());
        std::os::unix::fs::symlink(outer.path(), dir.join("link")).unwrap();
        let absolute = outer.path().join("c");
        for refused in ["a/b", "../c", "a/../../c", "link/c", "link", absolute.to_str().unwrap()] {
            assert!(create_below(&dir, Path::new(refused)).is_err(), "{refused}");
        }
        assert!(!absolute.exists());
    }
}
