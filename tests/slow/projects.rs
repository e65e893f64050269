//! A small project for each toolchain, with a dependency in the registry and a test that uses it.

use serde_json::json;

use crate::company::Company;
use crate::images::{GO, NODE, PYTHON, RUST};

pub const UNFORMATTED: &str = "exports.answer   = require(\"double\")(21)\n";
pub const FORMATTED: &str = "exports.answer = require('double')(21);\n";

pub fn node() -> Company {
    let manifest = json!({
        "name": "site",
        "scripts": {"format": "eslint --fix app.js", "test": "node --test"},
        "dependencies": {"double": "^1.0.0"},
        "devDependencies": {"eslint": "*"},
    });
    let style = json!({"rules": {"semi": 2, "quotes": [2, "single"], "no-multi-spaces": 2}});
    let test = "require('node:test')('answer', () => \
                require('node:assert').equal(require('./app.js').answer, 42));";
    let files = [
        ("package.json", &*manifest.to_string()),
        (".eslintrc.json", &style.to_string()),
        (".gitignore", "node_modules\n"),
        ("app.js", UNFORMATTED),
        ("app.test.js", test),
    ];
    let company = Company::start("node:24-alpine", &NODE, &files);
    company.packages.publish_eslint();
    // Like many real packages, it is whole only once its install script has run.
    let script = "echo 'module.exports = n => 2 * n' >index.js";
    let double = json!({"name": "double", "version": "1.0.0", "scripts": {"postinstall": script}});
    company.packages.publish_npm(double, &[]);
    company.commit_lock_file("npm install --package-lock-only");
    company
}

pub fn python() -> Company {
    let files = [
        ("requirements.txt", "double\npytest\n"),
        (".gitignore", "__pycache__\n"),
        ("app.py", "from double import double\nANSWER: int = double(21)\n"),
        ("test_app.py", "import app\ndef test_answer() -> None:\n    assert app.ANSWER == 42\n"),
    ];
    let company = Company::start("python:3.13-alpine", &PYTHON, &files);
    company.packages.publish_pytest();
    let double = "def double(n: int) -> int:\n    return 2 * n\n";
    company.packages.publish_wheel("double", &[("double.py", double)]);
    company
}

pub fn go() -> Company {
    let test = "package site\nimport \"testing\"\n\
                func TestAnswer(t *testing.T) { if Answer != 42 { t.Fatal(Answer) } }\n";
    let files = [
        ("go.mod", "module example.com/site\n\ngo 1.19\n"),
        ("app.go", "package site\nimport \"example.com/double\"\nvar Answer = double.Of(21)\n"),
        ("app_test.go", test),
    ];
    let company = Company::start("golang:1.26-alpine", &GO, &files);
    let double = [
        ("double.go", "package double\nfunc Of(n int) int { return 2 * n }\n"),
        ("tool/main.go", "package main\nfunc main() { println(\"the tool ran\") }\n"),
    ];
    company.packages.publish_go("example.com/double", &double);
    company.commit_lock_file("go mod tidy");
    company
}

pub fn rust() -> Company {
    let manifest = "[package]\nname = 'site'\nversion = '0.1.0'\nedition = '2021'\n\
                    [dependencies]\ndouble = { version = '1', registry = 'company' }\n";
    let files = [
        ("Cargo.toml", manifest),
        (".gitignore", "target\n"),
        ("src/lib.rs", "#[test]\nfn answer() { assert_eq!(double::of(21), 42); }\n"),
    ];
    let company = Company::start("rust:1", &RUST, &files);
    let double = [
        ("src/lib.rs", "pub fn of(n: u32) -> u32 { 2 * n }\n"),
        ("src/bin/tool.rs", "fn main() { println!(\"the tool ran\") }\n"),
        ("build.rs", "fn main() {}\n"),
    ];
    company.packages.publish_crate("double", &double);
    company.commit_lock_file("cargo generate-lockfile");
    company
}
