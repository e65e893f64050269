//! A runner whose audit log has one of everything.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use sandstep_testkit::net::{Dns, Web};
use serde_json::Value;

use super::user::User;
use crate::site::{Setup, Site, text};
use crate::step::Step;

/// `bücher.example.com`, which the team may reach.
pub const REACHED: &str = "xn--bcher-kva.example.com";
pub const REFUSED: &str = "unlisted.example.com";

pub struct AuditedSite {
    pub user: User,
    pub site: Site,
    /// The port on which [`REACHED`] was reached.
    pub port: u16,
    /// The answers of the shell steps, in the order in which they ran.
    pub fetched: Value,
    pub blocked: Value,
    pub pushed: Value,
    pub unpushed: Value,
    pub wrong_image: Value,
}

impl AuditedSite {
    pub fn new() -> Self {
        let dns = Dns::serve("127.0.0.1:0");
        let web = Web::http("127.0.0.1:0");
        dns.set(REACHED, &["127.0.0.1"]);
        let port = web.server.address().port();
        let team = "egress = ['bücher.example.com', 'idle.example.com']\n\
                    private_ranges = ['127.0.0.1']\nprotected_paths = ['README.md']";
        let upstream = format!("--dns-upstream={}", dns.address());
        let site = Setup::new().team(team).start_with(|launch| launch.arg(upstream));
        let fetch = |host| {
            Step::shell(&format!("wget -qO- http://{host}:{port}/")).with("network", "egress")
        };
        let recorded = Self {
            fetched: site.passes(&fetch(REACHED)),
            blocked: site.fails(&fetch(REFUSED)),
            pushed: site.passes(&Step::shell("touch new.txt")),
            unpushed: site.fails(&Step::shell("echo more >>README.md")),
            wrong_image: site.fails(&Step::shell("true").image("sandstep/other:1")),
            user: User::new(),
            site,
            port,
        };
        // A command that only looks like a refusal, and a request that never becomes a job.
        recorded.site.fails(&Step::shell("exit 126"));
        assert_eq!(recorded.site.run(&Step::shell("true").with("connection", "other")).status, 400);
        recorded
    }

    /// The command in `words`, on the log of the runner while it runs.
    pub fn sandstep(&self, words: &[&str]) -> Command {
        let mut command = self.user.sandstep(words);
        command.arg("--state-dir").arg(self.site.runner.state_dir());
        command
    }
}

pub fn job(output: &Value) -> &str {
    text(&output["jobId"])
}

/// The text of a short log.
pub fn log_of(site: &Site) -> String {
    let file: PathBuf = site.runner.state_dir().join("audit/000000000001.jsonl");
    fs::read_to_string(file).expect("read the log")
}
