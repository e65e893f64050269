//! Container steps that serve HTTP.

use sandstep_testkit::Image;
use serde_json::json;

use crate::caller::{Caller, printed_json};
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::Step;

/// What each program under `/cgi-bin` does.
const PROGRAMS: [(&str, &str); 6] = [
    ("echo", "ok; head -c ${CONTENT_LENGTH:-0}"),
    ("empty", "ok"),
    ("prose", "ok; echo not json"),
    ("broken", "printf 'HTTP/1.0 500 Broken\\r\\n\\r\\nout of order'"),
    ("stuck", "sleep 600"),
    // Unready for its first two calls; the count of calls is its answer.
    (
        "warming",
        "echo >>/tmp/calls; calls=$(wc -l </tmp/calls)
         if [ $calls -le 2 ]; then printf 'HTTP/1.0 503 Warming\\r\\n\\r\\n'; else ok; echo $calls; fi",
    ),
];

fn server() -> Step {
    let prelude = "#!/bin/sh\nok() { printf 'Content-Type: application/json\\r\\n\\r\\n'; }\n";
    let image = PROGRAMS.iter().fold(Image::busybox(), |image, (name, body)| {
        image.script(&format!("/srv/cgi-bin/{name}"), format!("{prelude}{body}\n"))
    });
    let image = image.entrypoint(&["httpd", "-f", "-p", "8080", "-h", "/srv"]).build("sidecar");
    Step::entrypoint_of(&image)
}

fn posting_to(program: &str) -> Step {
    let path = format!("/cgi-bin/{program}");
    server().sidecar(json!({"port": 8080, "requestPath": path, "readinessPath": "/cgi-bin/empty"}))
}

#[test]
fn sidecar_gets_the_inputs_as_the_body_whatever_their_size() {
    let site = Site::start();
    for inputs in [json!({"n": 1}), json!({"text": "x".repeat(200_000)})] {
        assert_eq!(site.result(&posting_to("echo").with("inputs", inputs.clone())), inputs);
    }
    site.runner.assert_nothing_left();
}

#[test]
fn request_waits_until_the_sidecar_answers_2xx() {
    let step = server().sidecar(json!({"port": 8080, "requestPath": "/cgi-bin/warming"}));
    assert_eq!(Site::start().result(&step), 4);
}

#[test]
fn sidecar_may_listen_on_loopback_and_on_a_low_port() {
    let step = posting_to("empty")
        .with("command", "httpd -f -p 127.0.0.1:80 -h /srv")
        .sidecar(json!({"port": 80, "requestPath": "/cgi-bin/echo"}));
    assert_eq!(Site::start().result(&step), json!({}));
}

#[test]
fn empty_answer_is_null_and_a_bad_one_throws() {
    let site = Site::start();
    assert_eq!(site.result(&posting_to("empty")), json!(null));
    site.run(&posting_to("prose")).error("INVALID_RESULT");
    assert_mentions(&site.run(&posting_to("broken")).error("SIDECAR_FAILED"), "500");
}

#[test]
fn sidecar_that_dies_early_fails_at_once_with_its_stderr() {
    // The harness gives up long before this time is over, so only an early answer passes.
    let step = Step::container("echo no licence key >&2; exit 9")
        .sidecar(json!({"port": 8080, "readyTimeoutMs": 300_000}));
    assert_mentions(&Site::start().run(&step).error("SIDECAR_NOT_READY"), "no licence key");
}

#[test]
fn sidecar_that_never_listens_is_given_up_on() {
    let site = Site::start();
    let step = server().sidecar(json!({"port": 8081, "readyTimeoutMs": 1000}));
    assert_mentions(&site.run(&step).error("SIDECAR_NOT_READY"), "8081");
    site.runner.assert_nothing_left();
}

#[test]
fn timeout_bounds_the_request() {
    let site = Site::start();
    site.run(&posting_to("stuck").with("timeoutMs", 1000)).error("STEP_TIMED_OUT");
    site.runner.assert_nothing_left();
}

