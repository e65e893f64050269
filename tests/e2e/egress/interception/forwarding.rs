//! `/v1/forward`: a caller's own request, under the rules and the audit of a step's.

use sandstep_testkit::net::isolated;
use sandstep_testkit::{Answer, Signal, wait_for};
use serde_json::json;

use super::fixture::{API, Api, CREDENTIALS, KEY, NAMED_KEY};
use crate::site::assert_mentions;

fn headers<'a>(credential: &'a str, url: &'a str) -> [(&'a str, &'a str); 3] {
    [("Sandstep-Connection", "site"), ("Sandstep-Credential", credential), ("Sandstep-Url", url)]
}

fn forward(api: &Api, method: &str, credential: &str, url: &str, extra: &[(&str, &str)]) -> Answer {
    let own = headers(credential, url);
    api.world.site.runner.request(method, "/v1/forward", &[&own, extra].concat(), b"body").answer()
}

#[test]
fn runner_adds_the_key_hides_its_echo_and_records_the_request() {
    isolated(|| {
        let api = Api::with_credentials();
        let answer =
            forward(&api, "PUT", "API_KEY", &format!("{API}/echo?a=1"), &[("X-Own", "kept")]);
        assert_mentions(&answer.text(), "\"authorization\":\"Bearer sandstep_");
        let request = &api.server.take_requests()[0];
        assert_eq!(
            [&request["method"], &request["url"], &request["body"]],
            ["PUT", "/echo?a=1", "body"]
        );
        assert_eq!(request["headers"]["authorization"], format!("Bearer {KEY}"));
        assert_eq!(
            [&request["headers"]["host"], &request["headers"]["x-own"]],
            ["api.example.com", "kept"]
        );
        assert!(!request.to_string().contains("sandstep"), "{request}");

        let entry = wait_for(|| api.audited_requests().pop().ok_or("no entry".into()));
        assert_eq!([&entry["connection"], &entry["request"]["path"]], ["site", "/echo"]);
        assert_eq!(entry["credentials"], json!(["API_KEY"]));
        assert_eq!(entry["caller"]["pid"], std::process::id());

        forward(&api, "POST", "NAMED_KEY", API, &[]);
        assert_eq!(api.server.take_header("x-api-key"), [NAMED_KEY]);
    });
}

#[test]
fn forwarded_request_obeys_the_callers_the_hosts_the_allowlist_and_the_rules() {
    isolated(|| {
        let rules = "requests.'api.example.com' = ['POST /v1/**']";
        let mut api = Api::start(&format!("{CREDENTIALS}\n{rules}"));
        let allowed = format!("{API}/v1/a");
        for (credential, url, code, cause) in [
            ("OTHER", &*allowed, "CREDENTIAL_NOT_ALLOWED", "has no credential"),
            (
                "API_KEY",
                "https://good.example.com/v1/a",
                "REQUEST_NOT_ALLOWED",
                "is not for good.example.com",
            ),
            ("API_KEY", "http://api.example.com/v1/a", "INVALID_REQUEST", "https://"),
            ("API_KEY", "https://11.0.0.1/v1/a", "INVALID_REQUEST", "host name"),
            ("API_KEY", "https://me@api.example.com/v1/a", "REQUEST_NOT_ALLOWED", "another host"),
            ("API_KEY", "https://api.example.com/v2", "REQUEST_NOT_ALLOWED", "add \"POST /v2\""),
            (
                "API_KEY",
                "https://api.example.com/v1/../v2",
                "REQUEST_NOT_ALLOWED",
                "read as . or ..",
            ),
            ("API_KEY", "https://api.example.com:444/v1/a", "SERVER_FAILED", "(unreachable)"),
        ] {
            assert_mentions(&forward(&api, "POST", credential, url, &[]).error(code), cause);
        }
        forward(&api, "POST", "API_KEY", &allowed, &[("X-Api-Key", "mine")])
            .error("REQUEST_NOT_ALLOWED");
        api.world.site.runner.post("/v1/forward", &json!({})).error("INVALID_REQUEST");
        assert_eq!(forward(&api, "POST", "API_KEY", &allowed, &[]).status, 200);

        api.world.dns.set("api.example.com", &["127.0.0.1"]);
        let refusal = forward(&api, "POST", "API_KEY", &allowed, &[]).error("REQUEST_NOT_ALLOWED");
        assert_mentions(&refusal, "non_public_address");
        api.world.site.reload("egress = ['api.example.com', ", "egress = [");
        let refusal = forward(&api, "POST", "API_KEY", &allowed, &[]).error("REQUEST_NOT_ALLOWED");
        assert_mentions(&refusal, "not_listed");
        api.world.site.reload("egress = [", "caller_uids = []\negress = ['api.example.com', ");
        forward(&api, "POST", "API_KEY", &allowed, &[]).error("CALLER_NOT_ALLOWED");

        assert_eq!(api.take_targets(), ["POST /v1/a"]);
        // The policy has an entry for each of its three versions, and each call above has one.
        wait_for(|| match api.world.site.audit().len() {
            17 => Ok(()),
            count => Err(format!("{count} entries")),
        });
    });
}

#[test]
fn request_that_is_open_when_the_runner_stops_is_recorded() {
    isolated(|| {
        let mut api = Api::with_credentials();
        let url = format!("{API}/events");
        let headers = headers("API_KEY", &url);
        let runner = &mut api.world.site.runner;
        let _open = runner.request("GET", "/v1/forward", &headers, b"").wait_for_first_bytes();
        runner.stop(Signal::SIGTERM);
        assert_eq!(api.audited_requests()[0]["request"]["path"], "/events");
    });
}
