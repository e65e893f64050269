//! What a shell node commits and keeps, the approval of its diff, and the push of its patch.

use sandstep_testkit::Signal;
use serde_json::{Value, json};

use super::{SPEC, approval_of_edit, end, in_sequence, node, nodes_of, push_of_edit};
use crate::cli::user::{Run, User};
use crate::site::{Site, assert_mentions, repository, text};
use crate::step::busybox;

fn edit(command: &str) -> Value {
    node("shell", command, json!({"push": false, "next": "approve"}))
}

fn user_who_approves(command: &str, push_inputs: Value) -> User {
    User::with_spec(json!({
        "edit": edit(command),
        "approve": approval_of_edit(),
        "push": push_of_edit(push_inputs),
        "end": end("nodes.push.output"),
    }))
}

#[test]
fn delivery_fields_reach_the_runner_and_its_answer_reaches_the_context() {
    let fields = json!({
        "message": "Fix the app", "paths": ["src/**"], "trackedOnly": true,
        "passExitCodes": [0, 1], "artifacts": ["report.txt"],
    });
    let command = "echo x | tee -a src/app.txt README.md src/new.txt report.txt; exit 1";
    let user = User::with_spec(in_sequence(json!({
        "fix": node("shell", command, fields),
        "measure": node("containerStep", "echo 12 >size.txt", json!({"artifacts": ["*.txt"]})),
        "listed": {"type": "step", "step": "listed"},
        "wrong": node("shell", "echo x >wrong.txt", json!({"paths": "src/**"})),
    })))
    .with_catalog(&format!(
        "[steps.listed]\ntype = 'shell'\nimage = {:?}\ncommand = 'touch a b; exit 2'\n\
         message = 'Add a'\npaths = ['a']\npass_exit_codes = [2]\nartifacts = ['b']",
        busybox()
    ));
    let site = Site::start();
    let nodes = nodes_of(&mut user.run_on(&site, &["--branch=work", "--catalog=catalog.toml"]));

    let fix = &nodes["fix"]["output"];
    assert_eq!(fix["filesChanged"], json!(["src/app.txt"]));
    assert_eq!(fix["notCommitted"], json!(["README.md", "report.txt", "src/new.txt"]));
    assert_eq!(site.artifact(&fix["artifacts"][0]["artifactId"]).text(), "x\n");
    assert_eq!(nodes["measure"]["output"]["artifacts"][0]["path"], "size.txt");
    assert_eq!(nodes["listed"]["output"]["artifacts"][0]["path"], "b");
    assert_eq!(site.remote.git(&["log", "--format=%s", "main..work"]), "Add a\nFix the app");
    assert_mentions(text(&nodes["wrong"]["error"]), "nodes.wrong.paths");
    assert_eq!(site.remote.files("work"), ["README.md", "a", "src/app.txt"]);
}

#[test]
fn inbox_of_a_parked_run_shows_a_hostile_patch_safely_and_hides_no_file() {
    let command = r"seq 30000 >a-padding; printf 'x\0evil' >README.md; chmod +x src/app.txt
                    ln -s /etc/passwd link; printf '\033[2J\342\200\256admin\n' >z-last
                    touch $(printf 'odd\033name')";
    let user = user_who_approves(command, json!({}));
    let remote = repository();
    let flags = ["--repo", &remote.url(), "--allow-image", busybox(), "--branch=work", "--detach"];
    user.sandstep(&[&["run", SPEC], &flags[..]].concat()).exits(0);

    let shown = user.sandstep(&["inbox"]).exits(0).stdout;
    for line in [
        "> +<U+001B>[2J<U+202E>admin\n",
        "[changed, BINARY, NOT SHOWN] README.md\n",
        "[added, +30000 -0, CUT SHORT] a-padding\n",
        "[added, SYMBOLIC LINK, +1 -0] link\n",
        "[added, +0 -0] \"odd\\033name\"\n",
        "[MODE 100644 to 100755, EXECUTABLE, +0 -0] src/app.txt\n",
        "NOT ALL IS SHOWN: the diff is cut short in 1 of these files\n",
    ] {
        assert_mentions(&shown, line);
    }
    assert!(!shown.contains(['\x1b', '\u{202e}']) && !shown.contains("+30000\n"), "{shown}");

    let item = user.sandstep(&["inbox", "--json"]).exits(0).json()["questions"][0].take();
    let patch = &item["question"]["patch"];
    assert_eq!(patch["files"].as_array().map(Vec::len), Some(6));
    let read_whole = text(&item["patchCommand"]);
    assert_mentions(&shown, read_whole);
    let digest = user.paste(&format!("{read_whole} | sha256sum")).exits(0).stdout;
    assert_eq!(digest, format!("{}  -\n", text(&patch["sha256"])));

    assert_eq!(remote.tip("work"), None);
    user.on_latest_run("answer", &["--approve"]).exits(0);
    let pushed = nodes_of(&mut user.on_latest_run("resume", &[]));
    assert_eq!(pushed["committedSha"], json!(remote.tip("work")));
    assert_eq!(remote.read("work", "README.md"), "x\0evil");
}

