//! Checks that the files of each of the runner's crates import each other in no circle, so that a
//! reviewer can read every crate from the bottom up.

mod modules;

use std::fs;
use std::path::Path;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

use modules::Crate;

/// The first file of each crate that the runner is built from, seen from this package.
const CRATE_ROOTS: [&str; 26] = [
    "../approval/src/lib.rs",
    "../audit/src/lib.rs",
    "../checkout/src/lib.rs",
    "../dns-filter/src/lib.rs",
    "../forge/src/lib.rs",
    "../provenance/src/lib.rs",
    "../intercept/src/lib.rs",
    "../lfs/src/lib.rs",
    "../mcp/src/lib.rs",
    "../policy/src/lib.rs",
    "../protocol/src/lib.rs",
    "../proxy-and-ca/src/lib.rs",
    "../runner/src/lib.rs",
    "../sandbox/cosign/src/lib.rs",
    "../sandbox/docker/src/lib.rs",
    "../sandbox/images/src/lib.rs",
    "../sandbox/init/src/lib.rs",
    "../sandbox/init/src/main.rs",
    "../sandbox/launcher/src/bin/sandstep-launcher/main.rs",
    "../sandbox/launcher/src/lib.rs",
    "../sandbox/native/src/lib.rs",
    "../sandbox/src/lib.rs",
    "../sqlite/src/lib.rs",
    "../src/bin/sandstep-runner/main.rs",
    "../state/src/lib.rs",
    "../traces/src/lib.rs",
];

/// Each import that is part of a circle, as `a.rs -> b.rs`.
fn imports_in_circles(crate_root: &Path) -> Vec<String> {
    let source = Crate::read(crate_root);
    let graph: DiGraphMap<&Path, ()> = source.imports().into_iter().collect();
    let mut found = Vec::new();
    for circle in tarjan_scc(&graph) {
        for (from, to, ()) in graph.all_edges() {
            if circle.contains(&from) && circle.contains(&to) {
                found.push(format!("{} -> {}", from.display(), to.display()));
            }
        }
    }
    found
}

#[test]
fn the_runners_crates_have_no_import_circle() {
    let mut found = Vec::new();
    for crate_root in CRATE_ROOTS {
        found.extend(imports_in_circles(Path::new(crate_root)));
    }
    assert!(found.is_empty(), "these imports form circles:\n{}", found.join("\n"));
}

#[test]
fn a_circle_is_found_however_its_imports_are_written() {
    let directory = tempfile::tempdir().unwrap();
    let crate_root = directory.path().join("lib.rs");
    fs::write(&crate_root, "mod a; mod b; pub use a::A;").unwrap();
    fs::write(directory.path().join("a.rs"), "use crate::b::B; pub struct A;").unwrap();

    for (start_of_b, expected_imports) in [
        ("", 0),
        ("#[cfg(test)] mod tests { use crate::A; }", 0),
        ("use crate::A;", 2),
        ("use super::a::{self as other};", 2),
        ("use crate::a::*;", 2),
        ("fn f(_: crate::A) {}", 2),
    ] {
        fs::write(directory.path().join("b.rs"), format!("{start_of_b} pub struct B;")).unwrap();
        assert_eq!(imports_in_circles(&crate_root).len(), expected_imports, "{start_of_b}");
    }
}
