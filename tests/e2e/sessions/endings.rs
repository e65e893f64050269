//! However a session ends, its uncommitted work is a patch, from which another can start.

use sandstep_testkit::git::{GitDaemon, HttpServer};
use sandstep_testkit::{Limit, Signal, wait_for, with_growing_limit};
use serde_json::{Value, json};

use super::fixture::{Session, commit_unconverted_file};
use crate::delivery::fixture::{SECRET, lands, new_commits, push, site_with_secret};
use crate::site::{Setup, Site, assert_mentions, repository, text};
use crate::step::{BRANCH, Step};

const WORK: &str = "echo work >work; rm README.md";

/// A session that has made one commit, and then done [`WORK`].
fn session_with_work(site: &Site) -> Session {
    let session = Session::open(site);
    session.run(site, "date +%N%s >>committed; echo >README.md; mv src lib || mv lib src");
    session.lands(site);
    session.run(site, WORK);
    session
}

/// Waits for the session's end, and checks that its patch has [`WORK`] and nothing else.
#[track_caller]
fn ended_with_work(site: &Site, session: &Session) -> Value {
    let job = wait_for(|| match site.job(&session.id) {
        job if job["finishedAt"].is_string() => Ok(job),
        job => Err(job.to_string()),
    });
    assert!(job["patchArtifactId"].is_string(), "{job}");
    let clone = site.patched_clone(&job, text(&job["baseSha"]));
    assert_eq!(std::fs::read_to_string(clone.path().join("work")).expect("read it"), "work\n");
    let patch = site.artifact(&job["patchArtifactId"]).text();
    let headers: Vec<_> = patch.lines().filter(|line| line.starts_with("diff ")).collect();
    assert_eq!(
        headers,
        ["diff --git a/README.md b/README.md", "diff --git a/work b/work"],
        "{job}"
    );
    job
}

/// The ids of the sessions whose files the runner has kept.
fn kept_sessions(site: &Site) -> Vec<String> {
    let entries = std::fs::read_dir(site.runner.state_dir().join("kept")).into_iter().flatten();
    entries.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
}

#[test]
fn a_closed_sessions_work_is_a_patch_that_can_be_pushed_or_carried_on() {
    let site = Site::start();
    let session = session_with_work(&site);
    session.close(&site);
    ended_with_work(&site, &session);

    let next = Session::from_job(&site, &session.id);
    assert_eq!(next.run(&site, "ls | xargs"), "committed lib work");
    next.close(&site);
    let job = ended_with_work(&site, &next);
    lands(&site, &job["result"]);
    assert_eq!(site.remote.files(BRANCH), ["committed", "lib/app.txt", "work"]);
    assert_eq!(new_commits(&site), 2);
    site.runner.assert_nothing_left();
    assert_eq!(kept_sessions(&site), [""; 0]);
}

#[test]
fn a_session_ends_when_it_is_idle_or_too_old_and_keeps_its_work() {
    let site = Site::start();
    for (field, end) in [("idleTimeoutMs", "idle"), ("lifetimeMs", "expired")] {
        let session = with_growing_limit(2, |seconds| {
            let session = Session::open_with(&site, json!({field: seconds * 1000}));
            // A server that runs on is no use of the session.
            let answer =
                session.submit(&site, json!({"command": format!("{WORK}; sleep 999 &")})).answer();
            if answer.json()["exitCode"] == 0 { Ok(session) } else { Err(answer.text()) }
        });
        assert_eq!(ended_with_work(&site, &session)["result"]["sessionEnd"], end);
    }
}

#[test]
fn a_command_that_outlasts_the_idle_limit_keeps_its_session_open() {
    let site = Site::start();
    with_growing_limit(1, |seconds| {
        let session = Session::open_with(&site, json!({"idleTimeoutMs": seconds * 1000}));
        let answer =
            session.submit(&site, json!({"command": format!("sleep {}", seconds + 2)})).answer();
        if answer.status != 200 {
            return Err(answer.text());
        }
        assert_eq!(answer.json()["exitCode"], 0);
        Ok(())
    });
}

