//! What real clients rely on still works through the interception.

use sandstep_testkit::net::{Web, isolated};

use super::fixture::{Api, CREDENTIALS, KEY, step};
use crate::egress::clients::node_image;
use crate::egress::world::GOOD;
use crate::site::text;

#[test]
fn server_gets_the_version_of_http_that_the_step_speaks_on_one_connection() {
    isolated(|| {
        let api = Api::with_credentials();
        for (option, version) in [("--http1.1", "1.1"), ("--http2", "2.0")] {
            let outcome =
                api.run(&format!("ask {option} $API/1 $API/2; ask {option} --head $API/echo"));
            let requests = api.server.take_requests();
            let versions: Vec<_> =
                requests.iter().map(|request| text(&request["version"])).collect();
            assert_eq!(versions, [version; 3]);
            assert_eq!(outcome.egress["reached"][0]["connections"], 2);
        }
    });
}

#[test]
fn client_that_offers_http2_reaches_a_server_that_has_none_and_one_that_sends_no_length() {
    isolated(|| {
        let api = Api::with_credentials();
        let _web = Web::https_under(&format!("{GOOD}:8443"), &api.authority);
        let outcome =
            api.run("ask --http2 -w '%{http_version}\\n' $API:8443/; ask --http1.0 $API/");
        assert_eq!(outcome.lines(), ["hello api.example.com:8443", "1.1", "hello 0"]);
    });
}

#[test]
fn client_goes_on_after_the_server_has_closed_its_connection() {
    isolated(|| {
        let api = Api::with_credentials();
        for version in ["--http1.1", "--http2"] {
            api.run(&format!("ask {version} -d once $(yes $API/close | head -n 20)"));
            assert_eq!(api.take_targets(), ["POST /close"; 20]);
        }
    });
}

#[test]
fn each_event_of_a_stream_arrives_before_the_server_sends_the_next() {
    isolated(|| {
        let api = Api::with_credentials();
        // The server sends its second event only once the step has read the first.
        let outcome = api.run(
            r#"for version in --http1.1 --http2; do
                   for coding in '' '?coding=gzip'; do
                       ask $version --no-buffer "$API/events$coding" | {
                           read -r first; read -r blank; ask $API/release; read -r second
                           echo "$first $second"
                       }
                   done
               done"#,
        );
        assert_eq!(outcome.lines(), [r#"data: "first" data: "second""#; 4]);
    });
}

#[test]
fn large_upload_and_download_arrive_whole() {
    isolated(|| {
        let api = Api::with_credentials();
        let outcome = api.run(
            r#"dd if=/dev/zero of=/workspace/file bs=1M count=40 2>/dev/null
               get "https://good.example.com/mebibytes?count=40" | md5sum
               for version in --http1.1 --http2; do
                   ask $version "$API/mebibytes?count=40" | md5sum
                   ask $version -T /workspace/file $API/
                   ask $version -T - $API/piped </workspace/file
               done"#,
        );
        let lines = outcome.lines();
        let each_version = [lines[0], "hello 41943040", "hello 41943040"];
        assert_eq!(lines[1..], [each_version, each_version].concat());
    });
}

#[test]
fn node_fetches_and_opens_a_websocket_whose_frames_hold_no_key() {
    const CLIENT: &str = r#"
        const headers = { authorization: "Bearer " + process.env.API_KEY };
        const hide = (text) => console.log(text.replaceAll(process.env.API_KEY, "PLACEHOLDER"));
        const upgrade = { connection: "Upgrade", upgrade: "websocket", "sec-websocket-key": "a2V5" };
        fetch(process.argv[1] + "/drip?coding=gzip", { headers }).then(async (answer) => {
            hide(await answer.text());
            const request = require("https").get(process.argv[1], { headers: { ...headers, ...upgrade } });
            request.on("upgrade", async (answer, socket, bytes) => {
                socket.write(Buffer.from([0x81, 0x82, 0, 0, 0, 0, 33, 33]));
                for await (const chunk of socket) {
                    bytes = Buffer.concat([bytes, chunk]);
                    if (bytes.includes("!!")) break;
                }
                let text = "";
                for (let at = 0; at < bytes.length; at += 2 + bytes[at + 1]) {
                    text += bytes.subarray(at + 2, at + 2 + bytes[at + 1]);
                }
                hide(text);
                process.exit();
            });
        });"#;
    isolated(|| {
        let api = Api::start(&format!("{CREDENTIALS}\nrequests.'api.example.com' = ['GET /**']"));
        let step = step(&format!("node -e '{CLIENT}' $API")).image(&node_image().build("node"));
        assert_eq!(
            api.world.run_step(&step).lines(),
            ["Bearer PLACEHOLDER", "Bearer PLACEHOLDER!!"]
        );
        assert_eq!(api.server.take_header("authorization"), vec![format!("Bearer {KEY}"); 2]);
        let socket = &api.audited_requests()[1]["request"];
        assert_eq!([&socket["status"], &socket["bytesSent"]], [101, 8]);
    });
}
