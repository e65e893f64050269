//! `sandstep policy show`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use sandstep_policy::{
    Callers, Connection, CredentialRights, EgressMode, EgressRights, Forge, ForgeLogin, HttpRights,
    ProxySettings, Rights, SessionRights, ShareRights, Team, format_size,
};
use serde::Serialize;

use super::{FileOrPast, choose_team};
use crate::failure::Failure;
use crate::table::table;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: FileOrPast,
    /// Show only this team
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
    /// Print JSON, in place of a table
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    hash: &'a str,
    proxy: Option<ProxySettings>,
    teams: BTreeMap<&'a str, TeamReport<'a>>,
}

#[derive(Serialize)]
struct TeamReport<'a> {
    /// URLs by name.
    connections: BTreeMap<&'a str, &'a str>,
    /// What those connections have besides, if they have anything.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    delivery: BTreeMap<&'a str, Vec<String>>,
    #[serde(flatten)]
    rights: Rights,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let policy = args.policy.load()?;
    let teams: Vec<&Team> = match &args.team {
        Some(name) => vec![choose_team(&policy, Some(name))?],
        None => policy.teams().map(|team| &**team).collect(),
    };
    let mut by_team: BTreeMap<&str, Vec<&Connection>> = BTreeMap::new();
    for connection in policy.connections() {
        by_team.entry(&connection.team).or_default().push(connection);
    }
    let teams = teams.into_iter().map(|team| {
        let own = by_team.remove(team.name()).unwrap_or_default();
        (team.name(), TeamReport::of(team, &own))
    });
    let proxy = policy.network().proxy.as_ref().map(|proxy| proxy.settings());
    let report = Report { hash: policy.hash(), proxy, teams: teams.collect() };
    if args.json {
        terminal::print_json(&report)?;
    } else {
        let tables = report.teams.into_iter().map(|(name, team)| team.table(name));
        let tables: String = report.proxy.map(proxy_table).into_iter().chain(tables).collect();
        terminal::print(&format!("policy {}\n{tables}", report.hash))?;
    }
    Ok(ExitCode::SUCCESS)
}

