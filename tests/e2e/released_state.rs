//! What release 0.1.0 stored still opens whole. The files are in `tests/samples`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sandstep_testkit::{Signal, stdout_of};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::Step;

fn samples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/0.1.0")
}

/// A private copy of the release's state directory.
pub fn released_state() -> TempDir {
    let copy = TempDir::new().expect("make a directory");
    stdout_of(Command::new("cp").arg("-r").arg(samples().join("state/.")).arg(copy.path()));
    stdout_of(Command::new("chmod").arg("700").arg(copy.path()));
    copy
}

/// The jobs that ended, as the release showed them, newest first.
pub fn released_jobs() -> Vec<Value> {
    let lines = fs::read_to_string(samples().join("jobs.jsonl")).expect("read the sample");
    lines.lines().map(|line| serde_json::from_str(line).expect("a job")).collect()
}

/// A runner that keeps the samples, however old they are.
pub fn site_on(state: &TempDir) -> Site {
    let setup = Setup::new().team("caches = true").tables("[retention]\nage = \"3650d\"");
    setup.start_with(|launch| launch.state_dir(state.path()))
}

fn only_copy(state: &Path) -> PathBuf {
    let mut copies = fs::read_dir(state.join("caches/copies")).expect("list the copies");
    copies.next().expect("there is a copy").expect("an entry").path()
}

fn sha256(text: &str) -> String {
    let mut command = Command::new("sha256sum");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("start it");
    child.stdin.take().expect("its input").write_all(text.as_bytes()).expect("write the text");
    let printed = child.wait_with_output().expect("wait for it").stdout;
    String::from_utf8_lossy(&printed[..64]).into_owned()
}

/// Gives the release's copy to the site's repository, whose URL is new in every test, and returns
/// its file. Nothing else in it changes.
pub fn adopt_released_copy(site: &mut Site) -> PathBuf {
    site.runner.stop(Signal::SIGTERM);
    let old_file = only_copy(site.runner.state_dir());
    let stored = fs::read(&old_file).expect("read the copy");
    let header_end = stored.iter().position(|byte| *byte == b'\n').expect("a first line");
    let mut header: Value = serde_json::from_slice(&stored[..header_end]).expect("a header");
    let digest = sha256(&site.remote.url());
    let file = old_file.with_file_name(sha256(&format!("web\nsite\n{digest}\ndeps\nmain")));
    header["urlDigest"] = digest.into();
    fs::remove_file(old_file).expect("remove the copy");
    fs::write(&file, [header.to_string().as_bytes(), &stored[header_end..]].concat())
        .expect("write the copy");
    site.runner.restart();
    file
}

#[test]
fn jobs_of_the_release_keep_their_results_logs_patches_and_keys() {
    let state = released_state();
    let mut site = site_on(&state);
    let jobs = released_jobs();
    let [failed, large, _, patched, pushed] = &jobs[..] else { panic!("five jobs are expected") };
    for _ in ["as the release left them", "after a restart"] {
        assert_eq!(site.jobs().len(), 6);
        for job in &jobs {
            assert_eq!(site.job(&job["id"]), *job);
        }
        assert_eq!(site.artifact(&pushed["artifactId"]).text(), "out\nerr\n");
        assert_eq!(site.artifact(&failed["artifactId"]).text(), "broken\n");
        assert_mentions(&site.artifact(&patched["patchArtifactId"]).text(), "+more\n");

        let repeat = Step::container(text(&large["command"])).image(text(&large["image"]));
        assert_eq!(site.submit_with_key("large", &repeat).answer().ok(), large["result"]);

        let interrupted = site.job(&site.jobs()[0]["id"]);
        assert_eq!(interrupted["error"]["code"], "INTERRUPTED");
        assert_eq!(site.artifact(&interrupted["artifactId"]).text(), "begun\n");
        site.runner.restart();
    }
}

#[test]
fn audit_log_of_the_release_is_continued_and_verifies() {
    let state = released_state();
    let log = state.path().join("audit/000000000001.jsonl");
    let released = fs::read_to_string(&log).unwrap();
    let site = site_on(&state);
    site.passes(&Step::shell("true"));

    let mut audit = Command::new(env!("CARGO_BIN_EXE_sandstep"));
    let printed = stdout_of(audit.args(["audit", "--json", "--state-dir"]).arg(state.path()));
    assert!(printed.starts_with(&released), "{printed}");
    assert_eq!(printed.lines().count(), released.lines().count() + 4);
}

#[test]
fn policy_catalog_and_services_of_the_release_are_read() {
    let policy = sandstep_policy::Policy::load(&samples().join("policy.toml")).unwrap();
    let rights = policy.team("web").unwrap().rights();
    assert_eq!((rights.egress.unwrap().entries.len(), &*rights.max_memory), (4, "4g"));

    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    for (spec, flag, path, expected) in [
        ("workflows/release-note.json", "--catalog", "catalog.toml", "localhost:8080"),
        ("flows/workflows/parse_versions.yaml", "--services", "", "No errors"),
    ] {
        let mut validate = Command::new(env!("CARGO_BIN_EXE_sandstep"));
        validate.arg("validate").arg(examples.join(spec)).arg(flag).arg(samples().join(path));
        assert_mentions(&stdout_of(&mut validate), expected);
    }
}

#[test]
fn cache_of_the_release_is_restored() {
    let state = released_state();
    let mut site = site_on(&state);
    let listed = site.runner.get("/v1/caches").ok()["caches"][0].take();
    assert_eq!(listed["jobId"], released_jobs()[2]["id"]);
    assert_eq!(listed["base"], json!(true));

    adopt_released_copy(&mut site);
    let step = Step::shell("cat ~/link; ~/bin/tool").with("branch", "main").with("cache", "deps");
    assert_eq!(site.printed(&step), "kept\nran");
}
