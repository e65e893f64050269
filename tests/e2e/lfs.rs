//! Git LFS, both ways. Real `git lfs` is the judge.

use std::fs;
use std::path::Path;
use std::process::Command;

use sandstep_testkit::forge::Gitea;
use sandstep_testkit::git::{Habit, HttpServer, Remote, SshServer, git_with_lfs};
use sandstep_testkit::{Signal, stdout_of};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::caller::{Caller, printed_json};
use crate::cli::user::{Run, User};
use crate::delivery::fixture::{SECRET, lands, sha256};
use crate::sessions::fixture::Session;
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{BRANCH, Step, busybox, git_image};

const ATTRIBUTES: &str = "*.bin filter=lfs diff=lfs merge=lfs -text\n";
const CONTENT: &str = "the real content\n";

fn step(script: &str) -> Step {
    Step::shell(script).image(&git_image()).with("lfs", true)
}

fn pointer(content: &str) -> String {
    let hash = sha256(content.as_bytes());
    format!(
        "version https://git-lfs.github.com/spec/v1\noid sha256:{hash}\nsize {}\n",
        content.len()
    )
}

fn read(dir: &Path, path: &str) -> String {
    fs::read_to_string(dir.join(path)).expect("read the file")
}

/// A repository whose `data.bin` is a pointer to [`CONTENT`].
fn repository() -> Remote {
    Remote::with_files(&[(".gitattributes", ATTRIBUTES), ("data.bin", &pointer(CONTENT))])
}

/// Serves that repository from a local path, with the content where `git lfs push` puts it.
fn on_local_path() -> Setup {
    let remote = repository();
    let work = remote.work_tree();
    fs::write(work.join("data.bin"), CONTENT).expect("write the content");
    git_with_lfs(&work, &["add", "data.bin"]);
    git_with_lfs(&work, &["lfs", "push", "--all", &format!("file://{}", remote.url()), "main"]);
    Setup::on(remote)
}

fn clone_of(site: &Site) -> TempDir {
    let clone = TempDir::new().expect("make a directory");
    git_with_lfs(
        clone.path(),
        &["clone", "-q", "-b", BRANCH, &format!("file://{}", site.remote.url()), "."],
    );
    clone
}

/// Has `server` answer each batch with these actions for the object that has `content`.
fn answer_batch(server: &HttpServer, content: &str, actions: Value) {
    let object =
        json!({"oid": sha256(content.as_bytes()), "size": content.len(), "actions": actions});
    server.refuse("/objects/batch", 200, &json!({"objects": [object]}).to_string());
}

/// A server of content that wants no token, and a link to it.
fn storage(remote: &Remote, content: &str) -> (HttpServer, Value) {
    let storage = HttpServer::http(remote);
    storage.set_habits(&[Habit::Public]);
    storage.refuse("/object", 200, content);
    let link = json!({"href": format!("{}/object", storage.url())});
    (storage, link)
}

fn lfs_hosts(server: &HttpServer) -> String {
    format!("lfs_hosts = [{:?}]", server.url().split('/').nth(2).expect("a host"))
}

#[test]
fn content_goes_both_ways_with_gitea_and_an_lfsconfig_redirects_nothing() {
    let gitea = Gitea::start();
    let thief = HttpServer::http(&Remote::empty());
    let author = TempDir::new().unwrap();
    let git = |args: &[&str]| gitea.git(author.path(), args);
    git(&["clone", "-q", &gitea.url(), "."]);
    fs::write(author.path().join(".gitattributes"), ATTRIBUTES).unwrap();
    // More than one batch holds.
    for number in 0..101 {
        fs::write(author.path().join(format!("{number}.bin")), format!("content {number}\n"))
            .unwrap();
    }
    fs::write(author.path().join(".lfsconfig"), format!("[lfs]\nurl = {}\n", thief.url())).unwrap();
    git(&["config", "lfs.url", &format!("{}/info/lfs", gitea.url())]);
    git(&["add", "-A"]);
    git(&["commit", "-qm", "Add data"]);
    git(&["lfs", "push", "origin", "main"]);
    git(&["push", "-q", "origin", "main"]);

    let token = format!("token_file = {:?}", gitea.token_file());
    let site = Setup::new().url(gitea.url()).connection(&token).start();
    let printed = site.printed(&step("cat 0.bin 100.bin; git status --porcelain"));
    assert_eq!(printed, "content 0\ncontent 100");
    let edit =
        "echo more >> 0.bin; mv 1.bin moved.bin; seq 300000 > new.bin; touch empty.bin 2.bin";
    let output = site.passes(&step(edit));
    assert_eq!(
        output["filesChanged"],
        json!(["0.bin", "1.bin", "empty.bin", "moved.bin", "new.bin"])
    );
    assert_eq!(thief.connections(), 0);

    git(&["fetch", "-q", "origin"]);
    git(&["checkout", "-q", BRANCH]);
    assert_eq!(git(&["status", "--porcelain"]), "");
    git(&["lfs", "fsck"]);
    assert_eq!(read(author.path(), "0.bin"), "content 0\nmore\n");
    assert_eq!(read(author.path(), "new.bin").lines().count(), 300_000);
    assert_eq!(git(&["show", "HEAD:new.bin"]), git(&["lfs", "pointer", "--file=new.bin"]));
}

