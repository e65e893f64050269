//! Tells the health route whether the state directory would still let a step run.
//!
//! It looks for accidents, such as a full disk or a directory that an operator has removed, and
//! not for attacks. It writes nothing.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};
use sandstep_policy::format_size;
use sandstep_sandbox::RESERVE;
use sandstep_state::blocking::run_blocking_io;
use sandstep_state::{Layout, StoreError, with_path};

use super::disk_space::free_bytes_blocking;

/// Compares the state directory with how it was when the runner started.
#[derive(Clone)]
pub struct StateCheck {
    layout: Layout,
    /// The paths that steps need, and that only a restart would create again.
    needed_paths: Vec<PathBuf>,
    /// If another file takes the records' name, the runner goes on writing to the old inode, and
    /// all that it writes is lost.
    records_inode: u64,
}

impl StateCheck {
    /// Notes what the directory holds once the runner has started. It blocks.
    pub fn new(layout: Layout) -> io::Result<Self> {
        let records_inode = inode(&layout.records())?;
        let mut needed_paths = vec![
            layout.root().to_owned(),
            layout.artifacts(),
            layout.artifacts().join("drafts"),
            layout.git(),
            layout.root().join("init"),
        ];
        needed_paths.retain(|path| path.exists());
        Ok(Self { layout, needed_paths, records_inode })
    }

    /// Fails, naming the path, if something that steps need is missing or the disk is full.
    pub async fn run(&self) -> Result<(), StoreError> {
        let check = self.clone();
        run_blocking_io(move || {
            check.check_needed_paths()?;
            check.check_records_file()?;
            Ok(check_disk(check.layout.root())?)
        })
        .await
    }

    fn check_needed_paths(&self) -> io::Result<()> {
        for path in &self.needed_paths {
            let permission = if path.is_dir() { AccessFlags::W_OK } else { AccessFlags::R_OK };
            access(path, permission).map_err(io::Error::from).map_err(with_path(path))?;
        }
        Ok(())
    }

    fn check_records_file(&self) -> io::Result<()> {
        let file = self.layout.records();
        if inode(&file)? != self.records_inode {
            let replaced = io::Error::new(ErrorKind::InvalidData, "it was replaced");
            return Err(with_path(&file)(replaced));
        }
        Ok(())
    }
}

fn check_disk(directory: &Path) -> io::Result<()> {
    let full =
        |problem: &str| with_path(directory)(io::Error::new(ErrorKind::StorageFull, problem));
    if free_bytes_blocking(directory)? < RESERVE {
        return Err(full(&format!("its disk has under {} left", format_size(RESERVE))));
    }
    // A file system that does not count its inodes reports a total of 0.
    if statvfs(directory).is_ok_and(|disk| disk.files() > 0 && disk.files_available() == 0) {
        return Err(full("its disk has no inode left"));
    }
    Ok(())
}

fn inode(file: &Path) -> io::Result<u64> {
    Ok(fs::metadata(file).map_err(with_path(file))?.ino())
}
