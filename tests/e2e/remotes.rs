//! One pass over each way to reach a repository, and the credentials that it takes.

use std::fs;

use sandstep_testkit::HOLD;
use sandstep_testkit::git::{GitDaemon, HttpServer, SshServer, git};

use crate::site::{Setup, Site, assert_mentions, repository, text};
use crate::step::{BRANCH, Step};

#[track_caller]
fn assert_step_lands(site: &Site) {
    let output = site.passes(&Step::shell("cp README.md copy"));
    assert_eq!(output["committedSha"], site.remote.tip(BRANCH).expect("the branch exists"));
    assert_eq!(site.remote.read(BRANCH, "copy"), "hello\n");
}

fn over_https() -> (Site, HttpServer) {
    let remote = repository();
    let server = HttpServer::https(&remote);
    let keys = format!("token_file = {:?}\nca_file = {:?}", server.token_file(), server.ca_file());
    (Setup::on(remote).url(server.url()).connection(&keys).start(), server)
}

#[test]
fn https_works_with_a_token_and_a_private_authority() {
    let (site, server) = over_https();
    assert_step_lands(&site);

    server.require_token("a newer token");
    let message = site.run(&Step::shell("true")).error("CHECKOUT_FAILED");
    assert!(!message.contains(HttpServer::TOKEN), "{message}");
}

#[test]
fn https_server_of_an_unknown_authority_gets_no_token() {
    let remote = repository();
    let server = HttpServer::https(&remote);
    let keys = format!("token_file = {:?}", server.token_file());
    let site = Setup::on(remote).url(server.url()).connection(&keys).start();
    assert_mentions(&site.run(&Step::shell("true")).error("CHECKOUT_FAILED"), "certificate");
    assert_eq!(server.tokens_seen(), [""; 0]);
}

#[test]
fn ssh_works_with_a_key_and_only_for_the_known_host_key() {
    let remote = repository();
    let server = SshServer::serve(&remote);
    let stranger = SshServer::serve(&remote);
    let keys = format!("ssh_key_file = {:?}\nknown_hosts_file = \"hosts\"", server.key_file());
    let known = |key: String| format!("{} {key}\n", server.host_pattern());

    let misled = Setup::new().url(server.url()).connection(&keys);
    let misled = misled.start_with(|launch| launch.file("hosts", known(stranger.host_key())));
    assert_mentions(&misled.run(&Step::shell("true")).error("CHECKOUT_FAILED"), "host key");

    let site = Setup::on(remote).url(server.url()).connection(&keys);
    assert_step_lands(&site.start_with(|launch| launch.file("hosts", known(server.host_key()))));
}

#[test]
fn git_protocol_works() {
    let remote = repository();
    let server = GitDaemon::serve(&remote);
    assert_step_lands(&Setup::on(remote).url(server.url()).start());
}

#[test]
fn local_path_works_bare_or_not() {
    assert_step_lands(&Site::start());

    let remote = repository();
    let work_tree = remote.work_tree();
    let site = Setup::on(remote).url(work_tree.display().to_string()).start();
    let output = site.passes(&Step::shell("cp README.md copy"));
    assert_eq!(output["committedSha"], git(&work_tree, &["rev-parse", BRANCH]));
    assert_eq!(git(&work_tree, &["status", "--porcelain"]), "");
}

#[test]
fn no_credential_enters_the_sandbox_or_any_record() {
    let (site, server) = over_https();
    let dump = "env; cat /proc/[0-9]*/cmdline /proc/mounts; find /workspace /tmp /etc -type f |
        xargs strings";
    let call = site.submit(&Step::shell(&format!("{dump}; touch new; {HOLD}")));
    let held = site.runner.held();
    let settings = held.container.settings();
    held.release();
    let output = call.answer().ok();
    assert_eq!(output["passed"], true, "{output}");

    let seen_inside = site.artifact(&output["artifactId"]).text();
    assert_mentions(&seen_inside, "repositoryformatversion");
    assert!(server.tokens_seen().iter().any(|token| token == HttpServer::TOKEN));
    let token = fs::read_to_string(server.token_file()).unwrap();
    for (place, content) in [
        ("the sandbox", seen_inside),
        ("the container's settings", settings),
        ("the answer", output.to_string()),
        ("the job", site.job(&output["jobId"]).to_string()),
        ("the policy's view", site.runner.get("/v1/policy").text()),
        ("the runner's log", site.runner.log()),
        ("the commit", site.remote.git(&["cat-file", "commit", text(&output["committedSha"])])),
    ] {
        assert!(!content.contains(token.trim()), "the token is in {place}");
    }
}