#[test]
fn sidecar_has_no_interface_but_loopback() {
    let serve = "mkdir cgi-bin; cp /srv/cgi-bin/empty cgi-bin/links
        echo \"echo '\\\"$(ip -o link show up | grep '[<,]UP[,>]' | cut -d: -f2 | xargs)\\\"'\" \
            >>cgi-bin/links
        httpd -f -p 8080";
    let settings = json!({"port": 8080, "requestPath": "/cgi-bin/links"});
    assert_eq!(Site::start().result(&server().with("command", serve).sidecar(settings)), "lo");
}

/// Answers whether its sandbox has egress. Only such a one has a resolver, and so a UDP socket.
fn egress_probe() -> Step {
    let serve = "mkdir cgi-bin; cp /srv/cgi-bin/empty cgi-bin/probe
        echo 'grep -q : /proc/net/udp && echo true || echo false' >>cgi-bin/probe
        httpd -f -p 8080";
    server().with("command", serve).sidecar(json!({"port": 8080, "requestPath": "/cgi-bin/probe"}))
}

fn site_with_egress() -> Site {
    Setup::new().team("egress = ['packages.example.com']").start()
}

#[test]
fn sidecar_that_asks_for_no_network_gets_none() {
    let site = site_with_egress();
    assert_eq!(site.result(&egress_probe()), true);
    assert_eq!(site.result(&egress_probe().with("network", "egress")), true);
    assert_eq!(site.result(&egress_probe().with("network", "none")), false);
}

#[test]
fn command_and_workflow_ask_for_no_network_only_when_their_user_did() {
    let site = site_with_egress();
    let probe = egress_probe().body;
    let caller = Caller::for_site(&site);
    for (flags, has_egress) in [(&[][..], true), (&["--network", "none"], false)] {
        let mut command = caller.command(&["container", "--image", text(&probe["image"])]);
        command.args(["--sidecar-port", "8080", "--request-path", "/cgi-bin/probe"]).args(flags);
        assert_eq!(
            printed_json(command.args(["--", text(&probe["command"])]))["result"],
            has_egress
        );
    }

    let unset = json!({
        "type": "containerStep", "next": "closed", "transport": "sidecar",
        "image": probe["image"], "command": probe["command"], "sidecar": probe["sidecar"],
    });
    let mut closed = unset.clone();
    closed["network"] = json!("none");
    closed["next"] = json!("end");
    let nodes = &printed_json(&mut caller.run(json!({"unset": unset, "closed": closed}), ""));
    let nodes = &nodes["result"]["nodes"];
    assert_eq!(nodes["unset"]["output"]["result"], true);
    assert_eq!(nodes["closed"]["output"]["result"], false);
}

#[test]
fn many_sidecars_with_large_answers_do_not_fill_the_runner() {
    let program = format!(
        "#!/bin/sh\nprintf 'Content-Type: application/json\\r\\n\\r\\n7'\n\
         head -c 8000000 /dev/zero | tr '\\0' ' '; {}\n",
        sandstep_testkit::HOLD
    );
    let image = Image::busybox().script("/srv/cgi-bin/large", program).file("/srv/ready", "");
    let image =
        image.entrypoint(&["httpd", "-f", "-p", "8080", "-h", "/srv"]).build("large-answer");
    let paths = json!({"port": 8080, "requestPath": "/cgi-bin/large", "readinessPath": "/ready"});
    let step = Step::entrypoint_of(&image).sidecar(paths);
    let site = crate::site::Setup::new().limits("running_jobs = 12").start();
    let calls: Vec<_> = (0..12).map(|_| site.submit(&step)).collect();
    site.runner.all_held(calls.len()).iter().for_each(|step| step.release());
    for call in calls {
        assert_eq!(call.answer().ok()["result"], 7);
    }
    crate::memory::assert_peak_under_100_mb(&site);
}
