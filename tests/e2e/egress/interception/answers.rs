//! A key that the server sends back never reaches the step.

use sandstep_testkit::net::isolated;

use super::fixture::{Api, CREDENTIALS, KEY, step};
use crate::site::assert_mentions;

/// Asks for every echo, keeps all that arrives in files and in the shell's memory, and then searches
/// the environment, every file and that memory. It prints where the key is. The pattern does not
/// match itself.
const SEARCH: &str = r#"
    set +e
    for version in --http1.1 --http2; do
        for route in echo 'echo?coding=gzip' 'echo?coding=deflate' 'echo?coding=br' drip \
            'drip?coding=gzip' encoded last 'last?range=7-99' cut 'redirect?to=/'; do
            SEEN=$SEEN$(send $version --verbose --compressed -H 'TE: trailers' \
                -H "Authorization: Bearer $API_KEY" "https://$HOST/$route" 2>&1 | grep -v '^[>*]')
        done
    done
    echo "$SEEN" >/tmp/seen
    has_key() { grep -aiq -- '-9f27c1d4[e]8b35a6'; }
    has_key </tmp/seen && echo answers
    cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | has_key && echo environment
    find / -path /proc -prune -o -path /sys -prune -o -type f -exec cat {} + 2>/dev/null |
        has_key && echo files
    grep ' rw' /proc/$$/maps >/tmp/maps
    while IFS='- ' read -r start end rest; do
        exec 3</proc/self/mem
        dd bs=4096 skip=$((0x$start / 4096)) count=$(((0x$end - 0x$start) / 4096)) <&3 2>/dev/null
    done </tmp/maps >/tmp/memory
    has_key </tmp/memory && echo memory
    echo "searched $(grep -c sandstep_ /tmp/seen)"
"#;

#[test]
fn step_that_searches_its_environment_files_memory_and_every_echo_never_finds_the_key() {
    isolated(|| {
        let api = Api::start(&format!("{CREDENTIALS}\nsecrets.SECRET_KEY = {{ file = 'key' }}"));
        let outcome = api.run(&format!("HOST=api.example.com\n{SEARCH}"));
        let [summary] = outcome.lines()[..] else { panic!("{}", outcome.printed) };
        let echoes: u32 = summary.trim_start_matches("searched ").parse().expect("a count");
        assert!(echoes > 20, "{summary}");
        let sent = api.server.take_header("authorization");
        assert_eq!(sent, vec![format!("Bearer {KEY}"); 22]);

        // The same search finds a key that is given as a secret.
        let script = format!("HOST=good.example.com API_KEY=$SECRET_KEY\n{SEARCH}");
        let control = api.world.run_step(&step(&script).with("secrets", vec!["SECRET_KEY"]));
        assert_eq!(control.lines()[..4], ["answers", "environment", "files", "memory"]);
    });
}

#[test]
fn echoed_key_becomes_the_placeholder_in_headers_trailers_and_streamed_or_compressed_bodies() {
    isolated(|| {
        let api = Api::with_credentials();
        api.run(
            r#"has() { grep -qiF -- "$1" /tmp/answer || { echo "no $1 in"; cat /tmp/answer; exit 1; }; }
               for version in --http1.1 --http2; do
                   for coding in '' '?coding=gzip' '?coding=deflate'; do
                       ask $version -H 'TE: trailers' -D /tmp/answer -o /tmp/body "$API/echo$coding"
                       cat /tmp/body >>/tmp/answer
                       has "x-echo: Bearer $API_KEY"
                       has "\"authorization\":\"Bearer $API_KEY\""
                       test -n "$coding" || has "x-last: Bearer $API_KEY"
                       test "$(ask $version "$API/drip$coding")" = "Bearer $API_KEY"
                   done
                   get $version -u "me:$API_KEY" $API/echo >/tmp/answer
                   has "Basic $(printf %s "me:$API_KEY" | base64 -w 0)"
                   get $version -H "X-Api-Key: $NAMED_KEY" $API/encoded >/tmp/answer
                   test "$(head -n 1 /tmp/answer)" = "$NAMED_KEY"
                   has "$(printf %s "$NAMED_KEY" | base64 -w 0 | cut -c 1-50)"
               done"#,
        );
    });
}

#[test]
fn key_that_an_earlier_step_left_on_the_server_is_hidden_and_cannot_be_read_in_ranges() {
    isolated(|| {
        let api = Api::with_credentials();
        api.run("ask $API/");
        let outcome = api.run_keyless(
            r#"get $API/last; echo
               get --range 7-10 $API/last; echo
               refusal "$API/last?range=7-10"
               refusal "$API/echo?coding=br"
               get --range 7-10 https://good.example.com/last"#,
        );
        let lines = outcome.lines();
        assert!(lines[0].starts_with("Bearer sandstep_"), "{lines:?}");
        assert_eq!(
            lines[1..],
            [lines[0], "502 unreadable_answer", "502 unreadable_answer", &KEY[..4]]
        );
    });
}

#[test]
fn answer_that_breaks_off_fails_for_the_step_too() {
    isolated(|| {
        let api = Api::with_credentials();
        let outcome = api.run(
            "for version in --http1.1 --http2; do
                 if ask $version $API/cut 2>/dev/null; then exit 1; fi
                 echo
             done",
        );
        assert_mentions(&outcome.printed, "start Bearer");
        assert!(!outcome.printed.contains("fixture"), "{}", outcome.printed);
    });
}
