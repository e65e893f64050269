//! Damage to the state directory is named, and costs no more than what was damaged.

use std::fs;
use std::io::Write;

use sandstep_testkit::{Signal, wait_for};
use serde_json::{Value, json};

use crate::database::run_sql_on_records;
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::Step;

#[test]
fn health_is_503_while_a_part_of_the_state_directory_is_missing() {
    let site = Site::start();
    let state = site.runner.state_dir();
    let aside = state.with_file_name("aside");
    for part in ["artifacts", "audit", "audit/000000000001.jsonl", "jobs.sqlite", "git", ""] {
        let path = state.join(part);
        fs::rename(&path, &aside).unwrap();
        let answer = site.runner.get("/v1/health");
        fs::rename(&aside, &path).unwrap();
        assert_eq!(answer.status, 503, "{part}");
        assert_mentions(&answer.error("STORAGE_FAILED"), state.to_str().unwrap());
        site.runner.get("/v1/health").ok();
    }
}

#[test]
fn runner_starts_after_nuls_at_the_end_of_the_audit_log() {
    let mut site = Site::start();
    site.runner.stop(Signal::SIGTERM);
    let log = site.runner.state_dir().join("audit/000000000001.jsonl");
    fs::File::options().append(true).open(log).unwrap().write_all(&[0; 700]).unwrap();
    site.runner.restart();
    let log = site.audit();
    let kinds: Vec<&str> = log.iter().map(|entry| text(&entry["event"])).collect();
    assert_eq!(kinds, ["policy", "recovered", "policy"]);
    assert_mentions(text(&log[1]["reason"]), "700 bytes");
}

#[test]
fn bad_row_hides_no_other_job_and_stops_neither_the_start_nor_retention() {
    let mut site = Setup::new().tables("[retention]\nage = \"30d\"").start();
    let step = Step::container("echo 1");
    let [unreadable, unfinished, timeless, sound] = ["a", "b", "c", "d"]
        .map(|key| site.submit_with_key(key, &step).answer().ok()["jobId"].take());
    let damage = format!(
        "UPDATE jobs SET brief = '{{', whole = x'00ff' WHERE id = '{}';
         UPDATE jobs SET brief = x'ff', whole = NULL, ended = NULL, state = 'queued' WHERE id = '{}';
         UPDATE jobs SET ended = 0.5 WHERE id = '{}';",
        text(&unreadable),
        text(&unfinished),
        text(&timeless),
    );
    run_sql_on_records(&mut site, &damage);

    let list = site.runner.get("/v1/jobs").ok();
    assert_eq!(list["jobs"][0]["id"], sound);
    assert_eq!(list["damaged"], json!([unfinished, unreadable]));
    let refusal = site.runner.get(&format!("/v1/jobs/{}", text(&unreadable)));
    assert_mentions(&refusal.error("STORAGE_FAILED"), "jobs.sqlite");
    assert_eq!(refusal.json()["error"]["retryable"], false);
    // Its key is not stuck on it.
    assert_ne!(site.submit_with_key("a", &step).answer().ok()["jobId"], unreadable);

    site.reload("30d", "1s");
    wait_for(|| match site.runner.get("/v1/jobs").ok() {
        list if list == json!({"jobs": []}) => Ok(()),
        list => Err(list.to_string()),
    });
}

#[test]
fn storage_error_names_its_file_and_the_remedy() {
    let mut site = Site::start();
    let state = site.runner.state_dir().to_owned();
    fs::rename(state.join("artifacts"), state.join("aside")).unwrap();
    let message = site.run(&Step::shell("echo lost")).error("STORAGE_FAILED");
    assert_mentions(&message, state.join("artifacts").to_str().unwrap());
    assert_mentions(&message, "restart the runner");

    site.runner.stop(Signal::SIGTERM);
    let records = state.join("jobs.sqlite");
    fs::write(&records, "not a database".repeat(500)).unwrap();
    let refusal = Setup::new().launch().state_dir(&state).try_start().err().unwrap();
    assert_mentions(&refusal.stderr, records.to_str().unwrap());
    assert_mentions(&refusal.stderr, "move it aside");

    fs::rename(&records, state.join("damaged.sqlite")).unwrap();
    site.runner.restart();
    site.passes(&Step::shell("echo found"));
}

#[test]
fn files_that_lost_their_record_fall_under_retention() {
    let mut site = Setup::new().tables("[retention]\nlogs_bytes = \"50k\"\nage = \"30d\"").start();
    let lost = site.passes(&Step::shell("seq 8000; touch new").with("push", false));
    run_sql_on_records(&mut site, "DELETE FROM jobs");
    let artifacts = site.runner.state_dir().join("artifacts");
    let file = |job: &Value, kind: &str| artifacts.join(format!("{}.{kind}", text(&job["jobId"])));
    let wait_until_gone = |job: &Value, kind: &str| {
        wait_for(|| if file(job, kind).exists() { Err(format!("{kind} is kept")) } else { Ok(()) });
    };
    fs::write(artifacts.join("notes.txt"), "not the runner's").unwrap();

    let recorded = site.passes(&Step::shell("seq 8000"));
    wait_until_gone(&lost, "stdout");
    assert!(file(&lost, "patch").exists() && file(&recorded, "stdout").exists());
    assert_eq!(site.runner.get("/v1/jobs").ok().get("damaged"), None);
    assert_eq!(site.jobs().len(), 1);

    site.reload("30d", "1s");
    wait_until_gone(&lost, "patch");
    assert!(artifacts.join("notes.txt").exists());
}
