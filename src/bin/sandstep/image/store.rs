//! Which image store a command uses, and as which user.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Gid, Uid, User, geteuid, setgroups, setresgid, setresuid};
use sandstep_images::StoreManager;

use crate::failure::Failure;
use crate::patch::state_home;

/// The variable that names a store, for this program and for the runner.
pub const VARIABLE: &str = "SANDSTEP_IMAGE_DIR";
/// The store's name within a state directory, and within a user's own.
const DIRECTORY_NAME: &str = "images";

/// The flags that choose a store.
#[derive(clap::Args)]
#[group(multiple = false)]
#[command(next_help_heading = "Store")]
pub struct StoreTarget {
    /// The store [default: $SANDSTEP_IMAGE_DIR, or ~/.local/state/sandstep/images]
    #[arg(long, value_name = "DIR")]
    image_dir: Option<PathBuf>,
    /// A runner's state directory, whose store is meant. The runner may be running
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl StoreTarget {
    /// If root names another user's store, this process becomes that user. So open files first.
    pub fn open(&self) -> Result<StoreManager, Failure> {
        let directory = self.directory()?;
        become_owner_of(&directory).map_err(Failure::system("become the store's owner"))?;
        if geteuid().is_root() {
            check_only_root_can_redirect(&directory)?;
        }
        Ok(StoreManager::open(&directory)?)
    }

    fn directory(&self) -> Result<PathBuf, Failure> {
        if let Some(state_dir) = &self.state_dir {
            // A misspelt path must not become a new store that no runner reads.
            return match state_dir.metadata().and_then(|_| std::path::absolute(state_dir)) {
                Ok(state_dir) => Ok(state_dir.join(DIRECTORY_NAME)),
                Err(cause) => {
                    Err(Failure::BadPath { flag: "--state-dir", path: state_dir.clone(), cause })
                }
            };
        }
        let directory = self.image_dir.clone().or_else(named_by_variable).or_else(users_store);
        let directory =
            directory.ok_or(Failure::Usage("this user has no home directory; give --image-dir"))?;
        std::path::absolute(directory).map_err(Failure::system("resolve a path"))
    }
}

/// The store that a private runner shares with `sandstep image`, so that it outlasts the command.
/// With `None`, the runner keeps its images in its own state directory.
pub fn store_for_private_runner(state_dir: Option<&Path>) -> Option<PathBuf> {
    let in_state_dir = state_dir.map(|path| path.join(DIRECTORY_NAME)).filter(|path| path.is_dir());
    named_by_variable().or(in_state_dir).or_else(users_store)
}

fn named_by_variable() -> Option<PathBuf> {
    std::env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Under `sudo`, `HOME` may still be another user's. Then the account's own home is taken.
fn users_store() -> Option<PathBuf> {
    let own_or_none = |home: PathBuf| {
        let store = home.join(DIRECTORY_NAME);
        (nearest_existing(&store)?.uid() == geteuid().as_raw()).then_some(store)
    };
    state_home().and_then(own_or_none).or_else(|| {
        let account = User::from_uid(geteuid()).ok()??;
        own_or_none(account.dir.join(".local/state/sandstep"))
    })
}

/// What root unpacked would belong to other users, so the store's owner could not use or remove it.
/// And that owner could swap the store's directories for links while root writes to them.
fn become_owner_of(store: &Path) -> std::io::Result<()> {
    let Some(directory) = nearest_existing(store) else { return Ok(()) };
    if !geteuid().is_root() || directory.uid() == 0 {
        return Ok(());
    }
    let uid = Uid::from_raw(directory.uid());
    let gid = User::from_uid(uid)?.map_or(Gid::from_raw(directory.gid()), |account| account.gid);
    setgroups(&[])?;
    setresgid(gid, gid, gid)?;
    Ok(setresuid(uid, uid, uid)?)
}

/// Another user who can change a directory above the store could lead root to any other place.
fn check_only_root_can_redirect(store: &Path) -> Result<(), Failure> {
    const WRITABLE_BY_OTHERS: u32 = 0o022;
    const STICKY: u32 = 0o1000;
    let resolved = store.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
    for path in store.ancestors().chain(resolved.ancestors()) {
        let Ok(status) = path.symlink_metadata() else { continue };
        let is_open = status.mode() & WRITABLE_BY_OTHERS != 0 && status.mode() & STICKY == 0;
        if status.uid() != 0 || (status.is_dir() && is_open) {
            return Err(Failure::StoreOpenToOthers(path.to_owned()));
        }
    }
    Ok(())
}

/// The status of `path`, or of the directory in which it would be made. A link counts as itself, so
/// that a user cannot have root write elsewhere as root.
fn nearest_existing(path: &Path) -> Option<Metadata> {
    path.ancestors().find_map(|path| path.symlink_metadata().ok())
}
