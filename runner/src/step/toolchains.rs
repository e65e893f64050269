//! Gives toolchains a directory that they can write to, and puts the programs they install on `PATH`.
//!
//! Most toolchains download into `HOME`. The official Go and Rust images instead name a directory
//! of the image, which is read-only in a sandbox. This moves those directories under `HOME`, where
//! a cache also keeps them.

use std::path::Path;

use sandstep_sandbox::{EnvOverride, WORKSPACE};

/// Where `pip install`, `go install` and `cargo install` put programs, relative to `HOME`.
const PROGRAM_DIRECTORIES: [&str; 3] = [".local/bin", "go/bin", ".cargo/bin"];

struct Toolchain {
    /// The variable that names the directory that it writes to.
    variable: &'static str,
    /// Its default directory, relative to `HOME`.
    default_directory: &'static str,
    /// Whether the variable is a list of directories, of which only the first is written to.
    is_list: bool,
    /// If the image's directory has any of these, the image brings packages or settings of its own.
    /// Moving the directory would lose them, so it is left where it is.
    preinstalled: &'static [&'static str],
}

const TOOLCHAINS: [Toolchain; 2] = [
    Toolchain {
        variable: "GOPATH",
        default_directory: "go",
        is_list: true,
        preinstalled: &["pkg/mod"],
    },
    Toolchain {
        variable: "CARGO_HOME",
        default_directory: ".cargo",
        is_list: false,
        preinstalled: &["registry", "git", "config.toml", "config"],
    },
];

/// Returns the changes to make to the `inherited` variables, which are the image's and the defaults.
/// A variable that was `chosen` for this step, by the runner, the team or the caller, stays as it is.
pub fn env_overrides(
    inherited: &[(String, String)],
    chosen: &[(String, String)],
) -> Vec<EnvOverride> {
    let Some(home) = value_of(chosen, "HOME") else { return Vec::new() };
    let inherited_value = |name| match value_of(chosen, name) {
        Some(_) => None,
        None => value_of(inherited, name),
    };

    let mut overrides = Vec::new();
    for toolchain in &TOOLCHAINS {
        if let Some(value) = inherited_value(toolchain.variable) {
            overrides.extend(toolchain.move_under_home(value, home));
        }
    }
    if let Some(path) = inherited_value("PATH") {
        overrides.push(extend_path(path, home));
    }
    overrides
}

/// The new directories go last, so that nothing in a restored `HOME` can replace a program of the image.
fn extend_path(path: &str, home: &str) -> EnvOverride {
    let mut value = path.to_owned();
    for directory in PROGRAM_DIRECTORIES {
        value += &format!(":{home}/{directory}");
    }
    EnvOverride { variable: "PATH".into(), value, unless_exists: Vec::new() }
}

impl Toolchain {
    /// Returns `None` if the image's directory is one that a step can already write to.
    fn move_under_home(&self, image_value: &str, home: &str) -> Option<EnvOverride> {
        let directory = if self.is_list { image_value.split(':').next()? } else { image_value };
        let is_writable =
            [WORKSPACE, "/tmp"].iter().any(|top| Path::new(directory).starts_with(top));
        if is_writable || !directory.starts_with('/') {
            return None;
        }

        let mut value = format!("{home}/{}", self.default_directory);
        if self.is_list {
            value += &format!(":{image_value}");
        }
        let preinstalled = self.preinstalled.iter().map(|name| format!("{directory}/{name}"));
        let unless_exists = preinstalled.collect();
        Some(EnvOverride { variable: self.variable.into(), value, unless_exists })
    }
}

/// Of several entries with one name, the last counts.
fn value_of<'a>(variables: &'a [(String, String)], name: &str) -> Option<&'a str> {
    let (_name, value) = variables.iter().rfind(|(candidate, _)| candidate == name)?;
    Some(value)
}
