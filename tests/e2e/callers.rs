//! Teams that are limited to some users and groups, called by real processes of those users.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use nix::unistd::getegid;
use sandstep_testkit::{HOLD, as_root, stdout_of, wait_for};
use serde_json::{Value, json};

use crate::memory::allow_many_connections;
use crate::sessions::fixture::Session;
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{Step, busybox};

/// A uid, a primary group and one other group.
type User = (u32, u32, u32);

const WEB: User = (61_001, 61_001, 61_001);
const SHOP: User = (61_002, 61_002, 61_900);
const SHOP_BY_PRIMARY_GROUP: User = (61_003, 61_900, 61_003);

fn site() -> Site {
    let own = nix::unistd::geteuid();
    let shop = format!(
        "[teams.shop]\nimages = [{:?}]\ncaller_gids = [61900]\n\
         [connections.shop]\nteam = \"shop\"\nurl = \"/dev/null\"",
        busybox()
    );
    Setup::new().team(&format!("caches = true\ncaller_uids = [61001, {own}]")).tables(&shop).start()
}

fn curl(site: &Site, (uid, gid, group): User, path: &str, more: &[&str]) -> String {
    stdout_of(
        as_root("setpriv")
            .args([format!("--reuid={uid}"), format!("--regid={gid}")])
            // The socket belongs to the runner's group.
            .arg(format!("--groups={group},{}", getegid()))
            .args(["curl", "--silent", "--show-error", "--noproxy", "*", "--unix-socket"])
            .arg(site.runner.socket())
            .arg(format!("http://localhost{path}"))
            .args(more),
    )
}

fn ask(site: &Site, user: User, path: &str, more: &[&str]) -> Value {
    serde_json::from_str(&curl(site, user, path, more)).expect("the answer is JSON")
}

fn run(site: &Site, user: User, connection: &str, command: &str) -> Value {
    let step = Step::container(command).with("connection", connection);
    ask(site, user, step.route, &["-H", "Idempotency-Key: same", "-d", &step.body.to_string()])
}

#[test]
fn caller_cannot_run_as_another_team() {
    let site = site();
    assert_eq!(run(&site, WEB, "site", "echo 1")["result"], 1);
    // The key is the same, and belongs to each team apart.
    assert_eq!(run(&site, SHOP, "shop", "echo 2")["result"], 2);
    assert_eq!(run(&site, SHOP_BY_PRIMARY_GROUP, "shop", "echo 2")["result"], 2);
    assert_eq!(run(&site, SHOP, "site", "echo 1")["error"]["code"], "CALLER_NOT_ALLOWED");
    assert_eq!(run(&site, WEB, "shop", "echo 2")["error"]["code"], "CALLER_NOT_ALLOWED");
    // Not even the runner's own user is let in unless it is listed.
    site.run(&Step::container("true").with("connection", "shop")).error("CALLER_NOT_ALLOWED");

    let refusal = site.audit().into_iter().find(|entry| entry["event"] == "refused").unwrap();
    assert_eq!((&refusal["caller"]["uid"], &refusal["team"]), (&json!(SHOP.0), &json!("web")));
}

#[test]
fn caller_cannot_see_or_cancel_another_teams_jobs() {
    let mut site = site();
    let ended = site.run(&Step::container("echo 7")).ok();
    let call = site.submit(&Step::container(&format!("{HOLD}; echo 8")));
    let held = site.runner.held();
    let running = format!("/v1/jobs/{}", text(&site.jobs()[0]["id"]));
    let job = format!("/v1/jobs/{}", text(&ended["jobId"]));
    let log = format!("/v1/artifacts/{}", text(&ended["artifactId"]));

    assert_eq!(curl(&site, WEB, &log, &[]), "7");
    assert_eq!(ask(&site, WEB, &job, &[])["result"], ended);
    for (path, method) in
        [(&job, "GET"), (&log, "GET"), (&running, "GET"), (&running, "DELETE"), (&job, "DELETE")]
    {
        assert_eq!(ask(&site, SHOP, path, &["-X", method])["error"]["code"], "NOT_FOUND", "{path}");
    }
    for (query, count) in [("", 2), ("?state=running", 1), ("?state=passed&connection=site", 1)] {
        let listed = |user| ask(&site, user, &format!("/v1/jobs{query}"), &[])["jobs"].take();
        assert_eq!((listed(WEB).as_array().unwrap().len(), listed(SHOP)), (count, json!([])));
    }
    let seen = curl(&site, SHOP, "/v1/policy", &[]) + &curl(&site, SHOP, "/metrics", &[]);
    assert!(seen.contains("shop") && !seen.contains("web") && !seen.contains("site"), "{seen}");
    held.release();
    assert_eq!(call.answer().ok()["result"], 8);

    // A team that has left the policy does not open its jobs to everyone.
    site.reload("team = \"web\"", "team = \"renamed\"");
    site.reload("[teams.web]", "[teams.renamed]");
    assert_eq!(ask(&site, SHOP, &job, &[])["error"]["code"], "NOT_FOUND");
    assert_eq!(site.job(&ended["jobId"])["team"], "web");
}

