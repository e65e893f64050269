//! Where runs are kept.

use std::path::PathBuf;

use sandstep_interpreter::{Run, RunId, Store, StoreError};
use sandstep_workflow_cli::Hint;

use crate::failure::Failure;
use crate::{patch, terminal};

#[derive(clap::Args)]
pub struct RunDir {
    /// Where runs are kept [default: ~/.local/state/sandstep/runs]
    #[arg(long, value_name = "DIR", env = "SANDSTEP_RUN_DIR")]
    run_dir: Option<PathBuf>,
}

impl RunDir {
    pub fn path(&self) -> Result<PathBuf, Failure> {
        let path = self.run_dir.clone().or_else(|| Some(patch::state_home()?.join("runs")));
        path.ok_or(Failure::Usage("there is no home directory to keep runs in; give --run-dir"))
    }

    pub fn create(&self) -> Result<Store, Failure> {
        Ok(Store::open(&self.path()?)?)
    }

    /// `None` before the first run. A misspelt directory must not pass for an empty one.
    pub fn existing(&self) -> Result<Option<Store>, Failure> {
        if let Some(path) = &self.run_dir {
            path.read_dir().map_err(|cause| Failure::BadPath {
                flag: "--run-dir",
                path: path.clone(),
                cause,
            })?;
        }
        Ok(Store::existing(&self.path()?)?)
    }

    /// Names the damaged runs, which lists leave out.
    pub fn expire(&self) -> Result<(), Failure> {
        if let Some(store) = self.existing()? {
            store.expire()?.into_iter().for_each(terminal::note);
        }
        Ok(())
    }

    pub fn find(&self, id: &str) -> Result<(Store, RunId), Failure> {
        let store = self.existing()?.ok_or(StoreError::NoSuchRun(id.to_owned(), self.path()?))?;
        let id = store.find(id)?;
        Ok((store, id))
    }

    pub fn load(&self, id: &str) -> Result<Run, Failure> {
        let (store, id) = self.find(id)?;
        Ok(Run::load(store, id)?)
    }

    /// A command line that works on this run, from any directory.
    pub fn command(&self, verb: &'static str, id: &RunId) -> Hint {
        let command = Hint::new("sandstep", verb).argument(id);
        // A variable that chose the directory may not be set where the command is pasted.
        let usual = std::env::home_dir().map(|home| home.join(".local/state/sandstep/runs"));
        let absolute = self.path().ok().map(|path| std::path::absolute(&path).unwrap_or(path));
        match absolute {
            Some(path) if self.run_dir.is_some() || Some(&path) != usual.as_ref() => {
                command.option("--run-dir", path)
            }
            _ => command,
        }
    }
}
