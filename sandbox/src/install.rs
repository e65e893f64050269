//! Installs one of the programs that are embedded in the runner, such as init.

use std::path::Path;
use std::{fs, io};

use crate::directory::set_mode;

/// Makes `path` an executable file that holds `program`. It blocks.
pub fn install_program(path: &Path, program: &[u8]) -> io::Result<()> {
    // This lets a runner start again on a disk that is full.
    if fs::read(path).is_ok_and(|installed| installed == program) {
        return set_mode(path, 0o755);
    }
    // An old process may still be running the old file, and then it cannot be overwritten.
    let new_file = path.with_extension("new");
    fs::write(&new_file, program)?;
    set_mode(&new_file, 0o755)?;
    fs::rename(new_file, path)
}