#[test]
fn work_survives_a_runner_that_stops_or_crashes() {
    let mut site = Site::start();
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let session = session_with_work(&site);
        session.run(&site, "sleep 999 &");
        site.runner.stop(signal);
        site.runner.restart();
        let job = ended_with_work(&site, &session);
        assert_eq!(job["error"]["code"], "INTERRUPTED", "{signal}");
        assert_eq!(job["baseSha"], site.remote.tip(BRANCH).unwrap());

        let next = Session::from_job(&site, &session.id);
        next.run(&site, "rm work; touch carried-on");
        next.lands(&site);
        next.close(&site);
        site.runner.assert_nothing_left();
    }
}

/// Waits for the session's end, and checks that the runner does not take its patch to lack anything.
#[track_caller]
fn ended_with_all_its_work(site: &Site, session: &Session) {
    let job = ended_with_work(site, session);
    assert!(!job.to_string().contains("leaves out"), "{job}");
    wait_for(|| match kept_sessions(site) {
        kept if kept.is_empty() => Ok(()),
        kept => Err(format!("the files of {kept:?} are kept")),
    });
}

#[test]
fn files_that_only_others_changed_are_not_missed_when_a_session_has_not_heard_of_its_commit() {
    let mut site = Site::start();
    for end in ["close", "cancel", "crash"] {
        for edits_theirs in [false, true] {
            let name = format!("{end}-{edits_theirs}");
            let session = Session::open(&site);
            session.run(&site, &format!("echo >ours-{name}"));
            let stored = session.commit(&site, json!({"push": false}));
            site.remote.commit(BRANCH, &[("src/app.txt", &name), (&format!("theirs-{name}"), "")]);
            lands(&site, &stored);
            session.run(&site, WORK);
            if edits_theirs {
                session.run(&site, "echo ours >src/app.txt");
            }

            match end {
                "close" => drop(session.close(&site)),
                "cancel" => {
                    drop(site.runner.delete(&format!("/v1/jobs/{}", text(&session.id))).ok())
                }
                _ => {
                    site.runner.stop(Signal::SIGKILL);
                    site.runner.restart();
                }
            }
            if !edits_theirs {
                ended_with_all_its_work(&site, &session);
                continue;
            }
            assert_mentions(&ended_with_work(&site, &session).to_string(), "leaves out 1 paths");
            let kept = site.runner.state_dir().join("kept").join(text(&session.id));
            wait_for(|| std::fs::remove_dir_all(&kept).map_err(|error| error.to_string()));
        }
    }
}

#[test]
fn a_crash_while_the_files_of_others_are_written_neither_undoes_nor_misses_them() {
    let mut site = Site::start();
    let paths: Vec<String> = (100..300).map(|number| format!("theirs/{number}")).collect();
    let with_content = |content| Vec::from_iter(paths.iter().map(|path| (path.as_str(), content)));
    site.remote.commit(BRANCH, &with_content("old"));
    let session = Session::open(&site);
    site.remote.commit(BRANCH, &with_content("new"));
    session.run(&site, "echo >ours");

    // The work is done as soon as the first of those files has been written.
    let script = format!("until grep -qs new theirs/100; do usleep 2000; done; {WORK}");
    let work = session.submit(&site, json!({"command": script}));
    let _commit = site.runner.submit(&session.route("/commit"), &json!({}));
    assert_eq!(work.answer().ok()["exitCode"], 0);
    site.runner.stop(Signal::SIGKILL);
    site.runner.restart();
    ended_with_all_its_work(&site, &session);
}

