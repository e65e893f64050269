//! Request rules, and the ways in which a step might get past them.

use sandstep_testkit::Image;
use sandstep_testkit::git::{Authority, HttpServer};
use sandstep_testkit::net::{Server, isolated};

use super::fixture::{Api, keyless_step};
use crate::egress::world::{GOOD, World, egress_step};
use crate::site::{Setup, assert_mentions, repository, text};
use crate::step::{BRANCH, SHELL, Step};

const RULES: &str =
    "requests.'api.example.com' = ['POST /v1/send', 'GET /public/**', 'get /files/*.txt']";

#[test]
fn only_a_listed_method_and_path_reaches_the_server_with_or_without_tls() {
    isolated(|| {
        let api = Api::start(RULES);
        for client in ["--http1.1 $API", "--http2 $API", "http://api.example.com"] {
            let outcome = api.run_keyless(&format!(
                "status -H 'Authorization: any' -d hi {client}'/v1/send?to=/../x'
                 status {client}/public/@scope%2Fname
                 refusal {client}/v1/send
                 refusal -X DELETE {client}/public/a
                 refusal {client}/publicity
                 refusal {client}'/files/secret;.txt'"
            ));
            assert_eq!(outcome.lines(), [&["200"; 2][..], &["403 request_not_listed"; 4]].concat());
            assert_eq!(api.take_targets(), ["POST /v1/send?to=/../x", "GET /public/@scope%2Fname"]);
        }
    });
}

#[test]
fn refusal_names_the_rule_in_its_body_and_in_the_summary_and_that_rule_allows_the_request() {
    isolated(|| {
        let mut api = Api::start(RULES);
        let remedy = r#"add "PUT /a%2Ab/%22" to the team's requests for "api.example.com""#;
        let request = r#"-X PUT "$API/a*b/%22?secret=1""#;
        let shell =
            |script: &str| Step { route: SHELL, ..keyless_step(script) }.with("branch", BRANCH);
        assert_mentions(&api.run_keyless(&format!("send {request}")).printed, remedy);

        let passed = api.world.site.passes(&shell(&format!("status {request}")));
        assert_mentions(text(&passed["summary"]), remedy);
        assert_eq!(passed["egress"]["refused"][0]["request"], "PUT /a%2Ab/%22");
        let failed = api.world.site.fails(&shell(&format!("get {request}")));
        assert_mentions(text(&failed["summary"]), remedy);
        let error =
            api.world.site.run(&keyless_step(&format!("get {request}"))).error("STEP_FAILED");
        assert_mentions(&error, remedy);

        api.world.site.reload("'POST /v1/send'", "'PUT /a%2Ab/%22'");
        let passed = api.world.site.passes(&shell(&format!("get {request}")));
        assert_eq!(passed["summary"], "shell step passed (exit 0; 0 files changed)");
    });
}

#[test]
fn request_that_a_server_could_read_differently_is_refused() {
    isolated(|| {
        let api = Api::start("requests.'api.example.com' = ['* /public/**']");
        let paths = "../x %2e%2E/x .%2e/x /x '..;/x' %252e%252e/x a%2F..%2F..%2Fx ..%5Cx %00 %c0%ae 'a?_method=PUT'";
        let outcome = api.run_keyless(&format!(
            "for version in --http1.1 --http2; do
                 for path in {paths}; do refusal $version $API/public/$path; done
                 for header in X-HTTP-Method-Override:PUT X_Original_URL:/x X-Forwarded-Host:x; do
                     refusal $version -H $header $API/public/a
                 done
                 refusal $version -H 'Authorization: a' -H 'Authorization: b' $API/public/a
                 refusal $version -X TRACE $API/public/a
                 refusal $version -X delete $API/public/a
             done
             refusal --http2 http://api.example.com/public/a
             status -X DELETE $API/public/a...b/100%25"
        ));
        assert_eq!(outcome.lines(), [&["403 ambiguous_request"; 35][..], &["200"]].concat());
        assert_eq!(api.take_targets(), ["DELETE /public/a...b/100%25"]);
    });
}

