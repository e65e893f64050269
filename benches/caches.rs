//! What a dependency cache saves: the same install with no cache, with a new one, and again.
//!
//! `cargo bench --bench caches` measures. Under `cargo test` it makes one round, to show that it runs.

#[path = "speed/measure.rs"]
#[allow(dead_code, reason = "the other benchmark uses the rest")]
mod measure;

use sandstep_testkit::git::{Authority, Remote};
use sandstep_testkit::net::Dns;
use sandstep_testkit::{Image, Launch, Packages, Runner};
use serde_json::{Value, json};

use measure::Samples;

struct Bench {
    runner: Runner,
    packages: Packages,
    measuring: bool,
    _remote: Remote,
    _authority: Authority,
}

/// One row of the table.
#[derive(Default)]
struct Case {
    times: Samples,
    /// The most of any round.
    downloads: usize,
    /// What the last round's answer says of its cache.
    cache: Value,
}

fn main() {
    let node = Image::node().build("toolchain-node");
    let python = Image::python().build("toolchain-python");
    let bench = Bench::start(std::env::args().any(|argument| argument == "--bench"));
    bench.run(&node, "npm install --package-lock-only", None);

    println!("| Install | Cache | Median | Downloads | Restoring | Saving | Size |");
    println!("|---|---|--:|--:|--:|--:|--:|");
    bench.compare("npm", &node, "npm ci");
    bench.compare("pip", &python, "pip install pytest");
}

impl Bench {
    fn start(measuring: bool) -> Self {
        let dns = Dns::serve("127.0.0.1:0");
        let authority = Authority::generate();
        dns.set(Packages::HOST, &["127.0.0.1"]);
        let packages = Packages::serve("127.0.0.1:0", &authority);
        packages.publish_eslint();
        packages.publish_pytest();
        let remote = Remote::with_files(&[
            ("package.json", r#"{"name": "site", "devDependencies": {"eslint": "*"}}"#),
            (".gitignore", "node_modules\n"),
        ]);
        let policy = format!(
            "version = 1\n[network]\nca_file = {ca:?}\n\
             [teams.bench]\nimages = ['sandstep-test/*']\ncaches = true\n\
             egress = ['{host}:{port}']\nprivate_ranges = ['127.0.0.1']\n\
             env = {{ NPM_CONFIG_REGISTRY = '{url}/npm/', PIP_INDEX_URL = '{url}/python/' }}\n\
             [connections.bench]\nteam = 'bench'\nurl = {repository:?}\n",
            ca = authority.ca_file(),
            host = Packages::HOST,
            port = packages.server.address().port(),
            url = packages.url(),
            repository = remote.url(),
        );
        let runner = Launch::new(env!("CARGO_BIN_EXE_sandstep-runner"), &policy)
            .arg(format!("--dns-upstream={}", dns.address()))
            .start();
        Self { runner, packages, measuring, _remote: remote, _authority: authority }
    }

    fn run(&self, image: &str, command: &str, cache: Option<&str>) -> Value {
        let mut request = json!({
            "connection": "bench", "branch": "main", "network": "egress",
            "image": image, "command": command,
        });
        if let Some(name) = cache {
            request["cache"] = name.into();
        }
        let output = self.runner.post("/v1/shell", &request).ok();
        assert_eq!(output["passed"], true, "{output}");
        output
    }

    fn compare(&self, tool: &str, image: &str, command: &str) {
        // So that the first sample too finds a sandbox waiting, and the image's files in memory.
        self.run(image, command, None);
        self.packages.take_downloads();
        let mut cases = <[Case; 3]>::default();
        for round in 0..if self.measuring { 5 } else { 1 } {
            let name = format!("{tool}-{round}");
            for (case, cache) in cases.iter_mut().zip([None, Some(&*name), Some(&*name)]) {
                if self.measuring {
                    measure::wait_until_idle();
                }
                case.cache = case.times.time(|| self.run(image, command, cache))["cache"].take();
                case.downloads = case.downloads.max(self.packages.take_downloads().len());
            }
        }
        for (case, label) in cases.iter().zip(["None", "First run", "Second run"]) {
            println!("| `{command}` | {label} | {} |", case.cells());
        }
    }
}

impl Case {
    fn cells(&self) -> String {
        let cell = |field: &str, per: f64, unit: &str| {
            self.cache[field].as_f64().map_or(String::new(), |n| format!("{:.1} {unit}", n / per))
        };
        [
            format!("{:.0} ms", self.times.percentile(50)),
            self.downloads.to_string(),
            cell("restoreMs", 1.0, "ms"),
            cell("saveMs", 1.0, "ms"),
            cell("bytes", 1e6, "MB"),
        ]
        .join(" | ")
    }
}
