//! Services: who reaches them, how they are confined, and how they start, fail and end.

use sandstep_testkit::{HOLD, Image, Signal, with_growing_limit};
use serde_json::{Value, json};

use crate::caller::{Caller, printed_json};
use crate::cli::user::{Run, User};
use crate::delivery::fixture::{SECRET, site_with_secret};
use crate::sessions::fixture::{Session, try_open};
use crate::site::{Setup, Site, assert_mentions, text};
use crate::step::{BRANCH, Step, busybox};

/// Runs each line that it is sent, and sends back what that printed.
const REMOTE_SHELL: &str = "exec nc -ll -p 7000 -e sh -c 'read -r line; sh -c \"$line\" 2>&1'";

fn service(name: &str, command: &str) -> Value {
    json!({"name": name, "image": busybox(), "port": 7000, "command": command})
}

fn with(mut service: Value, field: &str, value: impl Into<Value>) -> Value {
    service[field] = value.into();
    service
}

/// A command for a step, which runs `script` in the service `db`.
fn in_db(script: &str) -> String {
    format!("echo '{script}' | nc db 7000")
}

fn step_with_db(command: &str) -> Step {
    Step::shell(command).with("services", json!([service("db", REMOTE_SHELL)]))
}

#[test]
fn a_step_waits_for_its_services_and_reaches_each_by_name_at_its_port_alone() {
    let site = Setup::new().team("egress = ['example.com']").start();
    let web = |name: &str| {
        let command =
            "sleep 0.3; echo $NAME > index.html; httpd -p 7001; exec httpd -f -p 127.0.0.1:7000";
        with(service(name, command), "env", json!({"NAME": name}))
    };
    let script = "wget -qO- http://one:7000/ http://two:7000/; \
                  for other in one:7001 localhost:7000; do wget -qO- http://$other/ 2>/dev/null || :; done";
    for network in ["none", "egress"] {
        let step = Step::shell(script)
            .with("network", network)
            .with("services", json!([web("one"), web("Two")]));
        assert_eq!(site.printed(&step), "one\nTwo");
    }
    let ended = site.audit().pop().unwrap();
    assert_eq!(
        (&ended["services"][1]["name"], &ended["services"][1]["port"]),
        (&json!("two"), &json!(7000))
    );
    assert_mentions(text(&site.jobs()[0]["services"][0]["imageId"]), "sha256:");

    let image = Image::busybox()
        .musl_program("/server", include_str!("slow_server.c"))
        .build("slow-server");
    let slow = with(service("db", "exec /server"), "image", image);
    let burst =
        Step::shell("for _ in 1 2 3 4 5 6; do nc db 7000 </dev/null & done | grep -c served");
    assert_eq!(site.printed(&burst.with("services", json!([slow]))), "6");

    let large = step_with_db(&format!("{} | wc -c", in_db("head -c 20000000 /dev/zero")));
    assert_eq!(site.printed(&large), "20000000");
    site.runner.assert_nothing_left();
}

#[test]
fn only_its_own_step_reaches_a_service_and_neither_gains_a_network() {
    let site = Setup::new().team("egress = ['example.com']").start();
    let owner = site.submit(&step_with_db(&format!(
        "{}; {HOLD}; {} | grep mine",
        in_db("touch mine"),
        in_db("ls")
    )));
    let held = site.runner.held();
    assert_eq!(site.printed(&step_with_db(&in_db("ls"))), "");
    let address = site.printed(&step_with_db("awk '$2 == \"db\" {print $1}' /etc/hosts"));
    site.fails(
        &Step::shell(&format!("echo ls | nc -w 2 {address} 7000 | grep mine"))
            .with("network", "egress"),
    );
    held.release();
    assert_eq!(owner.answer().ok()["passed"], true);

    let interfaces = "ls /sys/class/net 2>/dev/null || cut -s -d: -f1 /proc/net/dev";
    let of_service = site.printed(&step_with_db(&in_db(interfaces)).with("network", "egress"));
    assert_eq!(of_service, site.printed(&Step::shell(interfaces)));
    let output =
        site.fails(&step_with_db("nslookup example.com || wget -T 2 -qO- http://example.com/"));
    assert_eq!(output["egress"]["reached"].as_array().map_or(0, Vec::len), 0, "{output}");
    assert_mentions(text(&output["summary"]), "set \"network\" to \"egress\"");
}

