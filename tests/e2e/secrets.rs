//! Secrets reach the step, and nothing that the runner passes on or stores holds them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::site::{Setup, Site, assert_mentions, output_of, text};
use crate::step::{BRANCH, Step};
use sandstep_testkit::git::{Remote, git};
use sandstep_testkit::{HOLD, stdout_of, wait_for};

/// Long enough for `base64` to break it over two lines.
const VALUE: &str = "tok-7Qx\"9<Zr4mW2kP8vN5bY1cH6jD3fG0sLaE7uT9iO2pXq4Rw8Kz5Vn1Mb6";
/// A part that any leak would show.
const CORE: &str = "Zr4mW2kP8vN5";

fn site() -> Site {
    let secrets = "secrets = { TOKEN = { file = \"token\" }, LOST = { file = \"absent\" }, \
        PIN = { file = \"pin\" } }";
    let other = "[teams.shop]\nsecrets = { SHOP = { file = \"token\" } }";
    Setup::new().team(secrets).tables(other).start_with(|launch| {
        launch.file("token", format!("\u{feff}{VALUE}\r\n")).file("pin", "123")
    })
}

fn with_token(step: Step) -> Step {
    step.with("secrets", json!(["TOKEN"]))
}

#[track_caller]
fn assert_nowhere(site: &Site, answer: &Value) {
    assert!(!format!("{answer}{}", site.runner.log()).contains(CORE), "{answer}");
    site.runner.assert_nothing_left();
    let grep = Command::new("grep").args(["-rl", CORE]).arg(site.runner.state_dir()).output();
    assert_eq!(String::from_utf8_lossy(&grep.expect("run grep").stdout), "");
}

#[test]
fn secret_reaches_only_the_step_that_names_it_and_follows_its_file() {
    let site = site();
    let length = Step::container("echo ${#TOKEN}");
    assert_eq!(site.result(&with_token(length.clone())), VALUE.len());
    assert_eq!(site.result(&length), 0);
    fs::write(site.runner.policy_file().with_file_name("token"), "rotated").unwrap();
    assert_eq!(site.result(&with_token(length.clone())), 7);

    let naming = |name: &str| site.run(&length.clone().with("secrets", json!([name])));
    assert_mentions(&naming("SHOP").error("SECRET_NOT_ALLOWED"), "SHOP");
    assert_mentions(&naming("LOST").error("SECRET_UNAVAILABLE"), "absent");
    assert_mentions(&naming("PIN").error("SECRET_UNAVAILABLE"), "4 bytes");
}

#[test]
fn secret_is_masked_in_streams_logs_and_summaries_also_when_split_or_encoded() {
    let site = site();
    let print = format!(
        "echo \"a $TOKEN\"; printf %s \"$TOKEN\" | base64 | cut -c1-76; echo \"user:$TOKEN\" | base64
         printf %.14s \"$TOKEN\"; {HOLD}; echo \"$TOKEN\" | cut -c15-; echo \"b $TOKEN\" >&2; exit 1"
    );
    let events = site.stream(&with_token(Step::shell(&print)));
    let held = site.runner.held();
    assert!(!held.container.settings().contains(CORE));
    held.release();
    let events: Vec<Value> = events.collect();

    let stdout = output_of(&events, "stdout");
    let lines: Vec<&str> = stdout.lines().collect();
    assert!(
        lines.len() == 4 && lines.iter().all(|l| l.contains("***") && l.len() < 20),
        "{stdout}"
    );
    let output = &events.last().unwrap()["result"];
    assert_eq!(output["summary"], "shell step failed (exit 1): b ***");
    assert_eq!(site.artifact(&output["artifactId"]).text(), format!("{stdout}b ***\n"));
    assert_nowhere(&site, &json!(events));
}

#[test]
fn secret_is_masked_in_results_events_and_errors() {
    let site = site();
    let escaped = r#"t=$(echo "$TOKEN" | sed 's/"/\\"/'); echo "{\"t\": \"x $t\"}""#;
    assert_eq!(site.result(&with_token(Step::container(escaped))), json!({"t": "x ***"}));

    let output = site.run(&with_token(Step::container("echo \"$TOKEN\"").ndjson())).ok();
    assert_eq!(output["events"], json!([{"type": "log", "log": "***"}]));
    let answer = site.run(&with_token(Step::container("echo \"$TOKEN\" >&2; exit 1")));
    assert_mentions(&answer.error("STEP_FAILED"), "***");
    assert_nowhere(&site, &answer.json());
}

