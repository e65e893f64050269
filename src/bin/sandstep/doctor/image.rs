//! A throwaway image of this host's `sh` and this program, so that the doctor needs no registry.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sandstep_images::{Prune, StoreManager};
use sandstep_policy::ImageRef;
use tar::{Builder, EntryType, Header};

use super::{DoctorError, docker};
use crate::failure::Failure;

/// Where the image has this program.
pub const PROBE: &str = "/bin/sandstep";
const SHELL: &str = "/bin/sh";
/// Open to every user, so that only a read-only mount keeps a step from writing there.
const OPEN_DIRECTORY: &str = "open";

/// A runner never pulls an image that is named `sandstep/…`.
pub fn fresh_name() -> String {
    format!("sandstep/doctor:{}", uuid::Uuid::new_v4().simple())
}

/// Where a private runner finds the image.
pub enum Place {
    Engine,
    Store(PathBuf),
}

impl Place {
    pub async fn import(&self, name: &str) -> Result<(), DoctorError> {
        let (archive, directories) = pack().map_err(DoctorError::Image)?;
        // The image has no cache to tell the loader where the libraries are.
        let variable = format!("LD_LIBRARY_PATH={}", directories.join(":"));
        match self {
            Self::Engine => {
                let change = format!("ENV {variable}");
                docker::run(&["import", "--change", &change, "-", name], archive.into()).await?;
            }
            Self::Store(directory) => {
                let store = StoreManager::open(directory).map_err(Failure::from)?;
                store.import(parse(name)?, archive, vec![variable]).await?;
            }
        }
        Ok(())
    }

    pub async fn remove(&self, name: &str) -> Result<(), DoctorError> {
        match self {
            Self::Engine => drop(docker::run(&["rmi", name], Stdio::null()).await?),
            // A store in the runner's temporary state has gone with it.
            Self::Store(directory) if !directory.exists() => {}
            Self::Store(directory) => {
                let store = StoreManager::open(directory).map_err(Failure::from)?;
                store.prune(Prune::Named(vec![parse(name)?])).await?;
            }
        }
        Ok(())
    }
}

fn parse(name: &str) -> Result<ImageRef, DoctorError> {
    ImageRef::parse(name).map_err(|error| DoctorError::Image(io::Error::other(error.to_string())))
}

/// The archive, and the directories of its libraries.
fn pack() -> io::Result<(File, Vec<String>)> {
    let programs = [(SHELL.into(), SHELL.into()), (PROBE.into(), std::env::current_exe()?)];
    let mut files: BTreeMap<PathBuf, PathBuf> = programs.clone().into();
    let mut directories = BTreeSet::new();
    for (_, program) in programs {
        for library in libraries(&program)? {
            directories.extend(library.parent().map(|parent| parent.display().to_string()));
            files.insert(library.clone(), library);
        }
    }
    let mut archive = Builder::new(tempfile::tempfile()?);
    let mut directory = header(EntryType::Directory, 0o1777, 0);
    archive.append_data(&mut directory, OPEN_DIRECTORY, io::empty())?;
    for (inside, source) in files {
        let file = File::open(source)?;
        let mut header = header(EntryType::Regular, 0o755, file.metadata()?.len());
        archive.append_data(&mut header, inside.strip_prefix("/").unwrap_or(&inside), file)?;
    }
    let mut file = archive.into_inner()?;
    file.rewind()?;
    Ok((file, directories.into_iter().collect()))
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// Its libraries and its loader, under the names that it asks for. A static program has none.
fn libraries(program: &Path) -> io::Result<Vec<PathBuf>> {
    let mut ldd = Command::new("ldd");
    let listed = ldd.arg(program).env_remove("LD_PRELOAD").output();
    let listed = listed.map_err(|cause| io::Error::other(format!("cannot run ldd: {cause}")))?;
    let words = String::from_utf8_lossy(&listed.stdout);
    let paths = words.split_whitespace().filter(|word| word.starts_with('/'));
    Ok(paths.map(PathBuf::from).collect())
}
