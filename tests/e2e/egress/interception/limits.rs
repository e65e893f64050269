//! The team's caps on requests and uploads, and the bounds on what a step can cost the runner.

use sandstep_testkit::net::isolated;

use super::fixture::{Api, CREDENTIALS, step};
use crate::egress::clients::node_image;

const MEGABYTE: u64 = 1_000_000;

#[test]
fn max_requests_counts_each_step_by_itself_over_all_of_its_connections() {
    isolated(|| {
        let api = Api::start(&format!("{CREDENTIALS}\nmax_requests = 3"));
        for _ in 0..2 {
            let outcome = api.run(
                "refusal --http1.1 $API/; refusal -X TRACE $API/; refusal $API/
                 refusal $API/; refusal $API/; refusal https://good.example.com/",
            );
            let over = "403 too_many_requests";
            assert_eq!(
                outcome.lines(),
                ["200 ", "403 ambiguous_request", "200 ", over, over, "200"]
            );
            assert_eq!(outcome.egress["refused"][1]["count"], 2);
        }
        assert_eq!(api.audited_requests().len(), 6);
    });
}

#[test]
fn max_upload_bytes_counts_bodies_of_known_and_unknown_length_and_headers() {
    isolated(|| {
        let api = Api::start(&format!("{CREDENTIALS}\nmax_upload_bytes = '1m'"));
        let file = "dd if=/dev/zero of=/tmp/file bs=1k count=600 2>/dev/null";
        for version in ["--http1.1", "--http2"] {
            for upload in ["-T /tmp/file", "-H Expect: -T /tmp/file", "-T -"] {
                let request = format!("refusal {version} {upload} $API/up </tmp/file");
                let outcome = api.run(&format!("{file}; {request}; {request}"));
                assert_eq!(outcome.lines(), ["200 ", "403 upload_too_large"], "{version} {upload}");
                assert_eq!(api.server.take_requests().len(), 1, "{version} {upload}");
            }
        }
        let outcome = api.run(
            r#"send -w '%{http_code}\n' -H "X-Data: $(printf %010000d 0)" \
                   $(yes " -o /dev/null $API/" | head -n 110)"#,
        );
        let allowed = outcome.lines().iter().filter(|status| **status == "200").count();
        assert!((100..105).contains(&allowed), "{allowed}");
    });
}

#[test]
fn runner_stays_under_100_mb_for_a_large_answer_and_for_answers_that_the_step_does_not_read() {
    // Asks for 800 downloads over HTTP/2, and reads none. Some time after the last one that may be
    // open has begun, it says how many did, and which version of HTTP one more connection gets.
    const CLIENT: &str = r#"
        let begun = 0;
        const report = () => {
            const options = { host: "api.example.com", port: 443, ALPNProtocols: ["h2", "http/1.1"] };
            const socket = require("tls").connect(options, () => {
                console.log(begun, socket.alpnProtocol);
                process.exit();
            });
        };
        for (let connection = 0; connection < 8; connection++) {
            const session = require("http2").connect(process.argv[1]);
            for (let stream = 0; stream < 100; stream++) {
                session.request({ ":path": "/mebibytes?count=100" })
                    .on("error", () => {})
                    .on("response", () => ++begun === 42 && setTimeout(report, 3000));
            }
        }"#;
    isolated(|| {
        let api = Api::with_credentials();
        let outcome =
            api.run("ask -o /dev/null -w '%{size_download}' \"$API/mebibytes?count=200\"");
        assert_eq!(outcome.printed, (200 << 20).to_string());
        let flood = step(&format!("node -e '{CLIENT}' $API")).image(&node_image().build("node"));
        let outcome = api.world.run_step(&flood);
        assert_eq!(outcome.printed, "42 http/1.1");
        let peak = api.world.site.runner.peak_memory();
        assert!(peak < 100 * MEGABYTE, "{peak}");
    });
}

#[test]
fn client_that_gives_up_frees_its_place() {
    isolated(|| {
        let api = Api::with_credentials();
        // Together, the rounds abandon more streams than a step may have open.
        let outcome = api.run(
            r#"for round in 1 2; do
                   ask --http1.1 --parallel --parallel-immediate --parallel-max 80 --max-time 2 "$API/events?[1-80]" >/dev/null 2>&1 || true
               done
               ask $API/"#,
        );
        assert_eq!(outcome.printed, "hello 0");
        assert!(!outcome.egress.to_string().contains("too_many"), "{}", outcome.egress);
    });
}
