//! A flow's resources: directories that hold cached results and the records of runs.

mod archive;
mod cache;

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use age::x25519::Recipient;
use rusqlite::Connection;
use sandstep_policy::{quote, quote_path};
use sandstep_workflow::flow::Document;
use sandstep_workflow::spec::{List, Text, Timeout};
use sandstep_workflow::{Code, Finding, Place};
use serde::Deserialize;
use serde_json::Value;

/// A record's path may not start with a dot, so it cannot be this.
const INDEX: &str = ".index.sqlite";
const FORMAT: i64 = 1;
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// An entry of `resources.yaml`.
#[derive(Clone, Debug)]
pub(crate) struct Resource {
    directory: PathBuf,
    pub retention_policies: BTreeMap<String, Retention>,
    pub recipients: Vec<Recipient>,
}

/// Why a resource could not be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says it")]
pub enum ResourceError {
    #[error("cannot use {}: {}", quote_path(.0), .1)]
    File(PathBuf, io::Error),
    #[error("line {0}: {1}")]
    Unusable(usize, String),
    #[error("its index failed: {0}")]
    Sql(#[from] rusqlite::Error),
    #[error("its index has format {0}, and this release reads format {FORMAT}")]
    Format(i64),
    #[error(
        "{:?} cannot be a record's path: it must be relative, and no part may be empty or start with a dot", quote(.0)
    )]
    Path(String),
    #[error("{:?} is there already; put ${{request_id}} in the path", quote(.0))]
    Taken(String),
    #[error("it cannot be encrypted: {0}")]
    Encrypt(#[from] age::EncryptError),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with a provider and a config")]
struct Written {
    #[serde(rename = "provider")]
    _provider: String,
    config: Config,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with a path")]
struct Config {
    path: Text<1, 4000>,
    #[serde(default)]
    retention_policies: BTreeMap<String, Retention>,
    #[serde(default)]
    recipients: List<PublicKey, 0, 100>,
}

/// Seconds, or a number and a unit.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Retention(pub Timeout);

impl TryFrom<Value> for Retention {
    type Error = String;

    fn try_from(given: Value) -> Result<Self, String> {
        let text = given.as_str().map_or_else(|| given.to_string(), String::from);
        let unit = if text.trim().parse::<f64>().is_ok() { "s" } else { "" };
        Timeout::try_from(text + unit).map(Self).map_err(|error| error.to_string())
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct PublicKey(Recipient);

impl TryFrom<String> for PublicKey {
    type Error = &'static str;

    /// It is not quoted, since it may be the secret half.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.trim()
            .parse()
            .map(Self)
            .map_err(|_| "expected a public key of age, which starts with age1")
    }
}

fn at(path: &Path) -> impl Fn(io::Error) -> ResourceError {
    move |cause| ResourceError::File(path.to_owned(), cause)
}

fn private_directory(path: &Path) -> Result<(), ResourceError> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(at(path))
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

impl Resource {
    /// A relative path starts at `folder`.
    pub fn read(
        file: &Document,
        value: &Value,
        place: &Place,
        folder: &Path,
    ) -> Result<Self, Finding> {
        let foreign = match (value["class"].as_str(), value["provider"].as_str()) {
            (Some(class), _) => {
                Some(format!("{class:?} is a Python class, and no Python is loaded"))
            }
            (_, Some(name)) if !name.trim().eq_ignore_ascii_case("local") => {
                Some(format!("there is no provider {name:?}"))
            }
            _ => None,
        };
        if let Some(why) = foreign {
            let message = format!("{why}; use provider: local, with a path in its config");
            return Err(file.locate(Finding::new(Code::Unsupported, place.clone(), message)));
        }
        let Config { path, retention_policies, recipients } =
            file.read::<Written>(value, place)?.config;
        let recipients = recipients.iter().map(|key| key.0.clone()).collect();
        Ok(Self { directory: folder.join(&*path), retention_policies, recipients })
    }

    fn index(&self) -> Result<Connection, ResourceError> {
        private_directory(&self.directory)?;
        let path = self.directory.join(INDEX);
        // Two processes may both find it empty.
        let one_at_a_time = File::open(&self.directory).map_err(at(&self.directory))?;
        one_at_a_time.lock().map_err(at(&self.directory))?;
        match File::options().write(true).create_new(true).mode(0o600).open(&path) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => return Err(at(&path)(cause)),
            _ => {}
        }
        let db = Connection::open(&path)?;
        db.busy_timeout(BUSY_TIMEOUT)?;
        db.pragma_update(None, "secure_delete", true)?;
        match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
            FORMAT => {}
            0 => db.execute_batch(include_str!("schema.sql"))?,
            other => return Err(ResourceError::Format(other)),
        }
        Ok(db)
    }

    /// Deletes all whose time is up, and says how many that was.
    pub fn expire(&self) -> Result<usize, ResourceError> {
        if !self.directory.join(INDEX).exists() {
            return Ok(0);
        }
        let mut db = self.index()?;
        Ok(cache::expire(&db)? + self.expire_records(&mut db)?)
    }
}
