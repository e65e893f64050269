//! Loads the whole policy file, and looks up a request's connection and team.
//!
//! The runner loads a [`Policy`] at start-up and at each reload. The whole file is checked then,
//! and its first fault refuses it, so a policy is never half in force. A loaded policy is immutable.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use sha2::{Digest, Sha256};
use toml::{Spanned, Value};

use crate::connection::{Connection, ConnectionTable};
use crate::error::{PolicyError, Problem};
use crate::image::{ImageRef, Pins};
use crate::limits::{Limits, LimitsTable};
use crate::network::{Network, NetworkTable};
use crate::pool::{PoolRules, PoolTable};
use crate::quote::excerpt;
use crate::retention::{Retention, RetentionTable};
use crate::scope::Scope;
use crate::size::MIB;
use crate::source::{Source, Text, parse_name};
use crate::team::{Team, TeamTable};
use crate::text_file::{read_text, with_unix_line_ends};
use crate::wording::Wording;

const MAX_FILE_BYTES: u64 = 4 * MIB;

/// The one key that every release of the format has.
#[derive(Deserialize)]
struct Header {
    version: Option<Spanned<Value>>,
}

/// The policy file, as written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    #[serde(rename = "version")]
    _version: IgnoredAny,
    generated_by: Wording,
    pins: BTreeMap<Text, Text>,
    teams: BTreeMap<Text, TeamTable>,
    connections: BTreeMap<Text, ConnectionTable>,
    network: NetworkTable,
    limits: LimitsTable,
    pool: PoolTable,
    retention: RetentionTable,
}

/// A checked policy file.
#[derive(Debug)]
pub struct Policy {
    hash: String,
    /// The file's text, kept so that two policies can be compared key by key.
    pub(crate) text: String,
    wording: Wording,
    teams: BTreeMap<String, Arc<Team>>,
    /// The teams that a connection names, but that have no `[teams.NAME]` table.
    pub(crate) undeclared_teams: BTreeSet<String>,
    connections: BTreeMap<String, TeamConnection>,
    network: Network,
    limits: Limits,
    pool: PoolRules,
    retention: Retention,
}

#[derive(Debug)]
struct TeamConnection {
    connection: Arc<Connection>,
    team: Arc<Team>,
}

/// A request named a connection that the policy does not have. The message does not list the
/// policy's connections, since they may belong to other teams.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("connection {0:?} is not in the policy; use the NAME of a [connections.NAME] table")]
pub struct UnknownConnection(String);

impl Policy {
    /// Reads a policy file of up to 4 MiB. Paths in it are relative to its directory.
    pub fn load(path: &Path) -> Result<Self, PolicyError> {
        Self::load_in_place_of(path, path)
    }

    /// Reads the file at `path` as if it were at `location`: paths in it are relative to the
    /// directory of `location`. That lets an old copy of a policy be compared with the current one.
    pub fn load_in_place_of(path: &Path, location: &Path) -> Result<Self, PolicyError> {
        let text = read_text(path, MAX_FILE_BYTES)
            .map_err(|error| PolicyError::new(Some(path), None, error.into()))?;
        let base_dir = location.parent().unwrap_or(Path::new("."));
        Self::read(&Source { text: &text, file: Some(path), base_dir })
    }

    /// Reads a policy's text. Paths in it are relative to `base_dir`.
    pub fn parse(text: &str, base_dir: &Path) -> Result<Self, PolicyError> {
        Self::read(&Source { text, file: None, base_dir })
    }

    fn read(as_saved: &Source) -> Result<Self, PolicyError> {
        let source = &Source { text: &with_unix_line_ends(as_saved.text), ..*as_saved };
        // The version is checked first, so that the keys of a later format are not called mistakes.
        check_version(source)?;
        let document: Document = source.deserialize()?;
        let pins = Arc::new(read_pins(source, &document.pins)?);
        let network = Network::read(source, &document.network)?;
        let limits = Limits::read(source, &document.limits)?;
        let mut retention = Retention::read(source, &document.retention)?;

        let mut teams = BTreeMap::new();
        let mut team_names = Spellings::new();
        for (key, table) in &document.teams {
            let name = read_unique_name(source, key, &mut team_names)?;
            let team = table.read(source, &name, &pins, &network)?;
            if let Some(bytes) = team.share().artifacts_bytes {
                retention.team_bytes.insert(name.clone(), bytes);
            }
            teams.insert(name, Arc::new(team));
        }

        let mut connections = BTreeMap::new();
        let mut connection_names = Spellings::new();
        let mut undeclared_teams = BTreeSet::new();
        for (key, table) in &document.connections {
            let name = read_unique_name(source, key, &mut connection_names)?;
            let mut connection = Connection::read(source, &name, table)?;
            let team_name = &connection.team;
            if !teams.contains_key(team_name) {
                check_team_spelling(source, &table.team, team_name, &mut team_names)?;
                let team = TeamTable::default().read(source, team_name, &pins, &network)?;
                teams.insert(team_name.clone(), Arc::new(team));
                undeclared_teams.insert(team_name.clone());
            }
            let team = Arc::clone(&teams[team_name]);
            connection.network = team.network().clone();
            connections.insert(name, TeamConnection { connection: Arc::new(connection), team });
        }

        let pool = PoolRules::read(source, &document.pool, &teams)?;
        Ok(Self {
            hash: hex::encode(Sha256::digest(as_saved.text)),
            text: as_saved.text.to_owned(),
            wording: document.generated_by,
            teams,
            undeclared_teams,
            connections,
            network,
            limits,
            pool,
            retention,
        })
    }