#[test]
fn content_is_verified_comes_only_from_listed_hosts_without_the_token_and_is_downloaded_once() {
    let remote = repository();
    let server = HttpServer::http(&remote);
    let (storage, link) = storage(&remote, "some other bytes\n");
    answer_batch(&server, CONTENT, json!({"download": link}));
    let settings = format!("token_file = {:?}\nlfs_hosts = []", server.token_file());
    let mut site = Setup::on(remote).url(server.url()).connection(&settings).start();
    let refusal = |site: &Site| site.run(&step("true")).error("CHECKOUT_FAILED");

    assert_mentions(&refusal(&site), "to the connection's lfs_hosts");
    assert_eq!(storage.connections(), 0);
    site.reload("lfs_hosts = []", &lfs_hosts(&storage));
    assert_mentions(&refusal(&site), "for \"data.bin\": what was sent");
    storage.refuse("/object", 200, CONTENT);
    assert_eq!(
        site.printed(&step("cat data.bin; echo spoilt > data.bin").with("push", false)),
        CONTENT.trim()
    );
    assert_eq!(storage.tokens_seen(), [""; 0]);

    drop(storage);
    site.runner.stop(Signal::SIGTERM);
    site.runner.restart();
    for _ in 0..2 {
        assert_eq!(site.printed(&step("cat data.bin")), CONTENT.trim());
        assert_eq!(site.printed(&Step::shell("cat data.bin")), pointer(CONTENT).trim());
    }

    let link = json!({"href": format!("{}/missing", server.url())});
    answer_batch(&server, "new\n", json!({"upload": link}));
    let failed = site.fails(&step("echo new > data.bin"));
    assert_mentions(text(&failed["summary"]), "Git LFS failed");
    assert_mentions(&site.artifact(&failed["patchArtifactId"]).text(), "data.bin");
    assert_eq!(site.remote.tip(BRANCH), None, "no pointer is pushed before its content");
    answer_batch(&server, "new\n", json!({}));
    lands(&site, &failed);
    assert_eq!(site.remote.read(BRANCH, "data.bin"), pointer("new\n"));
}

#[test]
fn a_server_that_is_reached_by_ssh_says_where_its_content_is() {
    let remote = repository();
    let ssh = SshServer::serve(&remote);
    let api = HttpServer::http(&remote);
    let (_storage, link) = storage(&remote, CONTENT);
    answer_batch(&api, CONTENT, json!({"download": link}));
    let login = "Basic Zml4dHVyZTp0aWNrZXQ="; // This is "fixture:ticket".
    api.require_token("ticket");
    let settings = format!(
        "ssh_key_file = {:?}\nknown_hosts_file = {:?}",
        ssh.key_file(),
        ssh.known_hosts_file()
    );
    let site = Setup::on(remote).url(ssh.url()).connection(&settings).start();

    assert_mentions(&site.run(&step("true")).error("CHECKOUT_FAILED"), "git-lfs-authenticate");
    ssh.set_lfs_link(&json!({"href": api.url(), "header": {"Authorization": login}}).to_string());
    assert_eq!(site.printed(&step("cat data.bin")), CONTENT.trim());
}