#[test]
fn a_patch_that_is_made_after_a_crash_is_masked_and_waits_for_a_git_server_that_is_down() {
    let mut site = site_with_secret();
    let session = Session::open_with(&site, json!({"secrets": ["TOKEN"]}));
    session.run(&site, "echo $TOKEN >leak");
    site.runner.stop(Signal::SIGKILL);
    site.runner.restart();
    let patch =
        site.artifact(&site.wait_for_job_state(&session.id, "failed")["patchArtifactId"]).text();
    assert!(patch.contains("***") && !patch.contains(SECRET), "{patch}");

    let next = Session::from_job(&site, &session.id);
    assert_mentions(text(&next.opened["notes"][0]), "has *** where");
    next.run(&site, "echo $TOKEN >leak");
    site.runner.stop(Signal::SIGKILL);
    std::fs::write(site.runner.policy_file().with_file_name("token"), "rotated-value").unwrap();
    site.runner.restart();
    let job = site.wait_for_job_state(&next.id, "failed");
    assert_eq!(job.get("patchArtifactId"), None);
    assert_mentions(text(&job["error"]["message"]), "secrets has been changed");
    assert_eq!(kept_sessions(&site), [text(&next.id)]);

    let remote = repository();
    let server = HttpServer::http(&remote);
    let login = format!("token_file = {:?}", server.token_file());
    let mut site = Setup::on(remote).url(server.url()).connection(&login).start();
    let session = session_with_work(&site);
    site.runner.stop(Signal::SIGKILL);
    std::fs::remove_dir_all(site.runner.state_dir().join("git")).unwrap();
    server.refuse("", 503, "down");
    site.runner.restart();
    assert_eq!(site.job(&session.id)["state"], "running");
    site.runner.stop(Signal::SIGKILL);
    site.runner.restart();
    server.stop_refusing();
    ended_with_work(&site, &session);
}

#[test]
fn work_survives_a_cancel_a_killed_sandbox_and_a_lifted_limit() {
    let site = Site::start();
    let cancelled = session_with_work(&site);
    site.runner.delete(&format!("/v1/jobs/{}", text(&cancelled.id))).ok();
    assert_eq!(ended_with_work(&site, &cancelled)["state"], "cancelled");

    let killed = session_with_work(&site);
    killed.container(&site).kill();
    assert_eq!(ended_with_work(&site, &killed)["error"]["code"], "SANDBOX_FAILED");

    let lifted = session_with_work(&site);
    lifted.container(&site).set_limit(Limit::MemoryBytes(1 << 30));
    lifted.submit(&site, json!({"command": "touch ran"})).answer().error("SESSION_CLOSED");
    assert_mentions(text(&ended_with_work(&site, &lifted)["error"]["message"]), "memory limit");
    site.runner.assert_nothing_left();
}

#[test]
fn a_session_that_fills_its_workspace_is_ended() {
    let site = Setup::new().limits("workspace_bytes = '8m'").start();
    let session = Session::open(&site);
    session.run(&site, &format!("{WORK}; head -c 1000000 /dev/zero >../small"));
    session.submit(&site, json!({"command": "head -c 20000000 /dev/zero >../large"})).answer();
    assert_eq!(ended_with_work(&site, &session)["error"]["code"], "WORKSPACE_FULL");
}

#[test]
fn a_session_starts_where_a_failed_step_ended_with_its_commit_limits_and_secrets() {
    let site = site_with_secret();
    site.remote.commit(BRANCH, &[("old", "")]);
    let step =
        Step::shell(&format!("{WORK}; exit 1")).with("memory", "96m").with("secrets", ["TOKEN"]);
    let failed = site.fails(&step);
    site.remote.commit(BRANCH, &[("newer", "")]);

    let session = Session::from_job(&site, &failed["jobId"]);
    assert_eq!(session.opened["baseSha"], failed["baseSha"]);
    assert_eq!(session.run(&site, "echo $(ls) $TOKEN"), "old src work ***");
    assert_eq!(session.container(&site).limit(Limit::MemoryBytes), 96 << 20);

    let plain = Session::open_with(&site, json!({"fromJob": failed["jobId"], "withPatch": false}));
    assert_eq!(plain.run(&site, "echo $(ls)"), "README.md old src");
    let pushed = site.passes(&Step::shell("touch pushed"));
    assert_eq!(
        Session::from_job(&site, &pushed["jobId"]).opened["baseSha"],
        pushed["committedSha"]
    );
    site.runner.post("/v1/sessions", &json!({"fromJob": session.id})).error("INVALID_REQUEST");
    site.runner.post("/v1/sessions", &json!({"fromJob": "none"})).error("NOT_FOUND");
}