#[test]
fn commit_that_holds_a_secret_is_refused_and_its_patch_is_masked() {
    let site = site();
    for leak in [
        "echo \"$TOKEN\" >leak",
        "printf '\\0%s' \"$TOKEN\" >leak",
        "printf %s \"$TOKEN\" | base64 >leak",
        "ln -s \"$TOKEN\" leak",
        "touch \"leak-$TOKEN\"",
    ] {
        let output = site.fails(&with_token(Step::shell(&format!("echo work >kept; {leak}"))));
        assert_eq!(output["persisted"], false);
        assert_mentions(text(&output["summary"]), "holds a secret");
        let clone = site.patched_clone(&output, "main");
        assert_eq!(fs::read_to_string(clone.path().join("kept")).unwrap(), "work\n");
        let shown =
            stdout_of(Command::new("sh").args(["-c", "ls -l; cat leak* || :"]).current_dir(&clone));
        assert!(shown.contains("***") && !shown.contains(CORE), "{shown}");
        assert_nowhere(&site, &output);
    }
    assert_eq!(site.remote.tip(BRANCH), None);

    // The subject's 80 characters would end inside the secret.
    let output = site.passes(&with_token(Step::shell(&format!("touch new # {:30}{VALUE}", ""))));
    assert!(site.remote.git(&["log", "-1", "--format=%s", BRANCH]).ends_with(" ***"));
    assert_nowhere(&site, &site.job(&output["jobId"]));
}

#[test]
fn commit_and_patch_get_the_same_check_as_a_log() {
    let site = site();
    for print in [
        "printf 'user:%s' \"$TOKEN\" | base64",
        "printf 'a longer name:%s' \"$TOKEN\" | base64 -w 20",
        "printf 'user:%s' \"$TOKEN\" | base64 -w 30 | sed 's/$/\\r/'",
        "printf 'user:%s' \"$TOKEN\" | base64 -w 30 | sed 's/^/    /'",
        "echo \"$TOKEN\" | tr a-z A-Z",
    ] {
        let output = site.fails(&with_token(Step::shell(&format!("{print} | tee leak"))));
        assert_mentions(text(&output["summary"]), "\"leak\" holds a secret");
        let logged = site.artifact(&output["artifactId"]).text();
        assert_mentions(&logged, "***");
        let clone = site.patched_clone(&output, "main");
        assert_eq!(fs::read_to_string(clone.path().join("leak")).unwrap(), logged);
    }
    site.passes(&with_token(Step::shell("echo 'user:another value' | base64 -w 8 >fine")));
}

#[test]
fn long_path_that_is_refused_is_not_cut_inside_a_secret() {
    let site = site();
    let nested = format!("mkdir -p \"{}$TOKEN/.git\"", "x".repeat(170));
    let output = site.fails(&with_token(Step::shell(&nested)));
    assert_mentions(text(&output["summary"]), "x***\" is a nested repository");
    assert_nowhere(&site, &output);
}

const COMPOSE: &str = "services:\n  db:\n    image: postgres:17\n    restart: always\n";

/// A repository that already has the word that is also the secret `PASSWORD`.
fn site_that_says_postgres() -> Site {
    let remote = Remote::with_files(&[("compose.yml", COMPOSE), ("postgres/init.sql", "-- 1\n")]);
    let setup = Setup::on(remote).team("secrets = { PASSWORD = { file = \"password\" } }");
    setup.start_with(|launch| launch.file("password", "postgres\n"))
}

fn with_password(command: &str) -> Step {
    Step::shell(command).with("secrets", json!(["PASSWORD"]))
}

#[test]
fn secret_that_the_repository_already_held_stops_neither_a_commit_nor_a_patch() {
    let site = site_that_says_postgres();
    for (index, edit) in [
        "sed -i s/always/never/ compose.yml",
        "sed -i s/:17/:18/ compose.yml",
        "mv compose.yml docker-compose.yml",
        "echo '-- 2' >>postgres/init.sql; echo '-- 3' >postgres/seed.sql",
        "rm -r postgres compose.yml",
    ]
    .into_iter()
    .enumerate()
    {
        let branch = format!("auto/{index}");
        site.passes(&with_password(edit).with("branch", &*branch));

        let unpushed = site.passes(&with_password(edit).with("push", false));
        assert!(!site.artifact(&unpushed["patchArtifactId"]).text().contains("postgres:"));
        let clone = site.patched_clone(&unpushed, "main");
        git(clone.path(), &["add", "--all"]);
        let pushed_tree = site.remote.git(&["rev-parse", &format!("{branch}^{{tree}}")]);
        assert_eq!(git(clone.path(), &["write-tree"]), pushed_tree, "{edit}");
    }
}

