//! Where a key goes, and where it does not.

use sandstep_testkit::net::isolated;
use sandstep_testkit::{HOLD, stdout_of};
use serde_json::json;

use super::fixture::{Api, CREDENTIALS, KEY, NAMED_KEY, step};
use crate::sessions::fixture::Session;
use crate::site::{Setup, assert_mentions, text};
use crate::step::Step;

fn base64(text: &str) -> String {
    let script = "printf %s \"$0\" | base64 -w 0";
    stdout_of(std::process::Command::new("sh").args(["-c", script, text]))
}

#[test]
fn key_replaces_the_placeholder_as_a_bearer_token_in_a_login_and_in_a_named_header() {
    isolated(|| {
        let api = Api::with_credentials();
        for version in ["--http1.1", "--http2"] {
            api.run(&format!(
                r#"ask {version} $API/1 $API/2
                   get {version} -H "Authorization: token $API_KEY" $API/
                   get {version} -u "me:$API_KEY" $API/
                   get {version} -u "$API_KEY:" $API/"#
            ));
            let expected = [
                format!("Bearer {KEY}"),
                format!("Bearer {KEY}"),
                format!("token {KEY}"),
                format!("Basic {}", base64(&format!("me:{KEY}"))),
                format!("Basic {}", base64(&format!("{KEY}:"))),
            ];
            assert_eq!(api.server.take_header("authorization"), expected);

            api.run(&format!(r#"get {version} -H "X-API-Key: $NAMED_KEY" $API/; get $API/"#));
            assert_eq!(api.server.take_header("x-api-key"), [NAMED_KEY, "-"]);
        }
    });
}

#[test]
fn key_is_put_in_no_url_no_body_and_no_other_header() {
    isolated(|| {
        let api = Api::with_credentials();
        let placeholder = api
            .run(
                r#"ask --http1.1 --compressed -H "X-Note: $API_KEY" -H "X-Api-Key: $API_KEY" -d "$API_KEY" -o /dev/null \
                       "$API/$API_KEY?api_key=$API_KEY"
                   echo $API_KEY"#,
            )
            .printed;
        let request = &api.server.take_requests()[0];
        assert_eq!(request["headers"]["authorization"], format!("Bearer {KEY}"));
        assert_eq!(request["headers"]["accept-encoding"], "identity");
        assert_eq!(request.to_string().matches(KEY).count(), 1, "{request}");
        assert_eq!(request.to_string().matches(&placeholder).count(), 5, "{request}");
    });
}

#[test]
fn key_goes_to_no_other_host_port_or_scheme_and_follows_no_redirect() {
    isolated(|| {
        let credential = "credentials.API_KEY = { file = 'key', hosts = ['api.example.com'] }
             credentials.NAMED_KEY = { file = 'named', hosts = ['*.example.com:80'] }";
        let api = Api::start(credential);
        let outcome = api.run(
            r#"ask --location-trusted -o /dev/null "$API/redirect?to=https://good.example.com/"
               refusal -H "Authorization: Bearer $API_KEY" http://api.example.com/
               refusal -H "Authorization: Bearer $NAMED_KEY" $API/
               refusal -H "X-Api-Key: $API_KEY" $API/
               echo $API_KEY"#,
        );
        let [refusals @ .., placeholder] = &outcome.lines()[..] else { panic!("no output") };
        let expected =
            ["403 credential_needs_tls", "403 credential_misplaced", "403 credential_misplaced"];
        assert_eq!(refusals, expected);
        let requests = api.server.take_requests();
        assert_eq!(requests.len(), 2);
        assert_eq!(requests[0]["headers"]["authorization"], format!("Bearer {KEY}"));
        assert_eq!(requests[1]["headers"]["authorization"], format!("Bearer {placeholder}"));
        assert_eq!(requests[1]["url"], format!("/?from=Bearer%20{placeholder}"));
    });
}

#[test]
fn key_that_the_step_brought_along_is_refused_even_if_it_named_no_credential() {
    isolated(|| {
        let api = Api::with_credentials();
        let outcome = api.run(
            r#"own() { refusal -H "Authorization: Bearer $API_KEY" "$@"; }
               refusal -H "Authorization: Bearer their-key" $API/
               refusal -u "$API_KEY:their-key" $API/
               refusal -u "their-key-of-20-bytes:$API_KEY" $API/
               own "$API/?[private.token]=their-key"
               own -H "X-Api-Key: their-key" $API/
               own -H "Private_Token: their-key" $API/
               own "$API/?a=1&access%5Ftoken=their-key"
               own -H "Cookie: session=theirs" $API/"#,
        );
        assert_eq!(outcome.lines(), [&["403 other_key"; 7][..], &["200"]].concat());
        assert_eq!(api.server.take_header("cookie"), ["-"]);

        let earlier_placeholder = api.run("echo $API_KEY").printed;
        let outcome = api.run_keyless(&format!(
            r#"test -z "$API_KEY"
               refusal -H "Authorization: Bearer their-key" $API/
               refusal -H "Authorization: Bearer {earlier_placeholder}" $API/
               status -H "Authorization: Bearer their-key" https://good.example.com/
               status $API/"#
        ));
        assert_eq!(outcome.lines(), ["403 other_key", "403 other_key", "200", "200"]);
        assert_eq!(api.server.take_header("authorization"), ["Bearer their-key", "-"]);
    });
}

#[test]
fn rotated_key_is_used_by_the_next_request_and_the_old_one_stays_hidden() {
    isolated(|| {
        let api = Api::with_credentials();
        let script = format!(
            "ask $API/ >/dev/null; {HOLD}
             test \"$(ask $API/last)\" = \"Bearer $API_KEY\""
        );
        let call = api.world.site.submit(&step(&script));
        let held = api.world.site.runner.held();
        api.write("key", "fixture-rotated-key");
        held.release();
        call.answer().ok();
        let expected = [format!("Bearer {KEY}"), "Bearer fixture-rotated-key".into()];
        assert_eq!(api.server.take_header("authorization"), expected);
    });
}

#[test]
fn key_that_goes_missing_during_a_step_is_a_503_and_sends_nothing() {
    isolated(|| {
        let api = Api::with_credentials();
        let script = format!(
            r#"get $API/before >/dev/null; {HOLD}
               test "$(refusal -H "Authorization: Bearer $API_KEY" $API/)" = "503 credential_unavailable"
               get -H "X-Api-Key: $NAMED_KEY" $API/named >/dev/null"#
        );
        let call = api.world.site.submit(&step(&script));
        let held = api.world.site.runner.held();
        api.write("key", "");
        held.release();
        call.answer().ok();
        // A step that has never seen the key could not recognise it in an answer.
        assert_eq!(api.run_keyless("refusal $API/last").printed, "503 credential_unavailable");
        assert_eq!(api.take_targets(), ["GET /before", "GET /named"]);
        assert_mentions(&api.world.site.runner.log(), "is empty");
    });
}

#[test]
fn credential_that_is_unknown_or_unusable_is_refused_before_the_step_runs() {
    let setup = Setup::new().team(CREDENTIALS);
    let site = setup.start_with(|launch| launch.file("key", KEY).file("named", "two\nlines"));
    let asking_for =
        |name: &str| Step::container("echo \\\"$API_KEY\\\"").with("credentials", vec![name, name]);
    let refusal = site.run(&asking_for("OTHER")).error("CREDENTIAL_NOT_ALLOWED");
    assert_mentions(&refusal, "has no credential \"OTHER\"");
    let refusal = site.run(&asking_for("NAMED_KEY")).error("SECRET_UNAVAILABLE");
    assert_mentions(&refusal, "several lines");
    site.run(&Step::container("true").with("secrets", vec!["API_KEY"])).error("SECRET_NOT_ALLOWED");

    let forged = asking_for("API_KEY").with("env", serde_json::json!({"API_KEY": "forged"}));
    let [first, second] = [(); 2].map(|()| site.run(&forged).ok());
    assert!(text(&first["result"]).starts_with("sandstep_"), "{first}");
    assert_ne!(first["result"], second["result"]);
    assert_eq!(site.job(&first["jobId"])["credentials"], serde_json::json!(["API_KEY"]));
}

#[test]
fn a_session_has_only_the_placeholder_and_each_command_hears_what_it_was_refused() {
    isolated(|| {
        let api = Api::with_credentials();
        let site = &api.world.site;
        let mut fields = step("").body;
        let prelude = fields["command"].take();
        let session = Session::open_with(site, fields);
        let run = |script: &str| {
            session.exec(site, json!({"command": format!("{}\n{script}", text(&prelude))}))
        };

        let refused = run("get https://evil.example.com/");
        assert_eq!(refused["refused"][0]["host"], "evil.example.com", "{refused}");
        let allowed = run("ask -o /dev/null $API/; env");
        assert_eq!((&allowed["exitCode"], allowed.get("refused")), (&json!(0), None), "{allowed}");
        assert!(!text(&allowed["stdout"]).contains(KEY));
        assert_eq!(api.server.take_header("authorization"), [format!("Bearer {KEY}")]);

        let job = session.close(site);
        assert_eq!(job["result"]["egress"]["reached"][0]["host"], "api.example.com", "{job}");
        assert_eq!(api.audited_requests()[0]["jobId"], session.id);
    });
}