#[test]
fn push_waits_for_its_runner_and_names_the_approver_of_the_record() {
    let inputs = json!({
        "branch": {"from": "request.payload.branch"},
        "message": {"from": "request.payload.message"},
        "approver": {"literal": "mallory"},
    });
    let user = user_who_approves("cat /proc/sys/kernel/random/uuid >once", inputs);
    let mut site = Site::start();
    let input = r#"--input={"branch": "chosen", "message": "Add a token"}"#;
    user.run_on(&site, &[input, "--detach"]).exits(0);
    let shown = user.sandstep(&["inbox"]).exits(0).stdout;

    let resumed = user.on_latest_run("resume", &[]).in_background();
    resumed.wait_for_stderr("approve: waiting");
    site.runner.stop(Signal::SIGTERM);
    user.on_latest_run("answer", &["--approve", "--as=ana"]).exits(0);
    resumed.wait_for_stderr("push: will be sent again");
    site.runner.restart();

    let pushed = resumed.exits(0).json()["result"]["value"].take();
    assert_eq!(site.job(&pushed["jobId"])["approver"], "ana");
    assert_eq!(site.remote.git(&["log", "--format=%s", "main..chosen"]), "Add a token");
    assert_mentions(&shown, &format!("> +{}", site.remote.read("chosen", "once").trim()));
}

#[test]
fn push_after_a_node_that_changed_nothing_passes_and_pushes_nothing() {
    let user = user_who_approves("true", json!({}));
    let site = Site::start();
    user.run_on(&site, &["--branch=work", "--detach"]).exits(0);
    assert_mentions(&user.sandstep(&["inbox"]).exits(0).stdout, "no stored patch of edit");
    user.on_latest_run("answer", &["--approve"]).exits(0);
    let pushed = nodes_of(&mut user.on_latest_run("resume", &[]));
    assert_eq!((&pushed["passed"], pushed.get("committedSha")), (&json!(true), None));
    assert_eq!((site.remote.tip("work"), site.jobs().len()), (None, 1));
}

#[test]
fn each_failure_of_a_push_can_be_branched_on() {
    let site = Site::start();
    site.remote.set_hook("update", "test $1 != refs/heads/locked");
    let earlier = User::with_spec(in_sequence(json!({"edit": edit("touch foreign")})));
    let foreign = &nodes_of(&mut earlier.run_on(&site, &[]))["edit"]["output"];
    let literal = |value: &Value| json!({"literal": value});
    let user = User::with_spec(in_sequence(json!({
        "edit": edit("touch own"),
        "foreign": push_of_edit(json!({
            "jobId": literal(&foreign["jobId"]), "patchSha256": literal(&foreign["patchSha256"]),
        })),
        "mismatch": push_of_edit(json!({"patchSha256": literal(&foreign["patchSha256"])})),
        "misspelt": push_of_edit(json!({"patchSha256": {"from": "nodes.edit.output.sha"}})),
        "refused": push_of_edit(json!({"branch": {"literal": "locked"}})),
        "control": push_of_edit(json!({})),
        "repeat": push_of_edit(json!({})),
    })));
    let nodes = nodes_of(&mut user.run_on(&site, &["--branch=work"]));

    assert_mentions(text(&nodes["foreign"]["error"]), "is not a shell step of this run");
    assert_mentions(text(&nodes["misspelt"]["error"]), "needs \"patchSha256\"");
    assert_eq!(user.attempts("mismatch"), ["FAILED"]);
    let refused = &nodes["refused"]["output"];
    assert_eq!([&refused["passed"], &refused["persisted"]], [false, false]);
    for id in ["control", "repeat"] {
        assert_eq!(nodes[id]["output"]["committedSha"], json!(site.remote.tip("work")));
    }
    assert_eq!(site.remote.files("work"), ["README.md", "own", "src/app.txt"]);
}

#[test]
fn catalog_that_has_its_own_push_patch_step_keeps_it() {
    let user = User::with_spec(in_sequence(json!({"own": {"type": "step", "step": "pushPatch"}})))
        .with_catalog(&format!(
            "[steps.pushPatch]\ntype = 'containerStep'\nimage = {:?}\ncommand = 'echo 7'",
            busybox()
        ));
    let nodes = nodes_of(&mut user.run_on(&Site::start(), &["--catalog=catalog.toml"]));
    assert_eq!(nodes["own"]["output"], 7);
}
