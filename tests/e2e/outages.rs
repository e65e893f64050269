//! What the runner depends on fails, and comes back. Each gives a clear error and no lasting harm.

use std::fs;
use std::io::{self, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use sandstep_testkit::git::GitDaemon;
use sandstep_testkit::{HOLD, Signal, as_root, stdout_of, wait_for, with_growing_limit};
use serde_json::json;
use tempfile::TempDir;

use crate::pool::wait_for_pool;
use crate::released_state::{released_jobs, released_state};
use crate::site::{Setup, Site, assert_mentions, repository, text};
use crate::step::{BRANCH, Step};

/// A file system of 112 MiB, of which a runner takes 16 as its ballast.
pub struct SmallDisk(TempDir);

impl SmallDisk {
    pub fn mount() -> Self {
        let disk = Self(TempDir::new().expect("make a directory"));
        let options = ["-t", "tmpfs", "-o", "size=112m", "tmpfs"];
        stdout_of(as_root("mount").args(options).arg(disk.0.path()));
        disk
    }

    pub fn state_dir(&self) -> PathBuf {
        self.0.path().join("state")
    }

    pub fn site(&self) -> Site {
        Setup::new().start_with(|launch| launch.state_dir(self.state_dir()))
    }

    /// Takes every free byte.
    pub fn fill(&self) {
        let mut filler =
            fs::File::options().append(true).create(true).open(self.filler()).expect("open");
        while filler.write_all(&[1; 4096]).is_ok() {}
    }

    /// Gives back what [`Self::fill`] took. Deleting the file might not do that at once, since a process
    /// that another test is starting may have inherited its descriptor.
    pub fn free(&self) {
        fs::write(self.filler(), "").expect("empty the filler");
    }

    fn filler(&self) -> PathBuf {
        self.0.path().join("filler")
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = as_root("umount").arg("--lazy").arg(self.0.path()).status();
    }
}

#[test]
fn full_disk_is_a_retryable_error_and_the_runner_recovers() {
    let disk = SmallDisk::mount();
    let site = disk.site();
    site.passes(&Step::shell("touch first"));
    site.runner.assert_nothing_left();
    wait_for_pool(&site, 2);
    let during = site.submit_with_key("during", &Step::shell(HOLD));
    site.runner.held();
    // A refill that failed on the full disk would free a little of it again.
    wait_for_pool(&site, 2);

    disk.fill();
    let stopped = during.answer();
    assert_mentions(&stopped.error("STORAGE_FAILED"), "disk");
    site.runner.assert_nothing_left();
    disk.fill();
    let refused = site.run(&Step::shell("touch second"));
    refused.error("STORAGE_FAILED");
    assert_eq!((refused.status, &refused.json()["error"]["retryable"]), (507, &json!(true)));

    disk.free();
    site.passes(&Step::shell("touch second"));
    let id = &stopped.json()["error"]["jobId"];
    wait_for(|| {
        let recorded = site.audit().iter().any(|e| e["event"] == "ended" && e["jobId"] == *id);
        recorded.then_some(()).ok_or("the stopped job is not in the audit log".into())
    });
    assert_eq!(site.job(id)["error"]["code"], "STORAGE_FAILED");
}

#[test]
fn health_is_503_while_the_disk_is_full() {
    let disk = SmallDisk::mount();
    let site = disk.site();
    disk.fill();
    let answer = site.runner.get("/v1/health");
    assert_eq!(answer.status, 503);
    assert_mentions(&answer.error("STORAGE_FAILED"), "disk");
    disk.free();
    site.runner.get("/v1/health").ok();
}

#[test]
fn runner_starts_on_a_disk_that_its_own_logs_filled() {
    let disk = SmallDisk::mount();
    let mut site = disk.site();
    let patch = site.passes(&Step::shell("touch new").with("push", false));
    let flood = Step::shell("head -c 14000000 /dev/zero");
    let [oldest, _, _, _] = [(); 4].map(|()| site.passes(&flood));
    let newest = site.passes(&Step::shell("echo newest"));
    site.runner.stop(Signal::SIGKILL);
    disk.fill();

    site.runner.restart();
    site.runner.get("/v1/health").ok();
    let output = site.run_until_measured(&Step::shell(&format!("touch new; {HOLD}"))).ok();
    assert_eq!(output["passed"], true, "{output}");
    site.runner.get(&format!("/v1/artifacts/{}", text(&oldest["artifactId"]))).error("NOT_FOUND");
    assert_eq!(site.artifact(&newest["artifactId"]).text(), "newest\n");
    site.artifact(&patch["patchArtifactId"]);
    assert_mentions(&site.runner.log(), "the oldest logs");
}

#[test]
fn many_records_of_the_release_are_upgraded_on_a_disk_that_its_logs_filled() {
    let disk = SmallDisk::mount();
    let state = disk.0.path().join("state");
    stdout_of(Command::new("cp").arg("-a").arg(released_state().path()).arg(&state));
    // The sample has no id, since runners that share an engine must not share one.
    fs::write(state.join("runner-id"), uuid::Uuid::new_v4().to_string()).unwrap();
    let many_rows = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 70000)
        INSERT INTO jobs (id, team, connection, state, ended, brief)
        SELECT printf('00000000-0000-7000-8000-%012d', n), 'web', printf('%40s', 'old'), 'passed',
               (SELECT max(ended) FROM jobs), '{}' FROM numbers";
    rusqlite::Connection::open(state.join("jobs.sqlite"))
        .unwrap()
        .execute_batch(many_rows)
        .unwrap();
    for number in 1..=14 {
        let log = format!("artifacts/00000000-0000-7000-8000-{number:012}.stdout");
        fs::write(state.join(log), vec![b'x'; 5 << 20]).unwrap();
    }
    disk.fill();

    let setup = Setup::new().tables("[retention]\nage = \"3650d\"");
    let site = setup.start_with(|launch| launch.state_dir(&state));
    let newest = &released_jobs()[0];
    assert_eq!(site.job(&newest["id"])["state"], newest["state"]);
}