#[test]
fn a_service_is_confined_as_a_step_is_holds_no_secret_and_can_write_only_to_its_data() {
    let site = site_with_secret();
    let image = Image::busybox()
        .script("/start", format!("#!/bin/sh\n{REMOTE_SHELL}"))
        .link("/var/run", "/run")
        .file("/var/lib/db/seed", "")
        .volume("/var/lib/db")
        .volume("/var/lib/db/inner")
        .volume("/var/run/db/sockets")
        .volume("/not/in/the/image")
        .workdir("/var/lib/db")
        .user("root")
        .entrypoint(&["/start"])
        .build("service");
    let in_service = |script: &str| {
        let services = json!([{"name": "db", "image": image, "port": 7000}]);
        site.printed(
            &Step::shell(&in_db(script))
                .with("services", services)
                .with("secrets", json!(["TOKEN"])),
        )
    };

    let confinement = "id -u; grep -E \"^(Cap|NoNewPrivs|Seccomp:)\" /proc/self/status";
    assert_eq!(in_service(confinement), site.printed(&Step::shell(confinement)));
    let writable = "for dir in . /var/run /run/db/sockets /not/in/the/image /tmp / /etc /var/lib /bin; do \
                    touch $dir/file 2>/dev/null && echo $dir; done; pwd; echo ${TOKEN-none}; ls /workspace";
    assert_eq!(
        in_service(writable),
        ".\n/var/run\n/run/db/sockets\n/not/in/the/image\n/tmp\n/var/lib/db\nnone"
    );
    assert_eq!(
        in_service("ls /var/lib/db /run"),
        "/run:\ndb\n\n/var/lib/db:\ninner",
        "each service starts empty"
    );
    site.runner.assert_nothing_left();
}

#[test]
fn a_volume_that_is_a_link_covers_nothing_of_the_sandboxs_own() {
    let site = Site::start();
    for target in ["/", "/proc", "/dev", "/etc", "/workspace", "../../../../../tmp", "/data"] {
        let image = Image::busybox().link("/data", target).volume("/data").build("linked-volume");
        let services = json!([with(service("db", REMOTE_SHELL), "image", image)]);
        let script =
            in_db("test -e /proc/self/status -a -c /dev/null -a -s /etc/passwd && echo whole");
        let output = site
            .run(&Step::shell(&format!("{script} | grep whole")).with("services", services))
            .ok();
        assert!(output["passed"] == true || output["exitCode"] == 125, "{target}: {output}");
    }
    site.passes(&step_with_db("true"));
    site.runner.assert_nothing_left();
}

#[test]
fn a_service_that_dies_or_never_listens_fails_the_step_with_its_last_output() {
    let site = site_with_secret();
    let beside = |other: Value| {
        Step::shell("touch new").with("services", json!([service("db", REMOTE_SHELL), other]))
    };
    let greedy = with(service("cache", "exec tail /dev/zero"), "memory", "32m");
    for (other, expected) in [
        (
            service("cache", "seq 100000; echo no disk >&2; exit 3"),
            ["\"cache\" exited with code 3", "no disk"],
        ),
        (greedy, ["\"cache\" ran out of its 32m", "memory"]),
    ] {
        let output = site.fails(&beside(other));
        expected.iter().for_each(|part| assert_mentions(text(&output["summary"]), part));
        assert_eq!(output["exitCode"], 125);
    }

    // The limit may run out before the service has printed anything.
    with_growing_limit(1, |seconds| {
        let silent = service("cache", "echo waiting; sleep 100");
        let output = site.fails(&beside(with(silent, "readyTimeoutMs", seconds * 1000)));
        let summary = text(&output["summary"]);
        assert_mentions(summary, "\"cache\" did not listen on port 7000");
        assert_eq!(output["exitCode"], 125);
        if summary.contains("its output: waiting") { Ok(()) } else { Err(summary.to_owned()) }
    });

    let crashing =
        service("db", "until [ -s said ]; do nc -l -p 7000 > said; done; cat said; exit 4");
    // The runner's probe uses up one listener, and the next may not be there yet. The relay accepts
    // the connection even then, so the status of `nc` does not show whether the line has arrived.
    let command = "touch new; while :; do echo got $TOKEN | nc db 7000 2>/dev/null; done";
    let step =
        Step::shell(command).with("services", json!([crashing])).with("secrets", json!(["TOKEN"]));
    let output = site.fails(&step);
    assert_mentions(text(&output["summary"]), "\"db\" exited with code 4; its output: got ***");
    assert_mentions(&site.artifact(&output["patchArtifactId"]).text(), "new");
    assert!(!format!("{:?}", site.audit()).contains(SECRET));
    assert_eq!(site.remote.tip(BRANCH), None);

    let dead = json!([service("db", "echo no licence; exit 1")]);
    let container = site.run(&Step::container("echo 1").with("services", dead.clone()));
    assert_mentions(&container.error("SERVICE_FAILED"), "no licence");
    assert_mentions(
        &try_open(&site, json!({"services": dead})).error("SERVICE_FAILED"),
        "no licence",
    );
    site.runner.assert_nothing_left();
}

