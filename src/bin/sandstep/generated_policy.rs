//! The policy of a private runner, made from flags.

use std::collections::BTreeMap;
use std::iter::once;
use std::path::{Path, PathBuf};

use sandstep_policy::{CPUS_RANGE, GitUrl, MAX_TIMEOUT, MemoryLimit, Policy};
use serde::Serialize;

use crate::failure::Failure;
use crate::values;

/// The name of its one team, and of the connection for `--repo`.
pub const NAME: &str = "local";

/// A connection must have a `url`, even for steps that check nothing out.
const NO_REPOSITORY: &str = "/dev/null";

/// First lines that have the runner word its remedies in the flags of one command or the other.
const STEP_MARK: &str = "generated_by = \"step-flags\"\n";
const RUN_MARK: &str = "generated_by = \"run-flags\"\n";

#[derive(clap::Args)]
#[group(id = "generated_policy", conflicts_with_all = ["socket", "policy", "connection"])]
#[command(next_help_heading = "Private runner without a policy file")]
pub struct Args {
    /// The repository: a URL, USER@HOST:PATH or a local path
    #[arg(long, value_name = "URL_OR_PATH")]
    pub repo: Option<String>,
    /// Allow an image, or PATH/*, besides the built-in ones [repeatable]
    #[arg(long, value_name = "IMAGE")]
    allow_image: Vec<String>,
    /// Allow egress to HOST, *.HOST or an address range, each with an optional :PORT [repeatable]
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<String>,
    /// Let allowed names resolve to this non-public range [repeatable]
    #[arg(long, value_name = "CIDR", requires = "allow_host")]
    allow_range: Vec<String>,
    /// Allow a submodule; on the server of --repo it gets the same credentials [repeatable]
    #[arg(long, value_name = "URL_OR_PATH", requires = "repo")]
    allow_submodule: Vec<String>,
    /// Let the git server send LFS transfers to HOST or *.HOST [repeatable]
    #[arg(long, value_name = "HOST", requires = "repo")]
    allow_lfs_host: Vec<String>,
    /// Where a new branch starts [default: the remote's HEAD]
    #[arg(long, value_name = "BRANCH", requires = "repo")]
    base_branch: Option<String>,
    /// A file that holds the token for an https repository
    #[arg(long, value_name = "FILE", requires = "repo")]
    token_file: Option<PathBuf>,
    /// The user name to send with the token
    #[arg(long, value_name = "NAME", requires = "token_file")]
    token_username: Option<String>,
    /// The only authorities that may vouch for an https repository
    #[arg(long, value_name = "FILE", requires = "repo")]
    ca_file: Option<PathBuf>,
    /// The private key for an ssh repository
    #[arg(long, value_name = "FILE", requires = "repo")]
    ssh_key_file: Option<PathBuf>,
    /// The ssh server's host keys [default: ~/.ssh/known_hosts]
    #[arg(long, value_name = "FILE", requires = "ssh_key_file")]
    known_hosts_file: Option<PathBuf>,
    /// The commit's author, as "Name <address>"
    #[arg(long, requires = "repo")]
    author: Option<String>,
    /// Send git and egress through this HTTP proxy
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// Hosts to dial directly, as in NO_PROXY
    #[arg(long, value_name = "LIST", requires = "proxy")]
    no_proxy: Option<String>,
    /// A file that holds USER:PASSWORD for the proxy
    #[arg(long, value_name = "FILE", requires = "proxy")]
    proxy_auth_file: Option<PathBuf>,
    /// Authorities for git and the step to trust beside the public ones
    #[arg(long, value_name = "FILE")]
    extra_ca_file: Option<PathBuf>,
    /// Change a limit of the runner, such as pids=2048 or workspace_bytes=20g [repeatable]
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::pair)]
    limit: Vec<(String, String)>,
}

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    network: Network<'a>,
    teams: BTreeMap<&'a str, Team<'a>>,
    connections: BTreeMap<String, Connection<'a>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    limits: BTreeMap<&'a str, toml::Value>,
}

#[derive(Serialize)]
struct Network<'a> {
    proxy: Option<&'a str>,
    no_proxy: Option<&'a str>,
    proxy_auth_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
}

#[derive(Serialize)]
struct Team<'a> {
    images: &'a [String],
    max_memory: Option<String>,
    /// Whoever gives the flags is the operator too, so these two are as high as they can be.
    max_cpus: f64,
    max_timeout: String,
    caches: bool,
    /// Left out when there is no host: an empty list would allow them all.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    egress: &'a [String],
    private_ranges: &'a [String],
}

#[derive(Clone, Default, Serialize)]
struct Connection<'a> {
    team: &'a str,
    url: &'a str,
    base_branch: Option<&'a str>,
    token_file: Option<PathBuf>,
    token_username: Option<&'a str>,
    ca_file: Option<PathBuf>,
    ssh_key_file: Option<PathBuf>,
    known_hosts_file: Option<PathBuf>,
    author: Option<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    lfs_hosts: &'a [String],
}

