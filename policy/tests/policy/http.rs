//! Credentials and request rules: how they are read, matched and reviewed.

use std::fs;

use sandstep_policy::review::{RiskCode, Usage, UsageOutcome, file_risks, risks, widenings};
use sandstep_policy::{AmbiguousPath, HostName, Policy, RequestMethod, RequestPath, RequestRule};

use crate::{assert_mentions, parse, team};

fn allows(rule: &str, request: &str) -> bool {
    let (method, path) = request.split_once(' ').unwrap();
    let method = RequestMethod::from_wire(method).unwrap();
    RequestRule::parse(rule).unwrap().matches(&method, &RequestPath::parse(path).unwrap())
}

#[test]
fn rule_matches_whole_segments_after_decoding() {
    for (rule, allowed, refused) in [
        ("GET /", "/", "/a"),
        ("get   /a/b", "/a/b /%61/%62", "/a /a/b/ /a/b/c /A/b /a%2Fb /a/b;c"),
        ("GET /a/*", "/a/b /a/b%2Fc /a/b;c", "/a /a/ /a/b/c"),
        ("GET /a/**", "/a/ /a/b /a/b/c", "/a /ab /b/a"),
        ("GET /**", "/ /a /a/b/", ""),
        ("GET /**/refs", "/refs /a/refs /a/refs/refs", "/a/refs/b /arefs"),
        ("GET /*.tgz", "/a.tgz /.tgz", "/a.tgz/b /key;.tgz /key%3B.tgz /a.tgz;b"),
        ("GET /**/*.tgz", "/a/b.tgz", "/key%3F.tgz /key%23/b.tgz"),
        ("GET /a/**", "/a/C%23/b /a/b%3F", ""),
        ("GET /C%23/*", "/C%23/b", "/C/b"),
        ("GET /a*b*a", "/aba /axbxa", "/ab /aa /a"),
        ("GET /a;v=*", "/a;v=1", "/a /a;w=1"),
        ("GET /%2A/é", "/*/%C3%A9", "/a/é"),
    ] {
        for path in allowed.split_whitespace() {
            assert!(allows(rule, &format!("GET {path}")), "{rule} refuses {path}");
            assert!(!allows(rule, &format!("HEAD {path}")), "{rule} allows HEAD");
        }
        for path in refused.split_whitespace() {
            assert!(!allows(rule, &format!("GET {path}")), "{rule} allows {path}");
        }
    }
    assert!(allows("* /a", "DELETE /a"));
}

#[test]
fn path_with_more_than_one_reading_is_refused() {
    use AmbiguousPath::*;
    let dots = "/.. /a/./b /%2e%2E /.%2e/ /..;/a /.;a /..%3Bx /..%3F /a%2F..%2Fb /a%2F.. /...%20 /%EF%BC%8E%EF%BC%8E";
    for (paths, cause) in [
        (dots, DotSegment),
        ("// /a//b /a/;/b", EmptySegment),
        ("/a\\b /%5c /%00 /a%0Ab /%7F", Character),
        ("/% /%2 /%zz /%u002e /%c0%ae /%ff", Encoding),
        ("/%252e /%252F /%25%32%65 /%25u002e", DoubleEncoding),
        ("* a", NoSlash),
        (&"/a".repeat(257), TooLong),
    ] {
        for path in paths.split(' ') {
            assert_eq!(RequestPath::parse(path), Err(cause), "{path}");
        }
    }
    for path in "/ /a/ /.well-known /a..b /@a%2Fb /100%25 /a%20b /https%3A%2F%2Fa /a;b=c".split(' ')
    {
        assert!(RequestPath::parse(path).is_ok(), "{path}");
    }
}

/// A URL parser stands in for the server.
#[test]
fn accepted_path_stays_under_its_prefix_and_the_offered_rule_allows_it() {
    let pieces = [
        "/", "/", ".", "%2e", "%2F", "%25", "2e", ";", "\\", "a", "*", "\"", "é", "%20", "%3F",
        "%5C",
    ];
    let rules = team("requests.'a.example' = []");
    let host = HostName::parse("a.example").unwrap();
    let method = RequestMethod::parse("GET").unwrap();
    let mut random = fastrand::Rng::with_seed(17);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let tail: String = (0..random.usize(..7)).filter_map(|_| random.choice(pieces)).collect();
        let text = format!("/top/{tail}");
        let Ok(path) = RequestPath::parse(&text) else { continue };
        accepted += 1;
        let decoded = percent_encoding::percent_decode_str(&text).decode_utf8().unwrap();
        for reading in [&text, &*decoded] {
            let resolved = url::Url::parse(&format!("https://a.example{reading}")).unwrap();
            assert_eq!(
                resolved.path().matches('/').count(),
                reading.split('?').next().unwrap().matches('/').count(),
                "{text}"
            );
            assert!(resolved.path().starts_with("/top/"), "{text}");
        }
        let offered = rules.http().admit_request(&host, 443, &method, &path).unwrap_err().rule;
        assert!(offered.is_ascii() && !offered.contains(['"', '\\', '*']), "{offered}");
        assert!(RequestRule::parse(&offered).unwrap().matches(&method, &path), "{offered}");
    }
    assert!(accepted > 5000, "{accepted}");
}

