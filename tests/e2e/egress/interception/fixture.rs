//! A runner whose team has keys for an API, and that API at `api.example.com`.

use std::fs;

use sandstep_testkit::ApiServer;
use sandstep_testkit::git::Authority;
use serde_json::Value;

use crate::egress::world::{GOOD, Outcome, World, egress_step};
use crate::site::{Setup, text};
use crate::step::Step;

pub const KEY: &str = ApiServer::KEY;
pub const NAMED_KEY: &str = "fixture+named/key=51c0de77aa==";
pub const API: &str = "https://api.example.com";

/// `good.example.com` has the same server, and is allowed too.
const EGRESS: &str = "egress = ['api.example.com', 'good.example.com']";
pub const CREDENTIALS: &str = "
    credentials.API_KEY = { file = 'key', hosts = ['api.example.com'] }
    credentials.NAMED_KEY = { file = 'named', hosts = ['api.example.com'], header = 'X-Api-Key' }";

/// `ask` sends a request with the key. `status` prints only the status, and `refusal` only the code.
const PRELUDE: &str = r#"API=https://api.example.com
    ask() { get -H "Authorization: Bearer $API_KEY" "$@"; }
    send() { curl --silent --show-error --path-as-is --globoff "$@"; }
    status() { send -o /dev/null -w '%{http_code}\n' "$@"; }
    refusal() { send -o /dev/null -w '%{http_code} %header{sandstep-refusal}\n' "$@"; }"#;

pub struct Api {
    pub world: World,
    pub server: ApiServer,
    pub authority: Authority,
}

/// A step that has both credentials.
pub fn step(script: &str) -> Step {
    keyless_step(script).with("credentials", vec!["API_KEY", "NAMED_KEY"])
}

pub fn keyless_step(script: &str) -> Step {
    egress_step(&format!("{PRELUDE}\n{script}"))
}

impl Api {
    pub fn with_credentials() -> Self {
        Self::start(CREDENTIALS)
    }

    /// `team` holds the team's settings, apart from its allowlist.
    pub fn start(team: &str) -> Self {
        Self::on_network(&format!("{EGRESS}\n{team}"), "")
    }

    /// `network` is added to the `[network]` table.
    pub fn on_network(team: &str, network: &str) -> Self {
        let authority = Authority::generate();
        let server = ApiServer::start(GOOD, &authority);
        let setup =
            Setup::new().team(team).tables(&format!("[network]\nca_file = 'ca.pem'\n{network}"));
        let world = World::start_with(setup, |launch| {
            launch
                .file("ca.pem", fs::read(authority.ca_file()).expect("read the authority"))
                .file("key", format!("\u{feff}{KEY}\r\n"))
                .file("named", NAMED_KEY)
        });
        world.dns.set("api.example.com", &[GOOD]);
        Self { world, server, authority }
    }

    /// Runs a script that must succeed, with both credentials.
    #[track_caller]
    pub fn run(&self, script: &str) -> Outcome {
        self.world.run_step(&step(script))
    }

    #[track_caller]
    pub fn run_keyless(&self, script: &str) -> Outcome {
        self.world.run_step(&keyless_step(script))
    }

    /// Replaces a file beside the policy.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let file = self.world.site.runner.policy_file().with_file_name(name);
        fs::write(file, content).expect("write the file");
    }

    /// `METHOD URL` of each request that has reached the server since this was last asked.
    pub fn take_targets(&self) -> Vec<String> {
        let target =
            |request: &Value| format!("{} {}", text(&request["method"]), text(&request["url"]));
        self.server.take_requests().iter().map(target).collect()
    }

    /// The audit log's entries for requests.
    pub fn audited_requests(&self) -> Vec<Value> {
        let mut entries = self.world.site.audit();
        entries.retain(|entry| entry["event"] == "request");
        entries
    }
}
