//! Submodules: where they may come from, what git sees of them, and what becomes of an edit in one.

use sandstep_testkit::git::{GitDaemon, HttpServer, Remote, git};
use serde_json::json;

use crate::caller::{Caller, printed_json};
use crate::cli::user::{Run, User};
use crate::delivery::fixture::{lands, push};
use crate::sessions::fixture::Session;
use crate::site::{Setup, Site, assert_mentions, repository, text};
use crate::step::{BRANCH, Step, busybox, git_image};

const READ: &str = "cat vendor/lib/lib.txt vendor/lib/deep/deep.txt";

fn step(script: &str) -> Step {
    Step::shell(script).image(&git_image()).with("submodules", true)
}

fn tip(remote: &Remote) -> String {
    remote.tip("main").expect("a commit")
}

fn connection(name: &str, team: &str, url: &str) -> String {
    format!("[connections.{name}]\nteam = {team:?}\nurl = {url:?}\n")
}

/// The URL of `remote`, from any other remote on this machine.
fn relative_url(remote: &Remote) -> String {
    let path = remote.path();
    format!("../../{}/repo.git", path.iter().nth_back(1).expect("a directory").display())
}

/// A repository with the submodule `vendor/lib`, which has the submodule `deep`.
struct Family {
    site: Site,
    library: Remote,
    deep: Remote,
}

impl Family {
    fn start() -> Self {
        let deep = Remote::with_files(&[("deep.txt", "deep\n")]);
        let library = Remote::with_files(&[("lib.txt", "lib\n"), (".gitignore", "*.o\n")]);
        library.set_submodule("deep", &relative_url(&deep), &tip(&deep));
        let remote = repository();
        remote.set_submodule("vendor/lib", &relative_url(&library), &tip(&library));
        let tables =
            connection("library", "web", &library.url()) + &connection("deep", "web", &deep.url());
        Self { site: Setup::on(remote).tables(&tables).start(), library, deep }
    }
}

#[test]
fn nested_submodules_are_at_their_recorded_commits_and_git_finds_them_clean() {
    let Family { site, library, deep } = Family::start();
    let recorded = [tip(&library), tip(&deep)];
    deep.add_history("main", 60);
    library.commit("main", &[("lib.txt", "newer\n")]);

    let script = format!(
        "{READ}; git status --porcelain; for dir in vendor/lib vendor/lib/deep; do \
         git -C $dir fsck --no-dangling; git -C $dir status --porcelain; git -C $dir rev-parse HEAD; done"
    );
    for _ in 0..3 {
        assert_eq!(site.printed(&step(&script)), format!("lib\ndeep\n{}", recorded.join("\n")));
        assert_eq!(site.printed(&Step::shell("ls -A vendor/lib")), "");
    }
    let output = site.passes(&step("touch vendor/lib/built.o new"));
    assert_eq!(output["filesChanged"], json!(["new"]));
    assert!(output.get("leftOut").is_none(), "{output}");
    assert_eq!(site.job(&output["jobId"])["submodules"], json!(["deep", "library"]));
    assert_eq!(site.remote.git(&["rev-parse", &format!("{BRANCH}:vendor/lib")]), recorded[0]);

    site.remote.set_submodule("vendor/lib", &library.url(), &tip(&library));
    let on_main =
        step(&format!("{READ}; git status --porcelain; ls vendor/lib")).with("branch", "main");
    assert_eq!(site.printed(&on_main), "newer\ndeep\ndeep\nlib.txt");
}