#[test]
fn hosts_are_matched_as_in_egress_and_the_rules_of_all_matching_keys_count() {
    let team = team(
        "credentials.KEY = { file = 'key', hosts = [' API.Example.com. ', '*.b.example:8443'] }
         requests = { '*.example.com' = ['GET /**'], 'api.example.com:443' = ['POST /a'] }",
    );
    let name = |text| HostName::parse(text).unwrap();
    let intercepts = |host, port| team.http().intercepts(&name(host), port);
    assert!(intercepts("api.example.com", 22) && intercepts("a.b.example", 8443));
    assert!(!intercepts("example.com", 443) && !intercepts("a.b.example", 443));

    let admits = |host, port, method| {
        let method = RequestMethod::parse(method).unwrap();
        let path = RequestPath::parse("/a").unwrap();
        team.http().admit_request(&name(host), port, &method, &path).is_ok()
    };
    assert!(admits("api.example.com", 443, "GET") && admits("api.example.com", 443, "POST"));
    assert!(!admits("api.example.com", 80, "POST") && !admits("www.example.com", 443, "POST"));
    assert!(admits("a.b.example", 8443, "DELETE"));
}

#[test]
fn mistake_is_named_with_its_line_and_without_a_key() {
    let credential = |fields: &str| format!("credentials.KEY = {{ file = 'key', {fields} }}");
    let rule = |text: &str| format!("requests.'a.example' = [{text:?}]");
    for (line, cause) in [
        (credential("hosts = []"), "has no hosts"),
        (credential("hosts = ['10.0.0.1']"), "is an address"),
        (credential("hosts = ['https://a.example/v1']"), "it is a URL"),
        (credential("hosts = ['a.example'], header = 'Host'"), "cannot carry a key"),
        (credential("hosts = ['a.example'], header = 'X-Key: hidden'"), "cannot carry a key"),
        (credential("hosts = ['a.example']") + "\nsecrets.KEY.file = 'b'", "remove the secret"),
        ("credentials.KEY.file = 'key'".into(), "hosts"),
        (rule("/v1"), "write a method and a path"),
        (rule("GET https://a.example/v1"), "write a method and a path"),
        (rule("GET,POST /v1"), "write one method"),
        (rule("TRACE /"), "always refused"),
        (rule("GET /a?key=hidden"), "match only the path"),
        (rule("GET /a**"), "within a segment"),
        (rule("GET /a/../b"), "could match no request"),
        ("requests = { 'a.example' = [], 'A.example' = [] }".into(), "given twice"),
        ("max_requests = 0".into(), "a whole number from 1"),
        ("max_upload_bytes = 'lots'".into(), "a size from"),
    ] {
        let error = parse(&format!("[teams.web]\n{line}")).unwrap_err();
        assert_eq!(error.line(), Some(3), "{error}");
        assert_mentions(&error, &[cause]);
        assert!(!error.to_string().contains("hidden"), "{error}");
    }
}

#[test]
fn diff_names_what_widened_and_nothing_that_narrowed() {
    let key = |rest: &str| format!("credentials.KEY = {{ file = 'key', {rest} }}");
    let rules = |rules: &str| format!("requests.'a.example' = [{rules}]");
    for (old, new, expected) in [
        (rules("'GET /a/*'"), rules("'GET /a/**'"), "may send \"GET /a/**\" to \"a.example\""),
        (rules("'GET /a/**'"), rules("'GET /a/*/b', 'GET /a/c'"), ""),
        (rules("'* /a'"), rules("'PUT /a'"), ""),
        (String::new(), rules("'* /**'"), ""),
        (rules(""), String::new(), "may send any request to \"a.example\""),
        (
            rules(""),
            rules("") + "\nrequests.'*.example' = ['PUT /']",
            "may send \"PUT /\" to \"a.example\"",
        ),
        (key("hosts = ['a.example']"), String::new(), "may send keys of its own to \"a.example\""),
        (
            key("hosts = ['a.example:443']"),
            key("hosts = ['a.example']"),
            "may send /etc/sandstep/key as KEY to \"a.example\", in authorization",
        ),
        ("max_upload_bytes = '1m'".into(), String::new(), "rises from 1m to no limit"),
    ] {
        let [old, new] = [old, new].map(|team| parse(&format!("[teams.web]\n{team}")).unwrap());
        let messages: Vec<_> =
            widenings(&old, &new).into_iter().map(|found| found.message).collect();
        assert_eq!(messages.join("; "), expected);
    }
}