impl Args {
    /// The policy's text. The user is the operator here, so it allows the `memory` asked for.
    pub fn policy(&self, memory: Option<MemoryLimit>) -> Result<String, Failure> {
        let repository = self.repo.as_deref().unwrap_or(NO_REPOSITORY);
        let as_given: Vec<&str> =
            once(repository).chain(self.allow_submodule.iter().map(String::as_str)).collect();
        let text = self.write(&as_given, memory)?;
        let policy = Policy::parse(&text, Path::new(".")).map_err(Failure::PolicyFlags)?;
        // The runner would look for a relative path beside the policy file, so give it in full.
        let mut urls = Vec::new();
        for (position, given) in as_given.into_iter().enumerate() {
            let url = &policy.connection(&connection_name(position))?.0.url;
            existing(if position == 0 { "--repo" } else { "--allow-submodule" }, url.local_path())?;
            urls.push(if url.local_path().is_some() { url.as_str() } else { given });
        }
        self.write(&urls, memory)
    }

    /// `urls` has that of the repository, and then those of its submodules.
    fn write(&self, urls: &[&str], memory: Option<MemoryLimit>) -> Result<String, Failure> {
        let usual_hosts = || Some(std::env::home_dir()?.join(".ssh/known_hosts"));
        let known_hosts = self.known_hosts_file.clone().or_else(usual_hosts);
        let known_hosts = known_hosts.filter(|_| self.ssh_key_file.is_some());
        let team = Team {
            images: &self.allow_image,
            caches: true,
            egress: &self.allow_host,
            private_ranges: &self.allow_range,
            max_memory: memory.map(|m| m.to_string()),
            max_cpus: *CPUS_RANGE.end(),
            max_timeout: format!("{}s", MAX_TIMEOUT.as_secs()),
        };
        let connection = Connection {
            team: NAME,
            url: urls[0],
            base_branch: self.base_branch.as_deref(),
            token_file: existing("--token-file", self.token_file.as_deref())?,
            token_username: self.token_username.as_deref(),
            ca_file: existing("--ca-file", self.ca_file.as_deref())?,
            ssh_key_file: existing("--ssh-key-file", self.ssh_key_file.as_deref())?,
            known_hosts_file: existing("--known-hosts-file", known_hosts.as_deref())?,
            author: self.author.as_deref(),
            lfs_hosts: &self.allow_lfs_host,
        };
        let connections = urls.iter().enumerate().map(|(position, &url)| {
            let each =
                if position == 0 { connection.clone() } else { connection.for_submodule(url) };
            (connection_name(position), each)
        });
        let network = Network {
            proxy: self.proxy.as_deref(),
            no_proxy: self.no_proxy.as_deref(),
            proxy_auth_file: existing("--proxy-auth-file", self.proxy_auth_file.as_deref())?,
            ca_file: existing("--extra-ca-file", self.extra_ca_file.as_deref())?,
        };
        let limits = self.limit.iter().map(|(name, value)| (name.trim(), number_or_text(value)));
        let document = Document {
            version: 1,
            network,
            teams: [(NAME, team)].into(),
            connections: connections.collect(),
            limits: limits.collect(),
        };
        Ok(format!("{STEP_MARK}{}", toml::to_string(&document)?))
    }
}

impl<'a> Connection<'a> {
    /// The repository's credentials go to no other server.
    fn for_submodule(&self, url: &'a str) -> Self {
        if GitUrl::have_same_server(self.url, url) {
            return Self { url, base_branch: None, ..self.clone() };
        }
        Self { team: self.team, url, lfs_hosts: self.lfs_hosts, ..Self::default() }
    }
}

fn connection_name(position: usize) -> String {
    match position {
        0 => NAME.to_owned(),
        _ => format!("submodule-{position}"),
    }
}

/// A generated policy as a run stores it. The text is part of the key of a flow's cached results,
/// so it holds nothing that only affects messages.
pub fn unmarked(policy: &str) -> String {
    policy.strip_prefix(STEP_MARK).unwrap_or(policy).to_owned()
}

/// A stored policy as the run's private runner gets it.
pub fn marked_for_a_run(stored: &str) -> String {
    format!("{RUN_MARK}{stored}")
}

fn number_or_text(value: &str) -> toml::Value {
    value.trim().parse().map_or_else(|_| value.into(), toml::Value::Integer)
}

fn existing(flag: &'static str, path: Option<&Path>) -> Result<Option<PathBuf>, Failure> {
    let Some(path) = path else { return Ok(None) };
    let absolute = path.metadata().and_then(|_| std::path::absolute(path));
    absolute.map(Some).map_err(|cause| Failure::BadPath { flag, path: path.to_owned(), cause })
}
