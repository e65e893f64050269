//! A real tool that takes a project's version from its tags.

use std::path::Path;

use sandstep_testkit::git::Remote;
use sandstep_testkit::{Image, python_with};

use crate::site::{Setup, assert_mentions};
use crate::step::Step;

#[test]
fn setuptools_scm_finds_the_version_in_a_full_history_and_warns_of_a_shallow_one() {
    let python = python_with("setuptools-scm");
    let venv = Path::new(&python).ancestors().nth(2).unwrap();
    let library = std::fs::read_dir(venv.join("lib")).unwrap().next().unwrap().unwrap().path();
    let tools = Image::python().program("git").host_tree_at(
        library.join("site-packages"),
        "/opt/tools",
        &[],
    );
    let image = tools.env("PYTHONPATH", "/opt/tools").build("setuptools-scm");

    let remote = Remote::with_files(&[(
        "pyproject.toml",
        "[project]\nname = 'app'\n[tool.setuptools_scm]\n",
    )]);
    remote.git(&["tag", "v1.2.0", "main"]);
    remote.add_history("main", 60);
    let site = Setup::on(remote).start();
    let step = Step::shell("python3 -m setuptools_scm").image(&image);
    assert_mentions(&site.printed(&step), "shallow");
    let version = site.printed(&step.with("history", "full"));
    assert!(version.starts_with("1.2.1.dev60+g"), "{version}");
}
