//! Gives toolchains somewhere to write, and finds the programs that they install.
//!
//! Most download into `HOME`. The official Go and Rust images name a directory of their own instead,
//! which is read-only here. Under `HOME`, downloads are also what a cache keeps.

use std::path::Path;

use sandstep_sandbox::{Relocation, WORKSPACE};

/// Where `pip install`, `go install` and `cargo install` put programs, below `HOME`.
const PROGRAMS: [&str; 3] = [".local/bin", "go/bin", ".cargo/bin"];

struct Toolchain {
    variable: &'static str,
    /// Its usual place below `HOME`.
    usual: &'static str,
    /// The variable is a list, and only its first entry is written to.
    is_list: bool,
    /// With any of these, the image brings packages or settings that moving would lose.
    stock: &'static [&'static str],
}

const TOOLCHAINS: [Toolchain; 2] = [
    Toolchain { variable: "GOPATH", usual: "go", is_list: true, stock: &["pkg/mod"] },
    Toolchain {
        variable: "CARGO_HOME",
        usual: ".cargo",
        is_list: false,
        stock: &["registry", "git", "config.toml", "config"],
    },
];

/// What to move. The first `inherited` entries of `env` are the image's or defaults; the rest were
/// chosen for this step, and stay as they are.
pub fn relocations(env: &[(String, String)], inherited: usize) -> Vec<Relocation> {
    let Some(home) = last(env, "HOME") else { return Vec::new() };
    let not_chosen = |name| last(env, name).filter(|_| last(&env[inherited..], name).is_none());
    let toolchains =
        TOOLCHAINS.iter().filter_map(|tool| tool.relocation(not_chosen(tool.variable)?, home));
    // Last, so that nothing in a restored `HOME` stands in for a program of the image.
    let path = not_chosen("PATH").map(|path| Relocation {
        variable: "PATH".into(),
        value: PROGRAMS.iter().fold(path.into(), |path, bin| format!("{path}:{home}/{bin}")),
        unless: Vec::new(),
    });
    toolchains.chain(path).collect()
}

impl Toolchain {
    fn relocation(&self, given: &str, home: &str) -> Option<Relocation> {
        let written = if self.is_list { given.split(':').next()? } else { given };
        let writable = [WORKSPACE, "/tmp"].iter().any(|top| Path::new(written).starts_with(top));
        let rest = if self.is_list { format!(":{given}") } else { String::new() };
        (written.starts_with('/') && !writable).then(|| Relocation {
            variable: self.variable.into(),
            value: format!("{home}/{}{rest}", self.usual),
            unless: self.stock.iter().map(|stock| format!("{written}/{stock}")).collect(),
        })
    }
}

fn last<'a>(env: &'a [(String, String)], name: &str) -> Option<&'a str> {
    env.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str())
}
