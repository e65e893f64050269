//! The fixture of the egress tests: a runner, and the DNS server that it asks.

use std::sync::LazyLock;

use sandstep_testkit::net::Dns;
use sandstep_testkit::{Image, Launch};
use serde_json::Value;

use crate::site::{Setup, Site, output_of, text};
use crate::step::Step;

/// Where `good.example.com` is, along with `neighbour.example.com`, which no test lists.
pub const GOOD: &str = "11.0.0.1";
/// Where `bad.example.com` is, which no test lists.
pub const BAD: &str = "11.0.0.2";

/// `no COMMAND` succeeds if the command fails. Under `set -e`, `!` would never stop the script.
const PRELUDE: &str = r#"set -e
    no() { if "$@" >/dev/null 2>&1; then echo "succeeded: $*"; exit 1; fi; }
    get() { curl --silent --show-error --fail "$@"; }"#;

/// A site whose runner resolves names at a DNS server of the test's.
pub struct World {
    pub site: Site,
    pub dns: Dns,
}

/// What a step printed, and its answer's `egress`.
pub struct Outcome {
    pub printed: String,
    pub egress: Value,
}

/// Busybox, curl and `probe.c`.
pub fn tools() -> Image {
    Image::busybox().program("curl").musl_program("/bin/probe", include_str!("probe.c"))
}

/// A step with egress that runs a script.
pub fn egress_step(script: &str) -> Step {
    static IMAGE: LazyLock<String> = LazyLock::new(|| tools().build("network"));
    let command = format!("exec >&2; {PRELUDE}\n{script}");
    Step::container(&command).image(&IMAGE).with("network", "egress")
}

impl World {
    /// `team` holds the team's settings.
    pub fn start(team: &str) -> Self {
        Self::from_setup(Setup::new().team(team))
    }

    pub fn from_setup(setup: Setup) -> Self {
        Self::start_with(setup, |launch| launch)
    }

    pub fn start_with(setup: Setup, adjust: impl FnOnce(Launch) -> Launch) -> Self {
        let dns = Dns::serve("127.0.0.1:0");
        dns.set("good.example.com", &[GOOD]);
        dns.set("neighbour.example.com", &[GOOD]);
        dns.set("bad.example.com", &[BAD]);
        let upstream = dns.address().to_string();
        Self {
            site: setup.start_with(|launch| adjust(launch.arg("--dns-upstream").arg(upstream))),
            dns,
        }
    }

    /// Runs a script that must succeed.
    #[track_caller]
    pub fn run(&self, script: &str) -> Outcome {
        self.run_step(&egress_step(script))
    }

    #[track_caller]
    pub fn run_step(&self, step: &Step) -> Outcome {
        Outcome::from_events(self.site.stream(step).collect())
    }
}

impl Outcome {
    #[track_caller]
    pub fn from_events(events: Vec<Value>) -> Self {
        let printed = output_of(&events, "stderr");
        let last = &events[events.len() - 1];
        assert!(last["type"] == "result", "{last}\n{printed}");
        Self { printed: printed.trim().to_owned(), egress: last["result"]["egress"].clone() }
    }

    pub fn lines(&self) -> Vec<&str> {
        self.printed.lines().collect()
    }

    /// `HOST:PORT` for each row.
    pub fn reached(&self) -> Vec<String> {
        self.rows("reached").map(host_and_port).collect()
    }

    /// `HOST REASON` or `HOST:PORT REASON` for each row.
    pub fn refused(&self) -> Vec<String> {
        self.rows("refused")
            .map(|row| format!("{} {}", host_and_port(row), text(&row["reason"])))
            .collect()
    }

    pub fn rows(&self, list: &str) -> impl Iterator<Item = &Value> {
        self.egress[list].as_array().expect("a list").iter()
    }
}

fn host_and_port(row: &Value) -> String {
    match row["port"].as_u64() {
        Some(port) => format!("{}:{port}", text(&row["host"])),
        None => text(&row["host"]).to_owned(),
    }
}
