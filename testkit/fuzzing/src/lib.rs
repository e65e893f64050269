//! What the fuzz targets share. `scripts/fuzz` runs them, and describes a `fuzz/` directory.

use std::fs;
use std::path::Path;

/// Runs `check` on every file in `FUZZ_DIRECTORY/seeds/TARGET`. Ordinary tests call this, so a
/// check keeps compiling and passing between fuzz runs.
pub fn check_seeds(fuzz_directory: &str, target: &str, check: fn(&[u8])) {
    let directory = Path::new(fuzz_directory).join("seeds").join(target);
    let mut count = 0;
    for entry in fs::read_dir(&directory).expect("the target has a directory of seeds") {
        let path = entry.expect("the directory can be listed").path();
        // The output of a failed test ends with the seed that failed it.
        println!("{}", path.display());
        check(&fs::read(&path).expect("the seed can be read"));
        count += 1;
    }
    assert!(count > 0, "{} is empty", directory.display());
}

/// Sizes in which to deliver `input`, to show that a reader does not depend on how it arrives.
///
/// The first is one byte, unless the input is so long that this would be slow. The second depends
/// on the input's content, so the fuzzer varies it.
pub fn piece_sizes(input: &[u8]) -> [usize; 2] {
    let smallest = 1 + input.len() / 1024;
    let sum: usize = input.iter().map(|byte| usize::from(*byte)).sum();
    [smallest, smallest + 1 + sum % (1 + input.len() / 2)]
}
