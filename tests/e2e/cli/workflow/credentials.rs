//! Models, tools, services and containers that name a team's credential in place of a key.

use sandstep_testkit::net::isolated;
use sandstep_testkit::{McpServer, wait_for};
use serde_json::{Value, json};

use super::tools::{board, tool};
use super::{CATALOG, SPEC, in_sequence, node, nodes_of};
use crate::cli::user::{Run, User};
use crate::egress::interception::fixture::{API, Api, CREDENTIALS, KEY, NAMED_KEY};
use crate::site::{assert_mentions, text};
use crate::step::busybox;

fn model(name: &str, path: &str) -> String {
    format!("[agents.{name}]\nbase_url = '{API}{path}'\nmodel = 'small'\ncredential = 'API_KEY'\n")
}

fn ask(agent: &str) -> Value {
    json!({"type": "agent", "agentRef": agent, "userMessage": "hi", "onFail": {"retry": 1}})
}

/// `METHOD PATH STATUS` of each request in the audit log, once there are `count`.
fn audited(api: &Api, count: usize) -> Vec<String> {
    let entries = wait_for(|| match api.audited_requests() {
        entries if entries.len() >= count => Ok(entries),
        entries => Err(format!("{entries:?}")),
    });
    let line = |request: &Value| {
        format!("{} {} {}", text(&request["method"]), text(&request["path"]), request["status"])
    };
    entries.iter().map(|entry| line(&entry["request"])).collect()
}

#[test]
fn model_is_called_through_the_runner_under_the_teams_rules() {
    isolated(|| {
        let rules = "requests.'api.example.com' = ['POST /v1/chat/completions']";
        let api = Api::start(&format!("{CREDENTIALS}\n{rules}"));
        let user = User::with_spec(in_sequence(json!({"listed": ask("a"), "unlisted": ask("b")})))
            .with_catalog(&(model("a", "/v1") + &model("b", "/v2")));
        let nodes = nodes_of(&mut user.run_on(&api.world.site, &["--catalog", CATALOG]));

        assert_mentions(text(&nodes["listed"]["output"]["text"]), "Bearer sandstep_");
        assert_mentions(text(&nodes["unlisted"]["error"]), "add \"POST /v2/chat/completions\"");
        assert_eq!(user.attempts("unlisted").len(), 1);
        assert_eq!(api.server.take_header("authorization"), [format!("Bearer {KEY}")]);
        assert_eq!(
            audited(&api, 2),
            ["POST /v1/chat/completions 200", "POST /v2/chat/completions 403"]
        );
    });
}

#[test]
fn private_runner_is_started_for_a_model_that_names_a_credential() {
    isolated(|| {
        let api = Api::with_credentials();
        let user =
            User::with_spec(in_sequence(json!({"a": ask("a")}))).with_catalog(&model("a", "/v1"));
        let policy = api.world.site.runner.policy_file();
        let mut run = user.sandstep(&["run", SPEC, "--catalog", CATALOG, "--connection", "site"]);
        run.arg("--policy").arg(policy).arg(format!("--dns-upstream={}", api.world.dns.address()));
        assert_mentions(text(&nodes_of(&mut run)["a"]["output"]["text"]), "Bearer sandstep_");
        assert_eq!(api.server.take_header("authorization"), [format!("Bearer {KEY}")]);
    });
}

#[test]
fn mcp_server_is_called_through_the_runner() {
    // The server's packages are installed on first use, which needs the machine's own network.
    McpServer::install();
    isolated(|| {
        let server = McpServer::start();
        let mut api = Api::with_credentials();
        api.write("key", McpServer::KEY);
        let url = server.url("locked").replace("http://127.0.0.1:", &format!("{API}/proxy/"));
        let user = User::with_spec(in_sequence(json!({"a": tool("post", json!({"text": "hi"}))})))
            .with_catalog(&(board(&url) + "credential = 'API_KEY'"));
        let nodes = nodes_of(&mut user.run_on(&api.world.site, &["--catalog", CATALOG]));
        assert_eq!(nodes["a"]["output"]["result"], json!({"posted": "hi"}), "{nodes}");
        assert!(audited(&api, 2).iter().all(|line| line.contains("/locked/mcp")));

        api.world.site.reload("egress = [", "requests.'api.example.com' = []\negress = [");
        let nodes = nodes_of(&mut user.run_on(&api.world.site, &["--catalog", CATALOG]));
        assert_mentions(text(&nodes["a"]["error"]), "no request rule allows this");
        assert_eq!(user.attempts("a").len(), 1);
        assert_eq!(server.take_calls(), ["post hi"]);
    });
}

