//! The network that the recipes assume, with a runner under their policy. Use it in `isolated`.

use std::fs;
use std::process::Command;

use sandstep_testkit::git::{Authority, Remote};
use sandstep_testkit::net::{Dns, Tinyproxy};
use sandstep_testkit::{Launch, Packages, Postgres, stdout_of};
use serde_json::Value;

use crate::page::{self, ScriptOutput};
use crate::site::Site;
use crate::step::Step;

const CA_FILE: &str = "ca_file = \"company-ca.pem\"\n";
const REGISTRY: &str = "10.20.0.1";
pub const DATABASE: &str = "10.20.0.2";

pub struct Company {
    pub site: Site,
    pub packages: Packages,
    dns: Dns,
    /// The image's name on the page.
    image: &'static str,
}

impl Company {
    /// The page's image `name` is pinned to `image`, and the repository has `files`.
    pub fn start(name: &'static str, image: &str, files: &[(&str, &str)]) -> Self {
        stdout_of(Command::new("ip").args("route add local 10.20.0.0/16 dev lo".split(' ')));
        let dns = Dns::serve("127.0.0.1:0");
        let authority = Authority::generate();
        dns.set(Packages::HOST, &[REGISTRY]);
        dns.set("db.example.com", &[DATABASE]);
        let packages = Packages::serve(&format!("{REGISTRY}:443"), &authority);

        let remote = Remote::with_files(files);
        let policy = page::block("The policy").replace("site.git", &remote.url());
        let policy = format!("{policy}\n[pins]\n{name:?} = {image:?}\n");
        let runner = Launch::new(env!("CARGO_BIN_EXE_sandstep-runner"), &policy)
            .file("company-ca.pem", fs::read(authority.ca_file()).expect("read the authority"))
            .file("db-password", Postgres::PASSWORD)
            .file("proxy-login", Tinyproxy::LOGIN)
            .arg(format!("--dns-upstream={}", dns.address()))
            .start();
        Self { site: Site { runner, remote }, packages, dns, image: name }
    }

    /// Runs the page's block under this heading.
    pub fn recipe(&self, heading: &str) -> ScriptOutput {
        self.run(page::block(heading))
    }

    /// Runs a script beside the runner's socket.
    pub fn run(&self, script: &str) -> ScriptOutput {
        let socket = self.site.runner.socket();
        ScriptOutput::run(&mut page::shell(script, socket.parent().expect("a directory")))
    }

    /// Changes the policy as the page says. From then on, only the proxy can find the registry.
    pub fn move_behind_proxy(&mut self) -> Tinyproxy {
        let proxy = Tinyproxy::start(&format!("{REGISTRY} {}", Packages::HOST));
        self.dns.set(Packages::HOST, &[]);
        let table = page::block("Behind a proxy");
        let table = table.replace("http://proxy.example.com:3128", &proxy.url());
        self.site.reload(&format!("[network]\n{CA_FILE}"), &table);
        proxy
    }

    pub fn forget_authority(&mut self) {
        self.site.reload(CA_FILE, "");
    }

    /// A shell step with egress.
    pub fn step(&self, command: &str) -> Step {
        Step::shell(command).image(self.image).with("network", "egress")
    }

    /// Has the toolchain itself write its lock file to `main`.
    pub fn commit_lock_file(&self, command: &str) {
        let output = self.site.passes(&self.step(command).with("branch", "main"));
        assert_ne!(output["committedSha"], Value::Null, "{output}");
        self.packages.take_downloads();
    }
}
