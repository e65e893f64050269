//! Each way to run a step, beside the way it is done without Sandstep.
//!
//! `cargo bench --bench speed` prints the tables of `docs/performance.md`. Name `containers`,
//! `shell` or `scale` after `--` to run only those parts.

mod bench;
mod containers;
mod measure;
mod scale;
mod shell;

use sandstep_testkit::docker;

fn main() {
    let named: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let wanted = |part: &str| named.is_empty() || named.iter().any(|name| name == part);
    let format =
        "Docker {{.ServerVersion}}, {{.Driver}}, cgroup v{{.CgroupVersion}}, {{.NCPU}} cores";
    println!("{}\n", docker::run(&["info", "--format", format]));

    println!("| Work | Sandstep, median | p95 | Baseline, median | p95 | Faster by |");
    println!("|---|--:|--:|--:|--:|--:|");
    if wanted("containers") {
        containers::trivial();
        containers::sidecar();
        containers::throughput();
    }
    if wanted("shell") {
        shell::compare();
    }
    if wanted("scale") {
        println!("\n| Measure | Result |\n|---|---|");
        scale::idle_and_waiting();
        scale::fifty_at_once();
        scale::more_steps();
        scale::more_files();
    }
}