#[test]
fn request_cannot_be_hidden_in_another() {
    isolated(|| {
        let api = Api::start(RULES);
        let outcome = api.run_keyless(
            r#"raw() { printf "$1" | nc api.example.com 80 | grep -a ^HTTP/1 | cut -d ' ' -f 2 | xargs; }
               host='Host: api.example.com\r\n'
               hidden="DELETE /x HTTP/1.1\r\n$host\r\n"
               post="POST /v1/send HTTP/1.1\r\n$host"
               raw "GET /public/a HTTP/1.1\r\n$host\r\n$hidden"
               raw "GET /public/b HTTP/1.1\r\n${host}Transfer-Encoding: chunked\r\n\r\n2d\r\n$hidden\r\n0\r\n\r\n"
               raw "${post}Connection: content-length\r\nContent-Length: 45\r\n\r\n$hidden"
               raw "${post}Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"
               raw "${post}Content-Length: 0\r\nContent-Length: 45\r\n\r\n$hidden"
               raw "${post}Host: good.example.com\r\n\r\n"
               raw "CONNECT api.example.com:80 HTTP/1.1\r\n$host\r\n"
               raw "${post}Content-Length: 50\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n$hidden" >/dev/null"#,
        );
        assert_eq!(outcome.lines(), ["200 403", "200", "200", "403", "400", "403", "403"]);
        let targets = api.take_targets();
        assert_eq!(targets[..3], ["GET /public/a", "GET /public/b", "POST /v1/send"]);
        assert!(!targets.contains(&"DELETE /x".into()), "{targets:?}");
    });
}

#[test]
fn another_site_cannot_be_fronted_through_an_intercepted_host() {
    isolated(|| {
        let api = Api::start(RULES);
        let outcome = api.run_keyless(
            "for version in --http1.1 --http2; do
                 refusal $version -H 'Host: neighbour.example.com' $API/public/a
                 refusal $version -H 'Host: api.example.com:8443' $API/public/a
                 status $version -H 'Host: API.example.com.:443' $API/public/a
             done
             refusal --http1.1 --request-target https://neighbour.example.com/public/a $API
             no get --insecure --connect-to ::api.example.com: https://neighbour.example.com/public/a",
        );
        let each_version = ["403 host_mismatch", "403 host_mismatch", "200"];
        assert_eq!(
            outcome.lines(),
            [&each_version[..], &each_version, &each_version[..1]].concat()
        );
        assert_eq!(api.server.take_requests().len(), 2);
        assert_eq!(outcome.refused(), ["api.example.com:443 host_mismatch"; 2]);
    });
}

#[test]
fn only_http_reaches_an_intercepted_port_in_every_egress_mode() {
    isolated(|| {
        let team = "egress = ['api.example.com']
                    egress_mode = 'off'
                    requests = { 'api.example.com:443' = [], 'api.example.com:22' = [] }";
        let api = Api::on_network(team, "");
        let [intercepted, other] =
            [22, 23].map(|port| Server::start_after_first_byte(&format!("{GOOD}:{port}"), drop));
        let outcome = api.run_keyless(
            "refusal $API/
             for port in 22 23; do printf 'SSH-2.0-client\\r\\n' | nc api.example.com $port >/dev/null 2>&1 || true; done",
        );
        assert_eq!(outcome.printed, "403 request_not_listed");
        assert_eq!(outcome.refused()[0], "api.example.com:22 not_http");
        assert_eq!([intercepted.connections_with_data(), other.connections_with_data()], [0, 1]);
    });
}

/// The block of the manual that follows this heading.
fn recipe(heading: &str) -> &'static str {
    let page = include_str!("../../../../docs/credentials.md");
    let (_, section) = page.split_once(&format!("# {heading}\n")).expect("the heading");
    let (_, block) = section.split_once("```toml\n[teams.web]\n").expect("a block");
    block.split_once("```").expect("its end").0
}

#[test]
fn git_clones_with_a_token_that_it_never_holds_and_the_recipe_stops_its_push() {
    isolated(|| {
        let remote = repository();
        let server = HttpServer::https_under(&remote, Authority::generate(), "DNS:git.example.com");
        let team = format!(
            "{}\nca_file = {:?}\nprivate_ranges = ['127.0.0.1']",
            recipe("Read-only git").replace("acme/", "").replace("secrets/", ""),
            server.ca_file()
        );
        let mut world = World::start_with(Setup::new().team(&team), |launch| {
            launch.file("git-token", HttpServer::TOKEN)
        });
        world.dns.set("git.example.com", &["127.0.0.1"]);
        let helper = "/usr/lib/git-core/git-remote-https";
        let image = Image::busybox().program("git").host_tree(helper).build("git-https");
        let url = server.url().replace("127.0.0.1", "git:$GIT_TOKEN@git.example.com");
        let step = |push: &str| {
            let script = format!(
                "git clone --quiet {url} /tmp/clone 2>/dev/null; cd /tmp/clone; cat README.md
                 git -c user.name=A -c user.email=a@example.com commit --quiet --allow-empty -m new
                 {push} git push --quiet origin HEAD:new"
            );
            egress_step(&script).image(&image).with("credentials", vec!["GIT_TOKEN"])
        };

        let outcome = world.run_step(&step("no"));
        assert_eq!(outcome.printed, "hello");
        assert_eq!(outcome.egress["refused"][0]["request"], "POST /repo.git/git-receive-pack");
        assert!(remote.tip("new").is_none());

        world.site.reload("git-upload-pack\"", "git-*-pack\"");
        world.run_step(&step(""));
        assert!(remote.tip("new").is_some());
    });
}