#[test]
fn check_warns_of_a_secret_that_could_be_a_credential_and_of_rules_with_no_effect() {
    use RiskCode::*;
    let listed = "egress = ['a.example.com']";
    let rules = "requests.'a.example.com' = []";
    let credential =
        |host: &str| format!("credentials.KEY = {{ file = 'key', hosts = ['{host}'] }}");
    for (team, expected) in [
        (format!("{listed}\nsecrets.MODEL_API_KEY.file = 'a'"), &[SecretCouldBeCredential][..]),
        (format!("{listed}\nsecrets.npm_token.file = 'a'"), &[SecretCouldBeCredential]),
        (format!("{listed}\nsecrets = {{ PGPASSWORD.file = 'a', SSH_KEY.file = 'b' }}"), &[]),
        ("secrets.API_KEY.file = 'a'".into(), &[]),
        (format!("{listed}\n{rules}\n{}", credential("a.example.com")), &[]),
        (format!("{listed}\n{}", credential("b.example.com")), &[IdleEgressSetting]),
        (format!("{listed}\nmax_requests = 5"), &[IdleEgressSetting]),
        (format!("{listed}\n{}", credential("*.com")), &[PublicSuffixWildcard]),
        (format!("egress = ['a.example.com', '11.0.0.1']\n{rules}"), &[RulesCanBeBypassed]),
        (
            format!("{listed}\n{}\nsecrets.S.file = 'key'", credential("a.example.com")),
            &[CredentialGivenToSteps],
        ),
    ] {
        let found = risks(&parse(&format!("[teams.web]\n{team}")).unwrap());
        assert_eq!(Vec::from_iter(found.iter().map(|risk| risk.code)), expected, "{team}");
    }
}

#[test]
fn key_is_read_as_people_save_it_and_an_unusable_one_is_reported() {
    let directory = tempfile::tempdir().unwrap();
    let text = "version = 1\nteams.web.credentials.KEY = { file = 'key', hosts = ['a.example'] }";
    let policy = Policy::parse(text, directory.path()).unwrap();
    let credential = policy.team("web").unwrap().admit_credential("KEY").unwrap();
    let file = directory.path().join("key");
    assert_eq!(file_risks(&policy)[0].code, RiskCode::FileMissing);
    for saved in ["the-key", "\u{feff}the-key\r\n", "  the-key \n\n"] {
        fs::write(&file, saved).unwrap();
        assert_eq!(credential.read_key().unwrap().expose(), "the-key");
    }
    for (saved, cause) in [
        ("a\r\nInjected: b", "several lines"),
        ("abc", "from 4 bytes"),
        (&"k".repeat(9000), "8 KiB"),
    ] {
        fs::write(&file, saved).unwrap();
        assert_mentions(credential.read_key().unwrap_err(), &[cause]);
    }
    assert!(file_risks(&policy).iter().any(|risk| risk.code == RiskCode::FileMalformed));
}

#[test]
fn suggestion_merges_many_names_but_never_the_first_segment_of_a_write() {
    let mut usage = Usage::default();
    let mut record =
        |method, path: &str| usage.request("web", "a.example", method, path, UsageOutcome::Used);
    for n in 0..9 {
        record("GET", &format!("/name{n}"));
        record("GET", &format!("/name{n}/-/name{n}.tgz"));
        record("PUT", &format!("/{n}"));
    }
    for path in ["/", "/a/***", "/cut…", "/a/../b", "/\"", "/*"] {
        record("GET", path);
    }
    let suggestion = usage.suggest(None);
    let rules = &suggestion.teams["web"].requests["a.example"];
    assert_eq!(rules[..4], ["GET /", "GET /*", "GET /*/-/*", "PUT /0"]);
    assert_eq!([rules.len() as u64, suggestion.left_out], [12, 5]);
    parse(&suggestion.to_string()).unwrap();
}

#[test]
fn user_of_a_login_is_the_listed_one_or_else_too_short_to_be_a_key() {
    let long = "robot-with-a-long-name";
    let team = team(&format!(
        "credentials.ANY = {{ file = 'key', hosts = ['a.example'] }}
         credentials.ONE = {{ file = 'key', hosts = ['a.example'], user = '{long}' }}"
    ));
    let admitted = |name| {
        let credential = team.admit_credential(name).unwrap();
        ["x-access-token", "a.long.name@example.com", long].map(|user| credential.admits_user(user))
    };
    assert_eq!([admitted("ANY"), admitted("ONE")], [[true, true, false], [false, false, true]]);
}
