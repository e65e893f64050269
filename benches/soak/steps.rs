//! The mix of steps, and what each must end in.

use serde_json::{Value, json};

pub const BRANCHES: usize = 3;
/// The mix repeats after this many steps.
const KINDS: usize = 100;
/// Each has a connection of the same name, to the one repository.
const TEAMS: [&str; 3] = ["build", "agents", "release"];

/// Of a fixed depth, so that it would spare the host even if the limit were missing. The first shell
/// forks only once, since a shell ends when a fork is refused.
const FORK_BOMB: &str =
    "f() { if [ $1 -gt 0 ]; then f $(($1 - 1)) & f $(($1 - 1)) & fi; exec sleep 600; }
    f 8 & exec sleep 600";
const SIDECAR: &str = "mkdir cgi-bin; printf '#!/bin/sh\\necho; echo 7\\n' >cgi-bin/a
    chmod +x cgi-bin/a; httpd -f -p 8080";

pub enum Step {
    /// One request, a JSON pointer into its answer or error, and what must be there.
    Single(Value, &'static str, Value),
    /// A shell step that stores a patch, and then the push of that with a signed approval.
    Approved(Value),
    /// A session that is opened with these fields, does the step's edit, and commits it.
    Session(Value),
}

/// Whether step `n` must end in one commit.
pub fn commits(n: usize) -> bool {
    n % KINDS < 14
}

pub fn branch(n: usize) -> String {
    format!("auto/{}", n % BRANCHES)
}

pub fn file(n: usize) -> String {
    format!("{}/step-{n}", n / 1000)
}

/// It appends a line to a file of its own, so a second commit would show in the file too.
pub fn edit(n: usize) -> String {
    format!("mkdir -p {}; echo once >>{}", n / 1000, file(n))
}

pub fn step(n: usize, api_url: &str) -> Step {
    let of_build = |mut request: Value, pointer, expected| {
        request["connection"] = json!("build");
        Step::Single(request, pointer, expected)
    };
    let failing = |request, code: &str| of_build(request, "/code", json!(code));
    match n % KINDS {
        0..8 => of_build(json!({"branch": branch(n), "command": edit(n)}), "/passed", json!(true)),
        8..11 => Step::Approved(
            json!({"connection": "release", "branch": branch(n), "command": edit(n), "push": false}),
        ),
        11..14 => Step::Session(json!({"connection": "agents", "branch": branch(n)})),
        14..19 => {
            let command =
                format!("curl --silent --header \"Authorization: Bearer $KEY\" {api_url}");
            let request = json!({
                "connection": "agents", "command": command, "network": "egress", "credentials": ["KEY"],
            });
            Step::Single(request, "/result", json!("the key is right"))
        }
        19 => of_build(
            json!({"branch": branch(n), "command": "touch x; exit 3"}),
            "/exitCode",
            json!(3),
        ),
        20 => failing(json!({"command": FORK_BOMB, "timeoutMs": 1000}), "STEP_TIMED_OUT"),
        21 => failing(
            json!({"command": "dd if=/dev/zero of=/dev/null bs=600M count=1", "memory": "32m"}),
            "OUT_OF_MEMORY",
        ),
        22 => failing(
            json!({"command": "dd if=/dev/zero of=big bs=1M count=2000; sleep 600"}),
            "WORKSPACE_FULL",
        ),
        23 => of_build(
            json!({"command": "dd if=/dev/zero bs=1M count=100 >&2; echo 1"}),
            "/result",
            json!(1),
        ),
        24 => failing(json!({"command": "yes"}), "RESULT_TOO_LARGE"),
        25..27 => of_build(
            json!({"command": "wget -q unlisted.example.com || :", "network": "egress"}),
            "/egress/refused/0/host",
            json!("unlisted.example.com"),
        ),
        27 => {
            let sidecar = json!({"port": 8080, "requestPath": "/cgi-bin/a"});
            let request = json!({"command": SIDECAR, "transport": "sidecar", "sidecar": sidecar});
            of_build(request, "/result", json!(7))
        }
        28..30 => {
            of_build(json!({"command": "seq 1000", "transport": "ndjson"}), "/result", json!(1000))
        }
        30 => {
            let unapproved =
                json!({"connection": "release", "branch": branch(n), "command": edit(n)});
            Step::Single(unapproved, "/code", json!("APPROVAL_REQUIRED"))
        }
        _ => {
            let connection = TEAMS[n % TEAMS.len()];
            let command = "echo $CONTAINER_STEP_INPUT";
            let request = json!({"connection": connection, "command": command, "inputs": {"n": n}});
            Step::Single(request, "/result/n", json!(n))
        }
    }
}