#[test]
fn a_submodule_is_fetched_once_with_its_own_connections_token_and_never_from_its_own_url() {
    let library = Remote::with_files(&[("lib.txt", "lib\n")]);
    let server = HttpServer::http(&library);
    let other = GitDaemon::serve(&library);
    let remote = repository();
    remote.set_submodule("lib", "git@127.0.0.1:Repo", &tip(&library));
    let tables = format!(
        "{}token_file = {:?}\n[teams.other]\n{}",
        connection("library", "web", &server.url()),
        server.token_file(),
        connection("foreign", "other", &other.url())
    );
    let mut site = Setup::on(remote).tables(&tables).start();

    assert_eq!(site.printed(&step("cat lib/lib.txt")), "lib");
    let requests = server.tokens_seen().len();
    let everything = site.printed(&step("cat lib/lib.txt lib/.git/config .git/config"));
    assert!(!everything.contains(HttpServer::TOKEN), "{everything}");
    assert_eq!(server.tokens_seen().len(), requests, "a second step asks for nothing");

    for url in [
        &other.url(),
        &library.url(),
        "ext::sh -c touch% /tmp/x",
        "--upload-pack=x",
        "../../../../../../x",
    ] {
        site.remote.set_submodule("second", url, &tip(&library));
        let message = site.run(&step("true")).error("CHECKOUT_FAILED");
        assert_mentions(&message, &format!("submodule \"second\" is refused: its url \"{url}\""));
    }
    assert_eq!(other.connections(), 0);
    site.passes(&Step::shell("true"));

    site.remote.set_submodule("second", &server.url(), &"1".repeat(40));
    assert_mentions(&site.run(&step("true")).error("CHECKOUT_FAILED"), "submodule \"second\": ");
    site.remote.set_submodule("second", &server.url(), &tip(&library));
    site.passes(&step("test -e second/lib.txt"));
    site.reload("[connections.library]\nteam = \"web\"", "[connections.library]\nteam = \"other\"");
    assert_mentions(&site.run(&step("true")).error("CHECKOUT_FAILED"), "is refused");
}

#[test]
fn an_edit_in_a_submodule_stops_the_push_stays_in_the_patch_and_reaches_no_later_step() {
    let family = Family::start();
    let site = &family.site;
    let commit = "git -C vendor/lib -c user.name=x -c user.email=x@example.com commit -qam Edit";
    for (edit, path) in [
        ("echo edited > vendor/lib/lib.txt", "vendor/lib/lib.txt"),
        (&format!("echo edited > vendor/lib/lib.txt; {commit}"), "vendor/lib/lib.txt"),
        ("echo edited > vendor/lib/deep/new", "vendor/lib/deep/new"),
        ("rm vendor/lib/deep/deep.txt", "vendor/lib/deep/deep.txt"),
        ("chmod +x vendor/lib/lib.txt", "vendor/lib/lib.txt"),
    ] {
        let output = site.fails(&step(&format!("touch outside; {edit}")));
        assert_mentions(text(&output["summary"]), &format!("{path:?} is in a submodule"));
        let patch = site.artifact(&output["patchArtifactId"]).text();
        assert!(patch.contains(path) && patch.contains("outside"), "{patch}");
        assert_mentions(&push(site, &output, json!({})).error("PATCH_NOT_PUSHABLE"), "submodule");
        assert_eq!(site.printed(&step(&format!("{READ}; git status --porcelain"))), "lib\ndeep");
    }
    assert_eq!(site.remote.tip(BRANCH), None);

    let output =
        site.passes(&step("touch outside vendor/lib/new").with("paths", json!(["outside"])));
    assert_eq!(output["notCommitted"], json!(["vendor/lib/new"]));
    lands(site, &site.passes(&step("touch approved").with("push", false)));
    site.passes(&step("git rm -q --cached vendor/lib; rm -r vendor .gitmodules"));
    assert_eq!(site.remote.files(BRANCH), ["README.md", "approved", "outside", "src/app.txt"]);
}