#[test]
fn a_service_is_held_to_the_teams_images_and_limits() {
    let site = Setup::new().team("max_memory = '1g'").limits("workspace_bytes = '4m'").start();
    let run = |service: Value| site.run(&Step::shell("true").with("services", json!([service])));
    let db = || service("db", REMOTE_SHELL);
    let refused = run(with(db(), "image", "example.com/db:1")).ok();
    assert_eq!(refused["exitCode"], 126, "{refused}");
    assert_mentions(text(&refused["summary"]), "example.com/db:1");
    run(with(db(), "memory", "2g")).error("LIMIT_NOT_ALLOWED");
    assert_eq!(run(with(db(), "memory", "1g")).ok()["passed"], true);

    for name in ["api.example.com", "localhost", "db\n1.1.1.1 x", "1", ""] {
        assert_mentions(&run(with(db(), "name", name)).error("INVALID_REQUEST"), "name");
    }
    for port in [0, 53] {
        assert_mentions(&run(with(db(), "port", port)).error("INVALID_REQUEST"), "port");
    }
    let longest = "\u{1}".repeat(32 << 10);
    assert_mentions(&run(service("db", &format!("{longest}x"))).error("INVALID_REQUEST"), "32 KiB");
    let most = (0..8)
        .map(|number| with(service(&format!("db{number}"), &longest), "image", "example.com/db:1"));
    site.fails(&Step::shell(&longest.repeat(3)).with("services", most.collect::<Value>()));
    User::new().sandstep(&["audit", "verify", "--state-dir"]).arg(site.runner.state_dir()).exits(0);
    let twice = Step::shell("true").with("services", json!([db(), with(db(), "name", "DB")]));
    assert_mentions(&site.run(&twice).error("INVALID_REQUEST"), "two of that name");

    let fill =
        step_with_db(&format!("{}; sleep 100", in_db("head -c 9000000 /dev/zero > /run/data")));
    assert_mentions(&site.failure(&fill), "service \"db\" wrote more than 4m");
}

#[test]
fn services_end_with_a_cancelled_step_a_closed_session_and_a_killed_runner() {
    let mut site = Setup::new().pool("size = 0").start();
    let call = site.submit(&step_with_db(HOLD));
    site.runner.held();
    assert_eq!(site.runner.containers().len(), 2);
    site.runner.delete(&format!("/v1/jobs/{}", text(&site.jobs()[0]["id"]))).ok();
    call.answer().error("CANCELLED");
    site.runner.assert_no_sandboxes();

    let open =
        |site: &Site| Session::open_with(site, json!({"services": [service("db", REMOTE_SHELL)]}));
    let session = open(&site);
    session.run(&site, &format!("touch new; {}", in_db("echo kept > row")));
    session.lands(&site);
    assert_eq!(session.run(&site, &in_db("cat row")), "kept");
    session.close(&site);
    site.runner.assert_no_sandboxes();

    let session = open(&site);
    session
        .submit(&site, json!({"command": format!("touch unsaved; {}", in_db("killall nc"))}))
        .answer();
    let job = site.wait_for_job_state(&session.id, "failed");
    assert_mentions(&job.to_string(), "service \\\"db\\\"");
    assert_mentions(&site.artifact(&job["patchArtifactId"]).text(), "unsaved");

    open(&site);
    site.runner.stop(Signal::SIGKILL);
    site.runner.restart();
    site.runner.assert_no_sandboxes();
}

#[test]
fn container_steps_workflow_nodes_and_the_command_line_have_services_too() {
    let site = Site::start();
    let services = json!([with(service("db", REMOTE_SHELL), "env", json!({"ANSWER": "42"}))]);
    let ask = in_db("echo $ANSWER");
    assert_eq!(site.result(&Step::container(&ask).with("services", services.clone())), 42);

    let nodes = json!({
        "shell": {"type": "shell", "image": busybox(), "command": format!("{ask} | grep 42"), "services": services, "next": "ask"},
        "ask": {"type": "step", "step": "ask", "next": "end"},
    });
    let image = busybox();
    let catalog = format!(
        "[steps.ask]\ntype = 'containerStep'\nimage = {image:?}\ncommand = {ask:?}\n[[steps.ask.services]]\n\
         name = 'db'\nimage = {image:?}\nport = 7000\ncommand = {REMOTE_SHELL:?}\nenv.ANSWER = '7'\nready_timeout_ms = 90000"
    );
    let run = printed_json(&mut Caller::for_site(&site).run(nodes, &catalog));
    assert_eq!(run["result"]["nodes"]["shell"]["output"]["passed"], true, "{run}");
    assert_eq!(run["result"]["nodes"]["ask"]["output"], 7, "{run}");

    let user = User::new();
    let run = |image: &str, name: &str| {
        let service = format!("db:7000={image}");
        let command = format!("{name}:{REMOTE_SHELL}");
        let settings = ["--service-env", "DB:ANSWER=9", "--service-memory", "db:5g"];
        let flags =
            [&["--service", &service, "--service-command", &command], &settings[..], &["--", &ask]];
        user.on_private_runner("container", &flags.concat())
    };
    assert_eq!(run(image, "db").exits(0).json()["result"], 9);
    assert_mentions(&run(image, "bd").exits(2).stderr, "no --service has the name \"bd\"");
    assert_mentions(
        &run("example.com/db:1", "db").exits(1).stderr,
        "--allow-image example.com/db:1",
    );
}
