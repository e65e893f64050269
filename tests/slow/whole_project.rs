//! A project that needs a submodule, an LFS file, its tags and a database, all at once.

use std::fs;
use std::path::Path;
use std::process::Command;

use sandstep_testkit::forge::Gitea;
use sandstep_testkit::{Image, stdout_of};
use serde_json::Value;
use tempfile::TempDir;

/// Loads the fixture into the submodule's schema, tests it, and writes two results.
const BUILD: &str = r#"set -e
sql() { psql -h db -U postgres -v ON_ERROR_STOP=1 -qAt "$@"; }
sql -f schema/tables.sql -c '\copy prices FROM prices.csv CSV'
test "$(sql -c 'SELECT sum(cents) FROM prices')" = 350
sql -c '\copy (SELECT item, cents * 2 FROM prices ORDER BY item) TO doubled.csv CSV'
git describe > VERSION
"#;

fn publish(gitea: &Gitea, work: &Path, files: &[(&str, &str)]) {
    for (path, content) in files {
        fs::write(work.join(path), content).expect("write a file");
    }
    gitea.git(work, &["add", "-A"]);
    gitea.git(work, &["commit", "-qm", "Add files"]);
    gitea.git(work, &["lfs", "push", "origin", "main"]);
    gitea.git(work, &["push", "-q", "--tags", "origin", "main"]);
}

#[test]
fn one_command_builds_and_tests_it_and_a_real_clone_reads_the_change_back_whole() {
    let gitea = Gitea::start();
    let home = TempDir::new().unwrap();
    let clone = |options: &[&str], url: &str, name: &str| {
        gitea.git(home.path(), &[&["clone", "-q"], options, &[url, name]].concat());
        home.path().join(name)
    };
    let schema_url = gitea.add_repository("schema");
    let tables = "CREATE TABLE prices (item text, cents int);\n";
    publish(&gitea, &clone(&[], &schema_url, "schema"), &[("tables.sql", tables)]);
    let app = clone(&[], &gitea.url(), "app");
    gitea.git(&app, &["tag", "-am", "Release", "v2.1.0"]);
    for _ in 0..60 {
        gitea.git(&app, &["commit", "-q", "--allow-empty", "-m", "Work"]);
    }
    gitea.git(&app, &["submodule", "-q", "add", "../schema.git"]);
    gitea.git(&app, &["lfs", "track", "*.csv"]);
    publish(&gitea, &app, &[("prices.csv", "tea,150\nbread,200\n"), ("build.sh", BUILD)]);

    let image = Image::psql().program("git").build("psql-and-git");
    let postgres = Image::postgres().build("postgres");
    let mut sandstep = Command::new(env!("CARGO_BIN_EXE_sandstep"));
    sandstep
        .env("HOME", home.path())
        .args(["shell", "--repo", &gitea.url(), "--branch", "auto/prices", "--token-file"])
        .arg(gitea.token_file())
        .args(["--image", &image, "--allow-image", "sandstep-test/*"])
        .args(["--history", "full", "--lfs", "--submodules", "--allow-submodule", &schema_url])
        .args(["--service", &format!("db:5432={postgres}")])
        .args(["--service-env", "db:POSTGRES_PASSWORD=test", "--env", "PGPASSWORD=test"])
        .args(["--", "sh", "build.sh"]);
    let output: Value = serde_json::from_str(&stdout_of(&mut sandstep)).unwrap();

    let result = clone(&["--recurse-submodules", "-b", "auto/prices"], &gitea.url(), "result");
    let read = |path: &str| fs::read_to_string(result.join(path)).unwrap();
    assert_eq!(gitea.git(&result, &["rev-parse", "HEAD"]), output["committedSha"]);
    assert_eq!(read("VERSION").trim(), gitea.git(&app, &["describe"]));
    assert_eq!(read("doubled.csv"), "bread,400\ntea,300\n");
    assert_eq!(read("schema/tables.sql"), tables);
    assert_eq!(gitea.git(&result, &["lfs", "ls-files", "--name-only"]), "doubled.csv\nprices.csv");
    gitea.git(&result, &["lfs", "fsck"]);
    assert_eq!(gitea.git(&result, &["status", "--porcelain"]), "");
}