#[test]
fn step_that_fills_the_disk_is_stopped() {
    let disk = SmallDisk::mount();
    let site = disk.site();
    site.run(&Step::container("yes >big; sleep 600")).error("STORAGE_FAILED");
    site.runner.assert_nothing_left();
    site.passes(&Step::shell("touch new"));
}

#[test]
fn workspace_limit_stops_large_many_and_deleted_files() {
    let site = Setup::new().limits("workspace_bytes = \"16m\"").start();
    let write = |mib| format!("dd if=/dev/zero bs=1M count={mib} 2>/dev/null");
    for filler in [
        format!("{} >big", write(20)),
        "seq 5000 | xargs touch".to_owned(),
        format!("exec 3>hidden; rm hidden; {} >&3", write(20)),
        format!("mkdir shut; {} >shut/big; chmod 0 shut", write(200)),
    ] {
        let answer = site.run(&Step::container(&format!("{filler}; sleep 600")));
        assert_mentions(&answer.error("WORKSPACE_FULL"), "16m");
    }
    let output = site.fails(&Step::shell(&format!("{} >big; sleep 600", write(20))));
    assert_mentions(text(&output["summary"]), "workspace_bytes");
    assert_eq!(site.remote.tip(BRANCH), None);

    let within = format!("{} >big; ln big a; ln big b; ln -s / root; {HOLD}; echo 1", write(10));
    assert_eq!(site.run_until_measured(&Step::container(&within)).ok()["result"], 1);
    site.runner.assert_nothing_left();
}

#[test]
fn stalled_git_server_is_given_up_on_and_no_work_is_lost() {
    let step = Step::shell(&format!("touch new; {HOLD}"));
    // The limit applies to the first fetch too, which must get through.
    let (mut site, server, call, held) = with_growing_limit(3, |seconds| {
        let remote = repository();
        let server = GitDaemon::serve(&remote);
        let limit = format!("git_timeout = \"{seconds}s\"");
        let site = Setup::on(remote).url(server.url()).limits(&limit).start();
        let mut call = site.submit_with_key("key", &step);
        let held = site.runner.held_unless_answered(&mut call)?;
        Ok((site, server, call, held))
    });
    server.stall(true);
    held.release();
    let output = call.answer().ok();
    assert_mentions(text(&output["summary"]), "git_timeout");
    assert!(site.patched_clone(&output, "main").path().join("new").exists());

    let answer = site.run(&Step::shell("true"));
    assert_mentions(&answer.error("CHECKOUT_FAILED"), "git_timeout");
    assert_eq!(answer.json()["error"]["retryable"], true);

    server.stall(false);
    site.reload("git_timeout = ", "# git_timeout = ");
    let retry = site.submit_with_key("key", &step);
    site.runner.held().release();
    assert_eq!(retry.answer().ok()["committedSha"], site.remote.tip(BRANCH).unwrap());
}

#[test]
fn stalled_pull_is_given_up_on() {
    // The kernel accepts connections for it, and nobody ever answers them.
    let registry = TcpListener::bind("127.0.0.1:0").unwrap();
    let image = format!("{}/tools:1", registry.local_addr().unwrap());
    let site =
        Setup::new().images(&[&image, "sandstep-test/*"]).limits("pull_timeout = \"1s\"").start();
    assert_mentions(&site.run(&Step::entrypoint_of(&image)).error("IMAGE_UNAVAILABLE"), "1 s");
    site.passes(&Step::shell("true"));
}

#[test]
fn caller_that_reads_or_sends_nothing_is_cut_off() {
    let site = Site::start();
    let mut silent = std::os::unix::net::UnixStream::connect(site.runner.socket()).unwrap();
    write!(silent, "POST /v1/shell HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{{").unwrap();
    let mut deaf = site.stream(&Step::shell("seq 1000000; sleep 600"));
    let job = site.wait_for_job_state(&deaf.next().unwrap()["jobId"], "cancelled");
    assert_mentions(text(&job["error"]["message"]), "read nothing");
    assert_mentions(&io::read_to_string(silent).unwrap(), "REQUEST_TIMEOUT");
    site.runner.assert_nothing_left();
}