impl<'a> TeamReport<'a> {
    fn of(team: &Team, own: &[&'a Connection]) -> Self {
        let settings = own.iter().map(|connection| (&*connection.name, delivery(connection)));
        Self {
            connections: own.iter().map(|c| (&*c.name, c.url.as_str())).collect(),
            delivery: settings.filter(|(_, lines)| !lines.is_empty()).collect(),
            rights: team.rights(),
        }
    }

    fn table(self, name: &str) -> String {
        let Self { connections, delivery, rights } = self;
        let mut connection_lines = Vec::new();
        for (name, url) in connections {
            connection_lines.push(format!("{name} at {url}"));
            let settings = delivery.get(name).into_iter().flatten();
            connection_lines.extend(settings.map(|setting| format!("{name} {setting}")));
        }
        let pairs = |pairs: BTreeMap<String, String>, word: &str| {
            pairs.iter().map(|(key, value)| format!("{key} {word} {value}")).collect()
        };
        let one = |text: &str| vec![text.to_owned()];
        let secrets = rights.secrets.iter().map(|(k, file)| format!("{k} from {}", file.display()));
        let ranges = rights.egress.as_ref().map(|egress| egress.private_ranges.clone());
        let fields: [(&str, Vec<String>); _] = [
            ("team", one(name)),
            ("connections", connection_lines),
            ("callers", rights.callers.map_or(one("anyone who can open the socket"), callers)),
            ("images", rights.images),
            ("pins", pairs(rights.pins, "runs")),
            ("image users", pairs(rights.image_users, "as")),
            ("digests", one(if rights.require_digest { "required" } else { "not required" })),
            ("image signing keys", paths(&rights.image_signing_keys)),
            ("egress", rights.egress.map(hosts).unwrap_or_default()),
            ("private ranges", ranges.unwrap_or_default()),
            ("ca files", paths(&rights.ca_files)),
            ("env", pairs(rights.env, "=")),
            ("push branches", rights.push_branches.unwrap_or(one("any"))),
            ("protected paths", rights.protected_paths),
            ("approvers", paths(rights.approvers_file.as_slice())),
            ("secrets", secrets.collect()),
            ("credentials", credentials(&rights.http)),
            ("request rules", request_rules(&rights.http)),
            ("request caps", one(&request_caps(&rights.http))),
            ("max memory", one(&rights.max_memory)),
            ("max cpus", one(&rights.share.max_cpus.to_string())),
            ("max timeout", one(&rights.share.max_timeout)),
            ("team caps", team_caps(&rights.share)),
            ("caches", one(if rights.caches { "allowed" } else { "not allowed" })),
            ("sessions", sessions(&rights.sessions)),
        ];
        let rows = fields.into_iter().flat_map(|(name, values)| {
            let values = if values.is_empty() { one("none") } else { values };
            let names = std::iter::once(name).chain(std::iter::repeat(""));
            names.zip(values).map(|(name, value)| [name.to_owned(), value])
        });
        format!("\n{}", table(rows))
    }
}

/// A connection's own rules, its signing key and its forge. Each line follows the connection's name.
fn delivery(connection: &Connection) -> Vec<String> {
    let rules = &connection.push_rules;
    let mut lines =
        Vec::from_iter(rules.push_branches().map(|branches| match branches.as_slice() {
            [] => "pushes to no branch".to_owned(),
            branches => format!("pushes only to {}", branches.join(", ")),
        }));
    lines.extend(rules.protected_paths().iter().map(|pattern| format!("protects {pattern}")));
    lines.extend(
        connection.signing_key_file.iter().map(|file| format!("signs with {}", file.display())),
    );
    lines.extend(
        connection.lfs_hosts.iter().map(|entry| format!("may keep LFS content at {entry}")),
    );
    if connection.isolate_history {
        lines.push("gives a step only the history of its own refs".to_owned());
    }
    if let Some(Forge { kind, api_url, repository, login, .. }) = &connection.forge {
        let login = match login {
            ForgeLogin::Token(file) => format!("with {}", file.display()),
            ForgeLogin::GitHubApp(app) => {
                format!("as app {} with {}", app.id, app.key_file.display())
            }
        };
        lines.push(format!("opens pull requests in {repository} on {kind} at {api_url}, {login}"));
    }
    lines
}

fn proxy_table(ProxySettings { address, no_proxy, auth_file }: ProxySettings) -> String {
    let no_proxy = Some(no_proxy.join(", ")).filter(|list| !list.is_empty());
    let login = auth_file.map(|file| format!("from {}", file.display()));
    let rows = [("proxy", Some(address)), ("no proxy", no_proxy), ("proxy login", login)];
    format!(
        "\n{}",
        table(rows.into_iter().map(|(name, value)| [name.into(), value.unwrap_or("none".into())]))
    )
}

fn credentials(http: &HttpRights) -> Vec<String> {
    let describe =
        |(name, CredentialRights { file, hosts, header, user }): (&String, &CredentialRights)| {
            let user = user.as_ref().map(|user| format!(", as user {user}")).unwrap_or_default();
            format!("{name} from {}, in {header} to {}{user}", file.display(), hosts.join(", "))
        };
    http.credentials.iter().map(describe).collect()
}

fn request_rules(http: &HttpRights) -> Vec<String> {
    let mut lines = Vec::new();
    for (hosts, rules) in &http.requests {
        if rules.is_empty() {
            lines.push(format!("{hosts}: no request"));
        }
        lines.extend(rules.iter().map(|rule| format!("{hosts}: {rule}")));
    }
    lines
}

fn request_caps(http: &HttpRights) -> String {
    let bytes = http.max_upload_bytes.map_or_else(|| "any size".to_owned(), format_size);
    format!("{} requests, and uploads of {bytes}, for one step", http.max_requests)
}

fn paths(files: &[PathBuf]) -> Vec<String> {
    files.iter().map(|file| file.display().to_string()).collect()
}

fn team_caps(share: &ShareRights) -> Vec<String> {
    let caps = [
        share.max_running_jobs.map(|count| format!("{count} running jobs")),
        share.max_waiting_jobs.map(|count| format!("{count} waiting jobs")),
        share.max_total_memory.as_ref().map(|size| format!("{size} of memory")),
        share.max_caches_bytes.as_ref().map(|size| format!("{size} of caches")),
        share.max_artifacts_bytes.as_ref().map(|size| format!("{size} of artifacts")),
    ];
    caps.into_iter().flatten().collect()
}

fn sessions(rights: &SessionRights) -> Vec<String> {
    let SessionRights { max_sessions, session_idle_timeout, session_lifetime, debug_shell } =
        rights;
    if *max_sessions == 0 {
        return Vec::new();
    }
    let terminal = if *debug_shell { "a terminal is allowed" } else { "no terminal" };
    vec![format!(
        "{max_sessions} at once, each open for {session_lifetime} and idle for {session_idle_timeout}; {terminal}"
    )]
}

fn callers(Callers { uids, gids }: Callers) -> Vec<String> {
    let uids = uids.iter().map(|uid| format!("uid {uid}"));
    uids.chain(gids.iter().map(|gid| format!("group {gid}"))).collect()
}

fn hosts(EgressRights { entries, mode, .. }: EgressRights) -> Vec<String> {
    let open = match mode {
        EgressMode::Enforce => entries.is_empty().then(|| "egress = []".to_owned()),
        mode => Some(format!("egress_mode = \"{mode}\"")),
    };
    open.map(|why| format!("every public host ({why})")).into_iter().chain(entries).collect()
}