#[test]
fn a_session_commits_beside_its_submodules_and_its_edit_in_one_comes_back_in_the_next() {
    let family = Family::start();
    let site = &family.site;
    let session = Session::open_with(site, json!({"image": git_image(), "submodules": true}));
    for file in ["a", "b"] {
        session.run(site, &format!("touch {file}"));
        session.lands(site);
        assert_eq!(session.run(site, &format!("{READ}; git status --porcelain")), "lib\ndeep");
        site.remote.commit(BRANCH, &[(&format!("theirs-{file}"), "")]);
    }

    session.run(site, "echo edited > vendor/lib/deep/deep.txt");
    assert_mentions(&session.diff(site), "+edited");
    assert_mentions(text(&session.commit(site, json!({}))["summary"]), "is in a submodule");
    let next = Session::from_job(site, &session.close(site)["id"]);
    assert_eq!(next.run(site, READ), "lib\nedited");
    assert_mentions(&next.diff(site), "+edited");
}

#[test]
fn a_session_whose_submodule_others_move_or_replace_misleads_no_later_step_or_commit() {
    let library = Remote::with_files(&[("lib.txt", "lib\n")]);
    let site = Setup::new().tables(&connection("library", "web", &library.url())).start();
    site.remote.set_submodule("vendor/lib", &library.url(), &tip(&library));
    let session = Session::open_with(&site, json!({"branch": "main", "submodules": true}));
    let newer = library.commit("main", &[("lib.txt", "newer\n")]);
    site.remote.set_submodule("vendor/lib", &library.url(), &newer);
    for file in ["a", "b"] {
        session.run(&site, &format!("touch {file}"));
        session.lands(&site);
    }
    assert_eq!(site.remote.git(&["rev-parse", "main:vendor/lib"]), newer);
    assert_eq!(site.printed(&step("cat vendor/lib/lib.txt").with("branch", "main")), "newer");

    site.remote.commit_with("main", |work| {
        git(work, &["rm", "-q", "--cached", "vendor/lib"]);
        std::fs::write(work.join("vendor/lib/own.txt"), "").unwrap();
    });
    for file in ["c", "d"] {
        session.run(&site, &format!("touch {file}"));
        session.commit(&site, json!({}));
    }
    assert_eq!(site.remote.git(&["ls-tree", "--name-only", "main:vendor/lib"]), "own.txt");
}

#[test]
fn submodules_that_hold_each_other_too_deeply_are_refused() {
    let site = Site::start();
    for _ in 0..8 {
        site.remote.set_submodule("self", "./", &tip(&site.remote));
    }
    site.passes(&step(&format!("test -e {}README.md", "self/".repeat(8))));
    site.remote.set_submodule("self", "./", &tip(&site.remote));
    assert_mentions(
        &site.run(&step("true")).error("CHECKOUT_FAILED"),
        "8 submodules inside each other",
    );
}

#[test]
fn container_steps_workflow_nodes_and_a_private_runner_have_submodules_too() {
    let Family { site, library, deep } = Family::start();
    let count = format!("cd repo; {READ} | wc -l");
    let container = Step::container(&count).with("submodules", true);
    assert_mentions(&site.run(&container).error("INVALID_REQUEST"), "needs a checkout");
    assert_eq!(site.result(&container.with("checkout", "main")), 2);

    let nodes = json!({
        "shell": {"type": "shell", "image": busybox(), "command": READ, "submodules": true, "next": "count"},
        "count": {"type": "step", "step": "count", "next": "end"},
    });
    let catalog = format!(
        "[steps.count]\ntype = 'containerStep'\nimage = {:?}\ncheckout = true\nsubmodules = true\ncommand = {count:?}",
        busybox()
    );
    let run = printed_json(&mut Caller::for_site(&site).run(nodes, &catalog));
    assert_eq!(run["result"]["nodes"]["count"]["output"], 2, "{run}");

    let user = User::new();
    let url = site.remote.url();
    let library = library.url();
    let deep = deep.url();
    let flags = ["--repo", &url, "--submodules", "--allow-submodule", &library];
    let refused = user.on_private_runner("shell", &[&flags[..], &["--", READ]].concat()).exits(1);
    assert_mentions(&refused.stderr, "--allow-submodule URL");
    let all = [&flags[..], &["--allow-submodule", &deep, "--", READ]].concat();
    assert_mentions(&user.on_private_runner("shell", &all).exits(0).stderr, "lib\ndeep\n");
}