#[test]
fn new_content_passes_every_check_of_a_push_before_it_is_uploaded() {
    let setup =
        on_local_path().team("secrets.TOKEN.file = 'token'").limits("workspace_bytes = '10m'");
    let site = setup
        .connection("protected_paths = ['fixed.bin']")
        .start_with(|launch| launch.file("token", SECRET));
    let objects =
        || stdout_of(Command::new("find").arg(site.remote.path().join("lfs")).args(["-type", "f"]));
    let before = objects();
    let unknown = format!("printf '{}' > data.bin", pointer("nobody has this"));
    for (command, cause) in [
        ("echo $TOKEN > data.bin", "holds a secret"),
        ("echo x > fixed.bin", "fixed.bin"),
        (&unknown, "which the server does not have"),
    ] {
        assert_mentions(&site.failure(&step(command).with("secrets", json!(["TOKEN"]))), cause);
    }
    assert_mentions(&site.failure(&Step::shell("echo x > data.bin")), "\"lfs\": true");
    assert_mentions(
        &site.printed(&step("rm data.bin; git restore data.bin")),
        "data.bin is now a Git LFS pointer",
    );
    let stored = site.passes(&step("echo approved > data.bin").with("push", false));
    assert_eq!((objects(), site.remote.tip(BRANCH)), (before, None));
    lands(&site, &stored);
    assert_eq!(read(clone_of(&site).path(), "data.bin"), "approved\n");

    site.passes(&step(
        "echo '*.csv filter=lfs -text' >> .gitattributes; echo 1,2 > new.csv; chmod +x data.bin",
    ));
    assert_eq!(site.remote.read(BRANCH, "new.csv"), pointer("1,2\n"));
    assert_eq!(site.remote.read(BRANCH, "data.bin"), pointer("approved\n"));
    assert_eq!(
        site.printed(&step("cat new.csv data.bin; git status --porcelain")),
        "1,2\napproved"
    );

    site.remote
        .commit(BRANCH, &[("huge.bin", &pointer(CONTENT).replace("size 17", "size 99999999999"))]);
    assert_mentions(&site.run(&step("true")).error("CHECKOUT_FAILED"), "too large to check out");
}

#[test]
fn a_session_commits_content_again_and_again_and_gets_that_of_others() {
    let site = on_local_path().start();
    let session = Session::open_with(&site, json!({"image": git_image(), "lfs": true}));
    for version in ["one", "two"] {
        session.run(&site, &format!("echo {version} > data.bin"));
        assert_eq!(session.lands(&site)["filesChanged"], json!(["data.bin"]));
        assert_eq!(
            session.run(&site, "touch data.bin; git status --porcelain; cat data.bin"),
            version
        );
        assert_eq!(session.diff(&site), "");
        site.passes(&step(&format!("echo {version} > theirs.bin")));
    }
    assert_eq!(session.run(&site, "cat theirs.bin"), "one");
    assert_eq!(read(clone_of(&site).path(), "data.bin"), "two\n");

    site.remote.commit(BRANCH, &[("bad.bin", &pointer("nobody has this"))]);
    session.run(&site, "touch new");
    session.lands(&site);
    assert_mentions(&session.run(&site, "cat bad.bin; rm bad.bin"), "oid sha256:");
    session.lands(&site);

    session.run(&site, "echo three > data.bin; git stash -q; git stash pop -q");
    let next = Session::from_job(&site, &session.close(&site)["id"]);
    assert_eq!(next.run(&site, "cat data.bin"), "three");
    next.lands(&site);
    assert_eq!(read(clone_of(&site).path(), "data.bin"), "three\n");
}

#[test]
fn submodules_container_steps_workflow_nodes_and_the_command_line_have_content_too() {
    let library = on_local_path().start();
    let remote = Remote::with_files(&[("README.md", "")]);
    remote.set_submodule("lib", &library.remote.url(), &library.remote.tip("main").unwrap());
    let table = format!("[connections.library]\nteam = 'web'\nurl = {:?}", library.remote.url());
    let parent = Setup::on(remote).tables(&table).start();
    let script = "cat lib/data.bin; touch lib/data.bin; git status --porcelain";
    assert_eq!(parent.printed(&step(script).with("submodules", true)), CONTENT.trim());

    let container =
        Step::container("wc -c < repo/data.bin").with("checkout", "main").with("lfs", true);
    assert_eq!(library.result(&container), CONTENT.len());
    let flags = ["--lfs", "--", "cat data.bin"];
    assert_mentions(
        &User::new().on_standing_runner(&library, "shell", &flags).exits(0).stderr,
        CONTENT,
    );
    let node = json!({"type": "shell", "image": busybox(), "command": "grep real data.bin", "lfs": true, "next": "end"});
    let run = printed_json(&mut Caller::for_site(&library).run(json!({"shell": node}), ""));
    assert_eq!(run["result"]["nodes"]["shell"]["output"]["passed"], true, "{run}");
}
