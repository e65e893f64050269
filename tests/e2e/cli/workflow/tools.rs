//! `mcp` nodes, against a real server. It is slow to start, so each test covers several cases.

use sandstep_testkit::{ChatServer, McpServer, Signal, with_growing_limit};
use serde_json::{Value, json};

use super::{in_sequence, nodes_of};
use crate::cli::user::{Run, User};
use crate::site::{assert_mentions, text};

/// A call to the server `board`, which is tried twice if that is of any use.
pub fn tool(name: &str, arguments: Value) -> Value {
    let arguments = arguments.as_object().expect("arguments").iter();
    let inputs: Value = arguments.map(|(key, value)| (key, json!({"literal": value}))).collect();
    json!({"type": "mcp", "connectionRef": "board", "tool": name, "inputs": inputs, "onFail": {"retry": 1}})
}

pub fn board(url: &str) -> String {
    format!("[mcp.board]\nurl = {url:?}\n")
}

#[test]
fn tools_answer_or_throw_in_each_manner_of_the_protocol() {
    let server = McpServer::start();
    for manner in ["events", "json", "handshake"] {
        let user = User::with_spec(in_sequence(json!({
            "object": tool("find", json!({"text": "é\n\"", "limit": 2})),
            "text": tool("repeat", json!({"text": "ab", "times": 2})),
            "unlisted": tool("erase", json!({})),
            "misused": tool("repeat", json!({"text": "ab"})),
            "failed": tool("find", json!({"text": "fail now"})),
            "large": tool("repeat", json!({"text": "x", "times": 8 << 20})),
            "step": {"type": "step", "step": "mcpCallTool", "config": {"connectionRef": "board"},
                     "inputs": {"tool": {"literal": "post"}, "text": {"literal": "hi"}}},
            "score": {"type": "eval", "target": {"literal": 1}, "scorers": [{"kind": "trajectory"}]},
        })))
        .with_catalog(&board(&server.url(manner)));
        let nodes = nodes_of(&mut user.run_catalog(&[]));
        assert_eq!(
            nodes["object"]["output"]["result"],
            json!({"hits": ["é\n\"", "é\n\""]}),
            "{nodes}"
        );
        let blocks = json!([{"type": "text", "text": "abab"}]);
        assert_eq!(nodes["text"]["output"], json!({"result": "abab", "content": blocks}));
        assert_eq!(nodes["step"]["output"]["result"], json!({"posted": "hi"}));
        let large = text(&nodes["large"]["error"]);
        assert!(large.contains("8 MiB") || large.contains("8388608 bytes"), "{large}");
        for (id, cause) in [
            ("unlisted", "does not list it; it has \"find\", \"repeat\""),
            ("misused", "times"),
            ("failed", "cannot fail now"),
        ] {
            assert_mentions(text(&nodes[id]["error"]), "of MCP server \"board\": ");
            assert_mentions(text(&nodes[id]["error"]), cause);
        }
        assert_eq!(
            server.take_calls(),
            ["find é\n\"", "find fail now", "find fail now", "post hi"]
        );
        assert_eq!(
            nodes["score"]["output"]["results"][0]["reason"],
            "3 of 10 tool calls succeeded"
        );
    }
}

#[test]
fn an_answer_too_deep_to_keep_leaves_the_run_readable() {
    let server = McpServer::start();
    let nest = |depth: u32| tool("nest", json!({"depth": depth}));
    let user = User::with_spec(in_sequence(json!({"fits": nest(50), "deep": nest(123)})))
        .with_catalog(&board(&server.url("json")));
    let nodes = nodes_of(&mut user.run_catalog(&[]));
    assert!(nodes["fits"]["output"]["result"]["in"].is_array(), "{nodes}");
    assert_mentions(text(&nodes["deep"]["error"]), "nested deeper");
    user.on_latest_run("resume", &[]).exits(0);
}

#[test]
fn a_servers_key_is_masked_and_follows_no_redirect() {
    let server = McpServer::start();
    let calling = |url: &str| {
        User::with_spec(in_sequence(json!({
            "a": tool("find", json!({"text": "x"})),
            "told": tool("blab", json!({"fail": false})),
            "thrown": tool("blab", json!({"fail": true})),
        })))
        .with_catalog(&(board(url) + "api_key_env = 'MCP_KEY'"))
    };
    let user = calling(&server.url("locked"));
    let printed = user.run_catalog(&[]).exits(0);
    assert_eq!(
        printed.json()["result"]["value"]["told"]["output"]["result"],
        json!({"***": "Bearer ***"})
    );
    user.assert_masked(&printed, McpServer::KEY);
    assert_eq!(server.take_calls(), ["find x"]);

    let printed = user.run_catalog(&[]).env("MCP_KEY", "stale-key-1234").exits(0);
    assert_mentions(&printed.stdout, "401");
    assert_eq!(user.attempts("a"), ["FAILED"]);
    user.assert_masked(&printed, "stale-key-1234");

    // The SDK sends a path that ends in a slash on to the one that does not.
    let nodes = nodes_of(&mut calling(&(server.url("locked") + "/")).run_catalog(&[]));
    assert_mentions(text(&nodes["a"]["error"]), "307");
    assert_eq!(server.take_calls(), [""; 0]);
}

