//! The catalog file, and what `validate` makes of it. Nothing here is called.

use serde_json::json;

use super::{CATALOG, SPEC, end, in_sequence};
use crate::cli::user::{Run, User};
use crate::site::assert_mentions;

const VALIDATE: [&str; 4] = ["validate", SPEC, "--catalog", CATALOG];

#[test]
fn validate_lists_the_hosts_that_a_spec_can_call_and_the_names_that_lead_nowhere() {
    let user = User::with_spec(in_sequence(json!({
        "ask": {"type": "agent", "agentRef": "w"},
        "any": {"type": "step", "step": "mcpCallTool", "config": {"tool": "t"},
                "inputs": {"connectionRef": {"from": "request.payload.server"}}},
        "score": {"type": "eval", "target": {"literal": 1}, "scorers": [{"kind": "judge", "rubricRef": "none"}]},
        "typo": {"type": "agent", "agentRef": "v"},
        "roomy": {"type": "agent", "agentRef": "w", "workspace": true},
    })))
    .with_catalog(
        "agents.w = { base_url = 'https://a.example.com/hidden', model = 'm' }\n\
         agents.unused = { base_url = 'https://unused.example.com', model = 'm' }\n\
         agents.evalJudge = { base_url = 'http://b.example.com:81', model = 'm' }\n\
         mcp.one.url = 'https://c.example.com/?hidden'\nmcp.two.url = 'http://d.example.com'",
    );
    let report = user.sandstep(&VALIDATE).arg("--json").exits(0).json();
    let host = |host, kind, name| json!({"host": host, "kind": kind, "name": name});
    let hosts = [
        host("a.example.com:443", "agent", "w"),
        host("b.example.com:81", "agent", "evalJudge"),
        host("c.example.com:443", "mcp", "one"),
        host("d.example.com:80", "mcp", "two"),
    ];
    assert_eq!(report["hosts"], json!(hosts));
    let lines = user.sandstep(&VALIDATE).exits(0).stdout;
    for part in [
        "outside the sandbox's allowlist and audit log:\n  a.example.com:443  agent \"w\"\n",
        "UNKNOWN_NAME: nodes.score.scorers[0].rubricRef",
        "UNKNOWN_NAME: nodes.typo.agentRef",
        "INVALID_CONFIG: nodes.roomy.agentRef",
    ] {
        assert_mentions(&lines, part);
    }
    assert!(!lines.contains("hidden"), "{lines}");
}

#[test]
fn a_mistake_in_the_catalog_is_named_with_its_line_and_no_key_is_quoted() {
    let chat = "[agents.a]\nmodel = 'm'\nbase_url =";
    let keyed = format!("{chat} 'http://example.com'\napi_key_env = 'KEY'");
    let validate = |tables: &str, status| {
        let user = User::with_spec(json!({"end": end("a")})).with_catalog(tables);
        user.sandstep(&VALIDATE).exits(status).stderr
    };
    validate(&format!("{keyed}\nallow_http = true"), 0);
    for (tables, cause) in [
        (&*keyed, "the key would travel unencrypted"),
        (&format!("{chat} 'example.com'"), "line 4: this is not a URL"),
        (&format!("{chat} 'file:///hidden'"), "must start with http"),
        (&format!("{chat} 'https://me:hidden@example.com'"), "no user or password"),
        (&format!("{chat} 'https://example.com'\napi_key = 'hidden'"), "unknown key `api_key`"),
        (&format!("{chat} 'https://example.com'\napi_key_env = 'sk-hidden'"), "name of a variable"),
        (&format!("{chat} 'https://example.com'\nretries = 11"), "`retries`"),
        (
            &format!("{chat} 'https://example.com'\nmemory = '1g'"),
            "only for an agent with an image",
        ),
        ("[agents.a]\nmodel = 'm'", "needs `base_url` and `model`, or `image`"),
        ("[agents.'a@one']\nimage = 'i'", "needs one version"),
        ("agents.'a@1'.image = 'i'\nagents.a = { image = 'i', version = 1 }", "two tables"),
        ("[mcp.a]\nurl = 'https://example.com'\ntimeout_ms = 5", "from 1000 to 3600000"),
        ("[steps.a]\nimage = 'i'", "`image` needs type"),
        ("[steps.a]\ntype = 'shell'\nimage = 'i'", "command"),
        ("[steps.a]\ntype = 'containerStep'\nimage = 'i'\nmemory = 'lots'", "`memory`"),
        ("[steps.publishOutcome]\ntype = 'containerStep'\nimage = 'i'", "is built in"),
        ("risk_classes.a = 1", "a table such as { approvals = 1 }"),
        ("[rubrics.a]\ntext = 't'\nthreshold = 70", "from 0 to 1"),
        ("pii.patterns.a = '('", "open group"),
        ("pii.patterns.a = 'x*'", "matches an empty text"),
        ("pii.patterns.a = '(\\w{999}){999}'", "size limit"),
        ("pii.disable = ['mail']", "not a default pattern"),
    ] {
        let message = validate(tables, 2);
        assert_mentions(&message, "cannot use catalog.toml: ");
        assert_mentions(&message, cause);
        assert!(!message.contains("hidden"), "{message}");
    }
}

#[test]
fn a_run_that_was_stored_with_no_word_of_a_catalog_resumes_with_one() {
    let user = User::with_spec(json!({
        "wait": {"type": "signal", "name": "go", "timeout": "1h", "onReceive": "a", "onTimeout": "end"},
        "a": {"type": "step", "step": "publishOutcome", "config": {"action": "low"}, "next": "end"},
        "end": end("nodes.a.output.decision"),
    }))
    .with_catalog("risk_classes.low.approvals = 0");
    user.sandstep(&["run", SPEC, "--detach"]).exits(0);
    let forget = "import sqlite3\n\
        with sqlite3.connect('.local/state/sandstep/runs/runs.sqlite') as db:\n \
        assert db.execute(\"UPDATE starts SET setup = json_remove(setup, '$.catalog', '$.lacks_repository')\").rowcount";
    user.command("/usr/bin/python3").args(["-c", forget]).exits(0);
    user.on_latest_run("signal", &["go"]).exits(0);
    let run = user.on_latest_run("resume", &["--catalog", CATALOG]).exits(0).json();
    assert_eq!(run["result"]["value"], "auto");
}