#[test]
fn work_that_does_not_fit_in_a_patch_is_kept_as_files_and_the_rest_is_still_a_patch() {
    let site = Setup::new()
        .limits("commit_bytes = '1m'")
        .tables("[retention]\npatches_bytes = '2m'")
        .start();
    for (script, cause) in [
        ("mkdir -p lib/.git; echo >lib/file", "lib"),
        ("head -c 3000000 /dev/zero >build", "only those to files that are in the repository"),
    ] {
        let session = Session::open(&site);
        session.run(&site, &format!("echo edited >README.md; {script}"));
        let job = session.close(&site);
        assert_eq!(job["result"]["filesChanged"], json!(["README.md"]), "{job}");
        assert_mentions(text(&job["result"]["summary"]), cause);
        assert_mentions(&site.artifact(&job["patchArtifactId"]).text(), "+edited");
        push(&site, &job["result"], json!({})).error("PATCH_NOT_PUSHABLE");
        wait_for(|| {
            kept_sessions(&site)
                .iter()
                .any(|id| *id == session.id)
                .then_some(())
                .ok_or("not kept".into())
        });
    }
}

#[test]
fn after_a_crash_the_patch_builds_on_an_approved_commit_and_undoes_nobodys_work() {
    let remote = repository();
    remote.commit("main", &[(".gitattributes", "crlf text")]);
    commit_unconverted_file(&remote, "main");
    let mut site = Setup::on(remote).start();
    let session = Session::open(&site);
    session.run(&site, "echo >approved");
    let stored = session.commit(&site, json!({"push": false}));
    site.remote.commit(BRANCH, &[("theirs", ""), ("src/app.txt", "theirs\n")]);
    let landed = lands(&site, &stored);
    session.run(&site, WORK);

    site.runner.stop(Signal::SIGKILL);
    site.runner.restart();
    assert_eq!(ended_with_work(&site, &session)["baseSha"], landed["committedSha"]);
}

#[test]
fn a_runner_that_is_not_root_commits_and_rescues_a_session_too() {
    let remote = repository();
    let server = GitDaemon::serve(&remote);
    let mut site = Setup::on(remote).url(server.url()).start_with(|launch| launch.ordinary_user());
    let session = session_with_work(&site);
    assert_eq!(
        session.exec(&site, json!({"argv": ["tty"], "terminal": {"rows": 1, "columns": 1}}))["exitCode"],
        0
    );
    session.run(&site, "sleep 999 &");
    site.runner.stop(Signal::SIGKILL);
    site.runner.restart();
    ended_with_work(&site, &session);
    site.runner.assert_nothing_left();
}

#[test]
fn closing_a_session_ends_its_commands_saves_its_cache_and_keeps_its_artifacts() {
    let site = Setup::new().team("caches = true").start();
    let fields = json!({"cache": "tools", "artifacts": ["report.xml"]});
    let session = Session::open_with(&site, fields.clone());
    let script = "echo tool >~/tool; echo report >report.xml; echo ready; sleep 999";
    let mut events = site.runner.stream(&session.route("/exec"), &json!({"command": script}));
    assert!(events.any(|event| event["type"] == "stdout"));

    let job = session.close(&site);
    assert_eq!(events.last().unwrap()["result"]["exitCode"], 125);
    assert_eq!(site.artifact(&job["result"]["artifacts"][0]["artifactId"]).text(), "report\n");
    assert_eq!(Session::open_with(&site, fields).run(&site, "cat ~/tool"), "tool");
}