#[test]
fn a_server_that_is_away_or_of_another_kind_is_named_without_its_path() {
    let other = ChatServer::start();
    let host = other.host();
    let url = format!("{}/hidden?token=hidden", other.base_url());
    let user = User::with_spec(in_sequence(json!({"a": tool("find", json!({}))})))
        .with_catalog(&board(&url));
    let throws = |cause| {
        let printed = user.run_catalog(&[]).exits(0);
        let error = printed.json()["result"]["value"]["a"]["error"].take();
        assert_mentions(text(&error), &host);
        assert_mentions(text(&error), cause);
        assert!(!format!("{printed:?}").contains("hidden"), "{printed:?}");
    };
    throws("404");
    drop(other);
    throws("Connection refused");
}

#[test]
fn a_write_is_sent_at_most_once_whatever_befalls_it() {
    let server = McpServer::start();
    let calling = |name, text, settings| {
        let nodes = json!({"first": tool("post", json!({"text": "done"})), "a": tool(name, json!({"text": text}))});
        User::with_spec(in_sequence(nodes)).with_catalog(&(board(&server.url("events")) + settings))
    };
    let error = |nodes: Value| text(&nodes["a"]["error"]).to_owned();
    let held = |user: &User, call: &str| {
        let running = user.run_catalog(&[]).in_background();
        assert_eq!(server.wait_for_call(call), ["post done", call]);
        running
    };

    let nodes = nodes_of(&mut calling("post", "fail", "").run_catalog(&[]));
    assert_mentions(&error(nodes), "it may have written, so it is not called again");
    assert_eq!(server.take_calls(), ["post done", "post fail"]);

    let mut late = tool("post", json!({"text": "hold"}));
    late["onFail"] = json!({"retry": 5});
    with_growing_limit(3, |seconds| {
        let catalog = format!("{}timeout_ms = {}", board(&server.url("events")), seconds * 1000);
        let user = User::with_spec(in_sequence(json!({"a": late}))).with_catalog(&catalog);
        let message = error(nodes_of(&mut user.run_catalog(&[])));
        let calls = server.take_calls();
        if calls.is_empty() {
            return Err(format!("the call never reached the server: {message}"));
        }
        assert_mentions(&message, &format!("did not answer within {seconds}s"));
        assert_eq!(calls, ["post hold"]);
        Ok(())
    });

    let writer = calling("post", "hold", "");
    let reader = calling("find", "hold", "");
    drop(held(&writer, "post hold"));
    drop(held(&reader, "find hold"));

    let stranded = calling("post", "hold", "");
    drop(held(&stranded, "post hold"));
    let stranded = stranded.with_catalog(&board(&server.url("absent")));
    let nodes = nodes_of(&mut stranded.on_latest_run("resume", &[]));
    assert_mentions(&error(nodes), "an earlier process may have called it");
    assert_eq!(stranded.attempts("a"), ["FAILED"]);

    let cancelled = calling("post", "hold", "");
    let running = held(&cancelled, "post hold");
    running.signal(Signal::SIGINT);
    running.wait_for_stderr("cancelling");
    server.release();
    assert_eq!(running.exits(1).json()["status"], "CANCELLED");
    assert_eq!(cancelled.latest_run()["steps"][1]["output"]["result"], json!({"posted": "hold"}));

    let nodes = nodes_of(&mut writer.on_latest_run("resume", &[]));
    assert_eq!(nodes["first"]["output"]["result"], json!({"posted": "done"}));
    assert_mentions(&error(nodes), "check on the server whether it took effect");
    let nodes = nodes_of(reader.on_latest_run("resume", &[]).current_dir("/"));
    assert_eq!(nodes["a"]["output"]["result"], json!({"hits": ["hold"]}));
    assert_eq!(server.take_calls(), ["find hold"]);
}

#[test]
fn a_busy_server_is_waited_for_and_a_write_that_it_turned_away_is_sent_again() {
    let server = McpServer::start();
    let calling = |name: &str, method: &str, query: &str| {
        let url = format!("{}?method={method}&{query}", server.url("busy"));
        let nodes = json!({"a": tool(name, json!({"text": "hi"}))});
        User::with_spec(in_sequence(nodes)).with_catalog(&(board(&url) + "retries = 1"))
    };
    for (name, method, query, attempts) in [
        ("post", "server/discover", "status=429&times=1&wait=0", 1),
        ("post", "tools/list", "status=503&times=1&wait=0", 1),
        ("post", "tools/call", "status=429&times=1&wait=Wed, 31 Dec 2025 00:00:00 GMT", 1),
        ("post", "tools/call", "status=429&times=2&wait=0", 2),
        ("find", "tools/call", "status=503&times=1&wait=0", 1),
    ] {
        let user = calling(name, method, query);
        assert_mentions(&user.run_catalog(&[]).exits(0).stderr, "a: will ask again in 0.0 s");
        assert_eq!(server.take_calls(), [format!("{name} hi")], "{method} {query}");
        assert_eq!(user.attempts("a").len(), attempts, "{method} {query}");
    }
    for (query, ending) in [
        ("status=429&times=9&wait=0", "HTTP 429"),
        ("status=429&times=1&wait=301", "the limit is 300 s"),
        ("status=403&times=1&wait=0", "later"),
        ("status=503&times=1&wait=0.0", "it may have written, so it is not called again"),
    ] {
        let nodes = nodes_of(&mut calling("post", "tools/call", query).run_catalog(&[]));
        assert!(text(&nodes["a"]["error"]).ends_with(ending), "{nodes}");
    }

    let user = calling("post", "tools/call", "status=429&times=1&wait=300");
    let running = user.run_catalog(&[]).in_background();
    running.wait_for_stderr("will ask again in 300.0 s");
    running.signal(Signal::SIGINT);
    assert_eq!(running.exits(1).json()["status"], "CANCELLED");
    assert_eq!(server.take_calls(), [""; 0]);
}
