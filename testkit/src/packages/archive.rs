//! The files of one package, on their way into its archive.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::process::{find_program, stdout_of};

const ZIP: &str = "import pathlib, sys, zipfile
with zipfile.ZipFile(sys.argv[1], 'w', zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
    for path in filter(pathlib.Path.is_file, sorted(pathlib.Path().rglob('*'))):
        archive.write(path)";

pub(super) struct Archive {
    directory: TempDir,
    /// Where its files go.
    top: PathBuf,
}

impl Archive {
    /// An archive whose files are all below `top`, which may be empty.
    pub(super) fn new(top: &str, files: &[(&str, &str)]) -> Self {
        let directory = TempDir::new().expect("make a directory");
        let archive = Self { top: directory.path().join("files").join(top), directory };
        for (path, content) in files {
            fs::write(archive.prepare_path(path), content).expect("write a file");
        }
        archive
    }

    /// Adds a directory or a file of the host at `path`, following its links.
    pub(super) fn copy(&self, source: &Path, path: &str) {
        let found = walkdir::WalkDir::new(source).follow_links(true).into_iter();
        let found = found.filter_entry(|found| found.file_name() != "__pycache__").flatten();
        for file in found.filter(|found| found.file_type().is_file()) {
            let inside = file.path().components().skip(source.components().count());
            let path: PathBuf = Path::new(path).components().chain(inside).collect();
            fs::copy(file.path(), self.prepare_path(path)).expect("copy a file");
        }
    }

    /// Where on disk a file of the archive goes. Its directories are made.
    pub(super) fn prepare_path(&self, path: impl AsRef<Path>) -> PathBuf {
        let destination = self.top.join(path);
        fs::create_dir_all(destination.parent().expect("a parent")).expect("make the directories");
        destination
    }

    pub(super) fn tar_gz(self) -> Vec<u8> {
        let top = self.top.file_name().expect("a top directory");
        self.pack(Command::new("tar").args(["-czf", "../archive"]).arg(top))
    }

    /// With no entries for directories, which Go's archives may not have.
    pub(super) fn zip(self) -> Vec<u8> {
        self.pack(Command::new(find_program("python3")).args(["-I", "-c", ZIP, "../archive"]))
    }

    fn pack(&self, command: &mut Command) -> Vec<u8> {
        stdout_of(command.current_dir(self.directory.path().join("files")));
        fs::read(self.directory.path().join("archive")).expect("read the archive")
    }
}