#[test]
fn secret_that_is_added_beside_an_old_mention_is_refused_and_alone_is_masked() {
    let site = site_that_says_postgres();
    let output = site.fails(&with_password("sed -i \"1i password: $PASSWORD\" compose.yml"));
    assert_mentions(text(&output["summary"]), "\"compose.yml\" holds a secret");
    let clone = site.patched_clone(&output, "main");
    let patched = fs::read_to_string(clone.path().join("compose.yml")).unwrap();
    assert_eq!(patched, format!("password: ***\n{COMPOSE}"));

    let swap = "sed -i \"s/image:.*/password: $PASSWORD/\" compose.yml";
    assert_mentions(text(&site.fails(&with_password(swap))["summary"]), "holds a secret");
}

#[test]
fn ssh_key_keeps_its_last_newline_and_is_still_masked() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("key");
    stdout_of(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(&file));
    let key = fs::read_to_string(&file).unwrap();
    let setup = Setup::new().team("secrets = { KEY = { file = \"key\" } }");
    let site = setup.start_with(|launch| launch.file("key", &key));
    let with_key = |command: &str| Step::container(command).with("secrets", json!(["KEY"]));

    assert_eq!(site.result(&with_key("printf %s \"$KEY\" | wc -c")), key.len());
    assert_eq!(site.printed(&with_key("printf %s \"$KEY\"")), "***");
}

#[test]
fn secret_in_a_large_result_is_in_no_file_while_the_step_runs() {
    let site = site();
    let line = r#"printf '%s\n' "$TOKEN"; head -c 1000000 /dev/zero | tr '\0' x"#;
    let call = site.submit(&with_token(Step::container(&format!("{line}; {HOLD}")).ndjson()));
    let held = site.runner.held();
    // The result waits in a file that has no name, so it is found by the runner's descriptor.
    let waiting = wait_for(|| {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", site.runner.pid())).unwrap();
        let mut paths = descriptors.flatten().map(|entry| entry.path());
        let is_the_result = |file: fs::Metadata| file.nlink() == 0 && file.len() > 500_000;
        let path = paths.find(|path| fs::metadata(path).is_ok_and(is_the_result));
        path.ok_or("the result is in no file".into())
    });
    assert!(!String::from_utf8_lossy(&fs::read(waiting).unwrap()).contains(CORE));

    held.release();
    let events = call.answer().ok()["events"].take();
    assert_eq!(events[0]["log"], "***");
    assert_eq!(events[1]["log"], "x".repeat(1_000_000));
}

#[test]
fn secret_that_changes_while_a_job_waits_spoils_neither_its_key_nor_its_commit() {
    let setup = Setup::new().limits("running_jobs = 1");
    let setup = setup.team("secrets = { TOKEN = { file = \"token\" } }");
    let site = setup.start_with(|launch| launch.file("token", CORE));
    let token = site.runner.policy_file().with_file_name("token");
    let step = with_token(Step::shell(&format!("touch new # {CORE}")));
    let run_after_a_change_to = |content: &str| {
        fs::write(&token, CORE).unwrap();
        let ahead = site.submit(&Step::container(HOLD));
        let held = site.runner.held();
        let call = site.submit_with_key("key", &step);
        wait_for(|| match site.runner.get("/v1/health").ok() {
            health if health["waiting"] == 1 => Ok(()),
            health => Err(health.to_string()),
        });
        fs::write(&token, content).unwrap();
        held.release();
        ahead.answer().ok();
        call.answer()
    };

    run_after_a_change_to("").error("SECRET_UNAVAILABLE");
    assert_eq!(run_after_a_change_to("the next value").ok()["passed"], true);
    let subject = site.remote.git(&["log", "-1", "--format=%s", BRANCH]);
    assert_eq!(subject, "auto: shell step touch new # ***");
}
