//! Runs the blocks of `docs/recipes.md`.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

const PAGE: &str = include_str!("../../docs/recipes.md");

/// What a block printed.
pub struct ScriptOutput {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

/// Each block's heading and text.
fn blocks() -> impl Iterator<Item = (&'static str, &'static str)> {
    PAGE.split("\n## ").flat_map(|section| {
        let heading = section.lines().next().expect("a heading");
        let fenced = section.split("```").skip(1).step_by(2);
        fenced.map(move |block| (heading, block.split_once('\n').expect("a language").1))
    })
}

pub fn block(heading: &str) -> &'static str {
    match blocks().filter(|block| block.0 == heading).collect::<Vec<_>>()[..] {
        [(_, text)] => text,
        _ => panic!("the page must have one block under {heading:?}"),
    }
}

/// A shell that runs `script`, with the programs under test first on its `PATH`.
pub fn shell(script: &str, directory: &Path) -> Command {
    let programs = Path::new(env!("CARGO_BIN_EXE_sandstep")).parent().expect("a directory");
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").expect("a PATH"));
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(directory).env("PATH", path);
    shell
}

impl ScriptOutput {
    pub fn run(command: &mut Command) -> Self {
        let output = command.output().expect("run sh");
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Self { succeeded: output.status.success(), stdout, stderr }
    }

    /// The answer of a step that must have passed.
    #[track_caller]
    pub fn passed(&self) -> Value {
        self.answer(true)
    }

    /// The answer of a step that must have failed.
    #[track_caller]
    pub fn failed(&self) -> Value {
        self.answer(false)
    }

    #[track_caller]
    fn answer(&self, passed: bool) -> Value {
        let Self { succeeded, stdout, stderr } = self;
        assert_eq!(*succeeded, passed, "{stdout}\n{stderr}");
        let json = &stdout[stdout.find('{').expect(stderr)..];
        let answer: Value = serde_json::from_str(json).expect(stdout);
        assert_eq!(answer["passed"], passed, "{answer}");
        answer
    }
}

#[test]
fn every_block_of_the_page_has_a_test() {
    let suite = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/slow")).unwrap();
    let suite: String =
        suite.flatten().flat_map(|file| std::fs::read_to_string(file.path())).collect();
    for (heading, _) in blocks() {
        let used =
            ["recipe", "block"].iter().any(|by| suite.contains(&format!("{by}({heading:?})")));
        assert!(used, "no test runs {heading:?}");
    }
}
