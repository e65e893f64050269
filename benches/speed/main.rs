//! Each way to run a step, on both backends, beside the way it is done without Sandstep.
//!
//! `scripts/bench speed` prints the tables of `docs/performance.md`. To run only some of the
//! [`PARTS`], name them, as in `scripts/bench speed:shell,large`.

mod bench;
mod containers;
mod costs;
mod floor;
mod measure;
mod memory;
mod project;
mod repository;
mod sessions;
mod shell;
mod table;
mod teams;

use std::process::ExitCode;
use std::time::Instant;

use sandstep_testkit::docker;

const PARTS: [(&str, fn()); 10] = [
    ("containers", containers::run),
    ("sustained", containers::run_sustained),
    ("floor", floor::run),
    ("costs", costs::run),
    ("memory", memory::run),
    ("sessions", sessions::run),
    ("teams", teams::run),
    ("shell", shell::run),
    ("project", project::run),
    ("large", shell::run_large),
];

fn main() -> ExitCode {
    let named: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let known = PARTS.map(|(name, _run)| name);
    if let Some(unknown) = named.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!("there is no part {unknown:?}; the parts are: {}", known.join(", "));
        return ExitCode::FAILURE;
    }

    let format = "{{.NCPU}} cores, Linux {{.KernelVersion}}, cgroup v{{.CgroupVersion}}, \
                  Docker {{.ServerVersion}} with {{.Driver}}";
    println!("{}, uid {}", docker::run(&["info", "--format", format]), nix::unistd::geteuid());
    for (name, run) in PARTS {
        if named.is_empty() || named.iter().any(|wanted| wanted == name) {
            let began = Instant::now();
            run();
            eprintln!("\nThe part {name:?} took {} s.", began.elapsed().as_secs());
        }
    }
    ExitCode::SUCCESS
}