#[test]
fn flows_service_is_called_through_the_runner() {
    isolated(|| {
        let api = Api::with_credentials();
        let user = User::new();
        user.write(
            "flow.yaml",
            "workflow: main\nparams: {value: 1}\nresult: answer
steps: {one: {service: web, action: 'PUT:/echo?a=1'}}
flow:
  - {name: call, op: one, input: value, output: answer, then: done}
  - {name: done, terminal: true}",
        );
        let config = format!("{{base_url: '{API}/v1', credential: NAMED_KEY}}");
        user.write(
            "services.yaml",
            format!("web: {{transport: http, transport_config: {config}}}"),
        );
        let mut run =
            user.with_socket(&api.world.site, "run", &["flow.yaml", "--connection", "site"]);
        assert_mentions(text(&run.exits(0).json()["result"]["x-api-key"]), "sandstep_");
        let request = &api.server.take_requests()[0];
        assert_eq!(
            [&request["url"], &request["headers"]["x-api-key"]],
            ["/v1/echo?a=1", NAMED_KEY]
        );
        assert!(request["headers"]["idempotency-key"].is_string(), "{request}");
    });
}

#[test]
fn nodes_catalog_containers_and_the_command_line_pass_credentials_on() {
    isolated(|| {
        let api = Api::with_credentials();
        let print = "echo \\\"$API_KEY\\\"";
        let user = User::with_spec(in_sequence(json!({
            "node": node("containerStep", print, json!({"credentials": ["API_KEY"]})),
            "catalog": {"type": "step", "step": "mine"},
        })))
        .with_catalog(&format!(
            "[steps.mine]\ntype = 'containerStep'\nimage = {:?}\ncommand = {print:?}\ncredentials = ['API_KEY']",
            busybox()
        ));
        let nodes = nodes_of(&mut user.run_on(&api.world.site, &["--catalog", CATALOG]));
        for id in ["node", "catalog"] {
            assert_mentions(&nodes[id]["output"].to_string(), "\"sandstep_");
        }
        let args = ["--credential", "API_KEY", "--", print];
        let printed = user.on_standing_runner(&api.world.site, "container", &args).exits(0);
        assert_mentions(&printed.stdout, "\"sandstep_");
    });
}

#[test]
fn validate_lists_forwarded_calls_and_reports_what_the_policy_would_refuse() {
    let nodes =
        json!({"a": ask("a"), "b": node("shell", "true", json!({"credentials": ["API_KEY"]}))});
    let user = User::with_spec(in_sequence(nodes)).with_catalog(&model("a", "/v1"));
    let validate = |team: &str, status| {
        let connection = "connections.site = { team = 'web', url = '/a' }";
        let images = "images = ['sandstep-test/*']";
        user.write(
            "policy.toml",
            format!("version = 1\n{connection}\n[teams.web]\n{images}\n{team}"),
        );
        let args = ["validate", SPEC, "--catalog", CATALOG, "--policy", "policy.toml"];
        user.sandstep(&args).exits(status).stdout
    };
    let listed = validate(&format!("egress = ['api.example.com']\n{CREDENTIALS}"), 0);
    assert_mentions(
        &listed,
        "through the runner, under the team's rules:\n  api.example.com:443  agent \"a\", with credential API_KEY",
    );
    assert!(!listed.contains("outside"), "{listed}");
    assert_eq!(validate("", 1).matches("CREDENTIAL_NOT_ALLOWED").count(), 2);
    assert_mentions(
        &validate(&CREDENTIALS.replace("api.", "other."), 1),
        "is not for api.example.com",
    );
    assert_mentions(
        &validate(&format!("egress = ['a.example.com']\n{CREDENTIALS}"), 1),
        "EGRESS_NOT_ALLOWED",
    );

    for (change, cause) in [
        (model("a", "/v1") + "api_key_env = 'KEY'", "and not both"),
        (model("a", "/v1").replace("https", "http"), "needs an https URL"),
        (model("a", "/v1").replace("API_KEY", "sk-pasted"), "one of the team's credentials"),
    ] {
        user.write(CATALOG, format!("version = 1\n{change}"));
        let refused = user.sandstep(&["validate", SPEC, "--catalog", CATALOG]).exits(2);
        assert_mentions(&refused.stderr, cause);
        assert!(!refused.stderr.contains("sk-pasted"), "{refused:?}");
    }
}