    /// The SHA-256 of the file, as `sha256sum` prints it.
    pub fn hash(&self) -> &str {
        &self.hash
    }

    /// The file's text, of which [`Self::hash`] is the hash.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether messages should tell the user to change the policy file, or a flag.
    pub fn wording(&self) -> Wording {
        self.wording
    }

    /// A connection, and the team whose rights apply to it.
    pub fn connection(
        &self,
        name: &str,
    ) -> Result<(&Arc<Connection>, &Arc<Team>), UnknownConnection> {
        match self.connections.get(name) {
            Some(entry) => Ok((&entry.connection, &entry.team)),
            None => Err(UnknownConnection(excerpt(name))),
        }
    }

    /// Every connection, in the order of their names.
    pub fn connections(&self) -> impl Iterator<Item = &Arc<Connection>> {
        self.connections.values().map(|entry| &entry.connection)
    }

    /// A team by its name.
    pub fn team(&self, name: &str) -> Option<&Arc<Team>> {
        self.teams.get(name)
    }

    /// Every team, in the order of their names. That includes those that only a connection names.
    pub fn teams(&self) -> impl ExactSizeIterator<Item = &Arc<Team>> {
        self.teams.values()
    }

    /// One sentence for each setting that is valid but may not be what was meant.
    pub fn warnings(&self) -> Vec<String> {
        self.teams().flat_map(|team| team.warnings()).collect()
    }

    /// The `[network]` table. [`Team::network`] adds a team's own `ca_file` to it.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Every `ca_file`, with the table that names it.
    pub fn ca_files(&self) -> impl Iterator<Item = (Scope, &Path)> {
        let mut files = Vec::new();
        for file in &self.network.ca_files {
            files.push((Scope::Table("network"), file.as_path()));
        }
        for team in self.teams() {
            // A team's list starts with the files of `[network]`.
            for file in team.network().ca_files.iter().skip(self.network.ca_files.len()) {
                files.push((Scope::Team(team.name().to_owned()), file.as_path()));
            }
        }
        for connection in self.connections() {
            if let Some(file) = &connection.ca_file {
                files.push((Scope::Connection(connection.name.clone()), file.as_path()));
            }
        }
        files.into_iter()
    }

    /// The sandboxes to start ahead of need.
    pub fn pool(&self) -> &PoolRules {
        &self.pool
    }

    /// How much of finished jobs to keep.
    pub fn retention(&self) -> &Retention {
        &self.retention
    }

    /// The runner-wide limits.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }
}

fn check_version(source: &Source) -> Result<(), PolicyError> {
    let header: Header = source.deserialize()?;
    let Some(version) = header.version else {
        return Err(source.error_at_offset(None, Problem::NoVersion));
    };
    let problem = match version.get_ref() {
        Value::Integer(1) => return Ok(()),
        Value::String(text) if text == "1" => Problem::QuotedVersion,
        other => Problem::Version(excerpt(&other.to_string())),
    };
    Err(source.error(&version, problem))
}

fn read_pins(source: &Source, table: &BTreeMap<Text, Text>) -> Result<Pins, PolicyError> {
    let mut pins = Pins::new();
    for (key, value) in table {
        let image = source.parse(key, ImageRef::parse)?;
        let target = source.parse(value, ImageRef::parse)?;
        if pins.contains_key(&image) {
            return Err(source.error(key, Problem::Repeated(image.to_string())));
        }
        pins.insert(image, target);
    }
    Ok(pins)
}

/// The names so far as they were written, by their lower case.
type Spellings = HashMap<String, String>;

/// Reads the name of a team or a connection. It must differ from the others in more than case.
fn read_unique_name(
    source: &Source,
    key: &Text,
    names: &mut Spellings,
) -> Result<String, PolicyError> {
    let name = source.parse(key, parse_name)?;
    if names.insert(name.to_ascii_lowercase(), name.clone()).is_some() {
        return Err(source.error(key, Problem::Repeated(name)));
    }
    Ok(name)
}

/// Refuses an unknown team whose name differs from a known team's only in case. An unknown team
/// gets the default settings, so the connection would lose the restrictions of the team meant.
fn check_team_spelling(
    source: &Source,
    value: &Text,
    name: &str,
    teams: &mut Spellings,
) -> Result<(), PolicyError> {
    let Some(known) = teams.insert(name.to_ascii_lowercase(), name.to_owned()) else {
        return Ok(());
    };
    Err(source.error(value, Problem::TeamCase { written: name.to_owned(), known }))
}
