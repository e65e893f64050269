//! `agent` nodes whose agent is a model.

use std::time::Duration;

use sandstep_testkit::git::Authority;
use sandstep_testkit::{ChatServer, Reply, Signal, wait_for};
use serde_json::{Value, json};

use super::{in_sequence, model, nodes_of};
use crate::cli::user::{Run, User};
use crate::site::{assert_mentions, text};

fn ask(agent: &str) -> Value {
    json!({"type": "agent", "agentRef": agent, "userMessage": "hi"})
}

/// Its one node, `a`, asks the agent `w`, and is tried twice if that is of any use.
fn asking(server: &ChatServer, settings: &str) -> User {
    let mut node = ask("w");
    node["onFail"] = json!({"retry": 1});
    User::with_spec(in_sequence(json!({"a": node}))).with_catalog(&(model("w", server) + settings))
}

#[test]
fn the_message_is_the_nodes_own_or_its_one_string_or_its_inputs_as_json() {
    let server = ChatServer::start();
    let odd = "\"é\" $HOME\n\u{1b}[2J";
    let with = |inputs| json!({"type": "agent", "agentRef": "w", "inputs": inputs});
    let user = User::with_spec(in_sequence(json!({
        "own": {"type": "agent", "agentRef": "w", "userMessage": "hi", "systemPrompt": "Shout.",
                "spanName": "greet", "inputs": {"x": {"literal": "unsent"}}},
        "one": with(json!({"x": {"literal": odd}})),
        "number": with(json!({"x": {"literal": 1}})),
        "two": with(json!({"x": {"literal": "a"}, "y": {"from": "nodes.own.output.text"}})),
        "step": {"type": "step", "step": "runAgentNode", "config": {"agentRef": "w", "userMessage": "yo"}},
    })))
    .with_catalog(&(model("w", &server) + "system_prompt = 'Be brief.'\nmax_tokens = 9"));
    let printed = user.run_catalog(&[]).exits(0);
    let nodes = &printed.json()["result"]["value"];
    assert_eq!(
        nodes["own"]["output"],
        json!({"text": "hi", "finishReason": "stop", "model": "small", "spanName": "greet",
               "usage": {"inputTokens": 11, "outputTokens": 7}})
    );
    let texts = ["one", "number", "two", "step"].map(|id| text(&nodes[id]["output"]["text"]));
    assert_eq!(texts, [odd, r#"{"x":1}"#, r#"{"x":"a","y":"hi"}"#, "yo"]);
    assert!(!printed.stderr.contains('\u{1b}'), "{printed:?}");

    let turns = json!([{"role": "system", "content": "Shout."}, {"role": "user", "content": "hi"}]);
    let requests = server.requests();
    assert_eq!(requests[0].1, json!({"model": "small", "messages": turns, "max_tokens": 9}));
    assert_eq!(requests[1].1["messages"][0]["content"], "Be brief.");
}

#[test]
fn a_reference_names_a_version_or_gets_the_active_one() {
    let server = ChatServer::start();
    let table = |name: &str| model(&format!("{name:?}"), &server).replace("small", name);
    let tables = ["w@9", "w@10", "pinned", "pinned@2", "only"].map(table).concat();
    let asked = ["w", "w@9", "pinned", "pinned@2", "only@1", "w@3"];
    let nodes = asked.iter().enumerate().map(|(n, name)| (format!("n{n}"), ask(name))).collect();
    let user = User::with_spec(in_sequence(Value::Object(nodes))).with_catalog(&tables);
    let nodes = nodes_of(&mut user.run_catalog(&[]));
    let models = [0, 1, 2, 3, 4].map(|n| text(&nodes[format!("n{n}")]["output"]["model"]));
    assert_eq!(models, ["w@10", "w@9", "pinned", "pinned@2", "only"]);
    assert_mentions(text(&nodes["n5"]["error"]), "the catalog has no agent \"w@3\"; it has");
}

#[test]
fn passing_failures_are_retried_within_one_attempt() {
    let server = ChatServer::start();
    let now = |status| Reply::error(status, "later").header("Retry-After", "0");
    server.set_replies([Reply::HangUp, now(408), now(429), now(503), Reply::text("at last")]);
    let user = asking(&server, "retries = 4");
    let printed = user.run_catalog(&[]).exits(0);
    assert_eq!(printed.json()["result"]["value"]["a"]["output"]["text"], "at last");
    assert_mentions(&printed.stderr, "a: will ask again in 0.5 s");
    assert_eq!((user.attempts("a").len(), server.requests().len()), (1, 5));
}

#[test]
fn retry_after_is_waited_out_also_before_an_on_fail_retry() {
    let server = ChatServer::start();
    for (retries, attempts) in [("retries = 1", 1), ("retries = 0", 2)] {
        server.set_replies([Reply::error(429, "slow down").header("Retry-After", "1")]);
        let user = asking(&server, retries);
        assert_eq!(nodes_of(&mut user.run_catalog(&[]))["a"]["output"]["text"], "hi");
        let requests = server.requests();
        assert!(requests[1].0 - requests[0].0 >= Duration::from_secs(1));
        assert_eq!(user.attempts("a").len(), attempts);
    }
}

#[test]
fn a_bad_answer_names_its_cause_and_is_asked_for_again_only_if_that_can_help() {
    let server = ChatServer::start();
    let user = asking(&server, "retries = 0");
    let body = |text: &str| Reply::Raw(200, String::new(), text.into());
    let choice = |choice: Value| body(&json!({"choices": [choice]}).to_string());
    for (reply, cause, requests) in [
        (Reply::error(400, "too many tokens"), "400 Bad Request: too many tokens", 1),
        (Reply::error(404, "no such model"), "no such model", 1),
        (Reply::error(429, "quota").header("Retry-After", "301"), "the limit is 300 s", 1),
        (Reply::error(500, &"x".repeat(5000)), "xx…", 2),
        (Reply::Raw(502, String::new(), "<h1>down</h1>".into()), "<h1>down</h1>", 2),
        (Reply::HangUp, "cannot be reached", 2),
        (body("<html>"), "something other than JSON", 2),
        (body(&"[".repeat(100_000)), "something other than JSON", 2),
        (body(r#"{"error": {"message": "overloaded"}}"#), "overloaded", 2),
        (body(r#"{"choices": []}"#), "no choices[0].message.content", 2),
        (choice(json!({"message": {"refusal": "not that"}})), "declined: not that", 2),
        (choice(json!({"finish_reason": "content_filter"})), "content_filter", 2),
        (body(&format!("[{}]", "[],".repeat(1_500_000))), "160 MiB of memory", 2),
        (body(&" ".repeat((8 << 20) + 1)), "more than the limit of 8 MiB", 2),
    ] {
        server.set_replies([reply.clone(), reply]);
        let error = nodes_of(&mut user.run_catalog(&[]))["a"]["error"].take();
        assert_mentions(text(&error), &format!("agent \"w\": {} ", server.host()));
        assert_mentions(text(&error), cause);
        assert_eq!(server.requests().len(), requests, "{cause}");
    }
    let parts = json!([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]);
    server.set_replies([choice(json!({"message": {"content": parts}}))]);
    assert_eq!(nodes_of(&mut user.run_catalog(&[]))["a"]["output"], json!({"text": "ab"}));
}

#[test]
fn the_limit_on_a_reply_is_sent_under_the_name_that_the_model_takes() {
    let server = ChatServer::start();
    let limits_sent = |settings: &str, replies: Vec<Reply>| {
        server.set_replies(replies);
        let user = User::with_spec(in_sequence(json!({"a": ask("w"), "b": ask("w")})))
            .with_catalog(&(model("w", &server) + settings));
        let nodes = nodes_of(&mut user.run_catalog(&[]));
        let limits =
            |(_, body): &(_, Value)| json!([body["max_tokens"], body["max_completion_tokens"]]);
        (server.requests().iter().map(limits).collect::<Value>(), nodes["a"].clone())
    };
    let refusal = |message| vec![Reply::error(400, message)];

    let rename = "'max_tokens' is not supported here; send 'max_completion_tokens'";
    let (sent, node) = limits_sent("max_tokens = 9", refusal(rename));
    assert_eq!(sent, json!([[9, null], [null, 9], [null, 9]]));
    assert_eq!(node["output"]["text"], "hi");
    assert_eq!(limits_sent("max_completion_tokens = 9", vec![]).0, json!([[null, 9], [null, 9]]));

    let fixed = "Unsupported value: 'temperature'";
    let (sent, node) = limits_sent("max_tokens = 9\ntemperature = 0", refusal(fixed));
    assert_eq!(sent, json!([[9, null], [9, null]]));
    assert_mentions(text(&node["error"]), "remove the agent's `temperature`");
}

#[test]
fn a_reply_that_was_cut_short_is_an_error_unless_the_agent_allows_it() {
    let server = ChatServer::start();
    let choice = json!({"message": {"content": "It beg"}, "finish_reason": "length"});
    let cut = Reply::Raw(200, String::new(), json!({"choices": [choice]}).to_string());
    let node = |settings| {
        server.set_replies([cut.clone(), cut.clone()]);
        nodes_of(&mut asking(&server, settings).run_catalog(&[]))["a"].take()
    };
    assert_mentions(text(&node("")["error"]), "cut its reply short");
    let output = json!({"text": "It beg", "finishReason": "length"});
    assert_eq!(node("allow_truncated = true")["output"], output);
}

#[test]
fn a_silent_model_is_given_up_on_at_the_timeout_or_a_cancel() {
    let server = ChatServer::start();
    server.set_replies([Reply::Silence]);
    let user = User::with_spec(in_sequence(json!({"a": ask("w")})))
        .with_catalog(&(model("w", &server) + "timeout_ms = 1000"));
    // A second request would have been answered.
    let error = nodes_of(&mut user.run_catalog(&[]))["a"]["error"].take();
    assert_mentions(text(&error), "did not answer within 1s; for a slower model, raise");

    server.set_replies([Reply::Silence]);
    let user = asking(&server, "timeout_ms = 3600000");
    let running = user.run_catalog(&[]).in_background();
    wait_for(|| server.requests().pop().ok_or("no request".into()));
    running.signal(Signal::SIGINT);
    assert_eq!(running.exits(1).json()["status"], "CANCELLED");
}

#[test]
fn a_models_key_follows_no_redirect() {
    let server = ChatServer::start();
    let other = ChatServer::start();
    let elsewhere = format!("{}/chat/completions", other.base_url());
    for status in [302, 307] {
        server.set_replies([Reply::error(status, "moved").header("Location", &elsewhere)]);
        let nodes = nodes_of(&mut asking(&server, "").run_catalog(&[]));
        assert_mentions(text(&nodes["a"]["error"]), "no redirect is followed");
    }
    assert_eq!(other.requests().len(), 0);
    assert_eq!(nodes_of(&mut asking(&other, "").run_catalog(&[]))["a"]["output"]["text"], "hi");
}

#[test]
fn a_key_that_a_model_sends_back_is_masked() {
    let server = ChatServer::start();
    let user = asking(&server, "");
    server.set_replies([Reply::error(503, ChatServer::KEY), Reply::text(ChatServer::KEY)]);
    user.assert_masked(&user.run_catalog(&[]).exits(0), ChatServer::KEY);

    let printed = user.run_catalog(&[]).env("CHAT_KEY", "stale-\"key\"-1234").exits(0);
    assert_mentions(&printed.stdout, "401 Unauthorized: the key *** is not known");
    user.assert_masked(&printed, "stale-");
}

#[test]
fn a_key_that_cannot_be_sent_is_named_by_its_variable() {
    let server = ChatServer::start();
    let user = asking(&server, "");
    let with = |key: &str| nodes_of(user.run_catalog(&[]).env("CHAT_KEY", key))["a"].take();
    for (key, cause) in [("", "is not set"), ("k", "is too short"), ("two lines\nof it", "holds")] {
        assert_mentions(text(&with(key)["error"]), &format!("its key, $CHAT_KEY, {cause}"));
    }
    assert_eq!(server.requests().len(), 0);
    assert_eq!(with(&format!(" {}\r\n", ChatServer::KEY))["output"]["text"], "hi");
}

#[test]
fn a_key_is_sent_only_to_a_certificate_that_is_trusted() {
    let authority = Authority::generate();
    let server = ChatServer::certified_by(&authority);
    let user = asking(&server, "retries = 0");
    assert_mentions(text(&nodes_of(&mut user.run_catalog(&[]))["a"]["error"]), "certificate");
    assert_eq!(server.requests().len(), 0);
    let nodes = nodes_of(user.run_catalog(&[]).env("SSL_CERT_FILE", authority.ca_file()));
    assert_eq!(nodes["a"]["output"]["text"], "hi");
}

#[test]
fn a_servers_complaint_is_quoted_short_and_with_no_raw_escape() {
    let server = ChatServer::start();
    server.set_replies([Reply::error(400, &"中\u{1b}[2J\u{202e}".repeat(5000))]);
    let printed = asking(&server, "").run_catalog(&[]).exits(0);
    let node = printed.json()["result"]["value"]["a"].to_string();
    assert_mentions(&node, r"中\\u{1b}[2J\\u{202e}");
    assert!(node.chars().count() < 1500 && node.contains('…'), "{node}");
}