#[test]
fn caller_cannot_see_or_clear_another_teams_caches() {
    let site = site();
    site.passes(&Step::shell("touch ~/a").with("cache", "deps"));
    for method in ["GET", "DELETE"] {
        assert_eq!(ask(&site, SHOP, "/v1/caches", &["-X", method])["caches"], json!([]));
        let named = ask(&site, SHOP, "/v1/caches?connection=site", &["-X", method]);
        assert_eq!(named["error"]["code"], "CALLER_NOT_ALLOWED");
        assert_eq!(ask(&site, WEB, "/v1/caches", &["-X", method])["caches"][0]["name"], "deps");
    }
    assert_eq!(ask(&site, WEB, "/v1/caches", &[])["caches"], json!([]));
}

#[test]
fn user_who_takes_every_connection_does_not_lock_out_another() {
    allow_many_connections();
    let site = site();
    let head = b"GET /v1/health HTTP/1.1\r\n";
    let connect = || {
        let mut stream = UnixStream::connect(site.runner.socket()).expect("connect");
        // The runner may have turned it away already.
        let _ = stream.write_all(head);
        stream
    };
    let crowd: Vec<UnixStream> = (0..2600).map(|_| connect()).collect();
    assert_eq!(ask(&site, SHOP, "/v1/health", &[])["status"], "ok");
    let mut refusal = Vec::new();
    let _ = (&crowd[crowd.len() - 1]).read_to_end(&mut refusal);
    assert_mentions(&String::from_utf8_lossy(&refusal), "QUEUE_FULL");

    drop(crowd);
    wait_for(|| {
        let mut stream = connect();
        let _ = stream.write_all(b"Host: x\r\nConnection: close\r\n\r\n");
        let answer = io::read_to_string(stream).unwrap_or_default();
        if answer.starts_with("HTTP/1.1 200") { Ok(()) } else { Err(answer) }
    });
}

#[test]
fn caller_cannot_use_watch_or_start_from_another_teams_session() {
    let site = site();
    let session = Session::open(&site);
    let id = text(&session.id);
    let exec = ["-d", r#"{"command": "true"}"#];
    let from_job = json!({"connection": "shop", "fromJob": id}).to_string();
    let requests: [(String, &[&str]); 12] = [
        (session.route(""), &[]),
        (session.route("/exec"), &exec),
        (session.route("/commands"), &[]),
        (session.route("/commands/1"), &["-X", "DELETE"]),
        (session.route("/commands/1/stdin"), &["-d", "x"]),
        (session.route("/files?path=README.md"), &[]),
        (session.route("/files?path=README.md"), &["-X", "PUT", "-d", "x"]),
        (session.route("/diff"), &[]),
        (session.route("/commit"), &["-d", "{}"]),
        (session.route(""), &["-X", "DELETE"]),
        (format!("/v1/jobs/{id}/events"), &[]),
        ("/v1/sessions".to_owned(), &["-d", &from_job]),
    ];
    assert_eq!(ask(&site, WEB, &session.route("/exec"), &exec)["exitCode"], 0);
    for (route, more) in requests {
        assert_eq!(ask(&site, SHOP, &route, more)["error"]["code"], "NOT_FOUND", "{route}");
    }
    assert_eq!(ask(&site, SHOP, "/v1/sessions", &[])["sessions"], json!([]));
    assert_eq!(ask(&site, SHOP, &format!("/v1/jobs?idPrefix={id}"), &[])["jobs"], json!([]));
    assert_eq!(ask(&site, WEB, "/v1/sessions", &[])["sessions"][0]["sessionId"], id);
}
