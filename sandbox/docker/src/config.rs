//! Reads the `docker` command's own settings: which engine it uses, and its stored logins.
//!
//! The files are the operator's own, and are trusted.

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::{env, fmt};

use bollard::auth::DockerCredentials;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use sandstep_policy::quote;
use sandstep_sandbox::run_blocking;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::error::ConnectError;

const DEFAULT_SOCKET: &str = "unix:///var/run/docker.sock";
/// What a credential helper prints when it has no login for a registry.
const HELPER_HAS_NONE: &str = "credentials not found";

/// Where the engine listens.
pub struct EngineAddress {
    pub url: String,
    /// The setting that chose this address, unless it is the default.
    pub chosen_by: Option<String>,
}

impl fmt::Display for EngineAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", quote(&self.url))?;
        if let Some(setting) = &self.chosen_by {
            write!(f, " (from {setting})")?;
        }
        Ok(())
    }
}

/// Finds the engine's socket. It must be local, since the runner and the engine share files.
///
/// As for the `docker` command, `DOCKER_HOST` comes first, then `DOCKER_CONTEXT`, and then the
/// context that `docker context use` has chosen.
pub async fn engine_address() -> Result<EngineAddress, ConnectError> {
    run_blocking(read_engine_address).await
}

fn read_engine_address() -> Result<EngineAddress, ConnectError> {
    let address = if let Some(url) = non_empty_variable("DOCKER_HOST") {
        EngineAddress { url, chosen_by: Some("DOCKER_HOST".into()) }
    } else if let Some(name) = context_name().filter(|name| name != "default") {
        let chosen_by = Some(format!("Docker's context {:?}", quote(&name)));
        let url = context_url(&name).map_err(|cause| ConnectError::Context { name, cause })?;
        EngineAddress { url, chosen_by }
    } else {
        EngineAddress { url: DEFAULT_SOCKET.into(), chosen_by: None }
    };
    if !address.url.starts_with("unix://") {
        return Err(ConnectError::Remote(address.to_string()));
    }
    Ok(address)
}

fn context_name() -> Option<String> {
    if let Some(name) = non_empty_variable("DOCKER_CONTEXT") {
        return Some(name);
    }
    let path = config_directory()?.join("config.json");
    match read_json(&path) {
        Ok(config) => match config["currentContext"].as_str() {
            Some("") | None => None,
            Some(name) => Some(name.to_owned()),
        },
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        // The `docker` command also ignores a settings file that it cannot read.
        Err(error) => {
            let path = path.display();
            tracing::warn!(%path, %error, "cannot read Docker's settings; using its default context");
            None
        }
    }
}

fn context_url(name: &str) -> io::Result<String> {
    let contexts = config_directory().ok_or(ErrorKind::NotFound)?.join("contexts/meta");
    let directory_name = hex::encode(Sha256::digest(name));
    let context = read_json(&contexts.join(directory_name).join("meta.json"))?;
    let url = context["Endpoints"]["docker"]["Host"].as_str();
    url.map(Into::into).ok_or_else(|| io::Error::other("it names no engine"))
}

/// A stored login could not be read. This has no detail, since a helper's output may hold the
/// password.
pub struct UnreadableLogin;

/// Returns what `docker login` stored for `server`. It may run a credential helper program.
pub async fn stored_login(server: &str) -> Result<Option<DockerCredentials>, UnreadableLogin> {
    let server = server.to_owned();
    run_blocking(move || read_login(server)).await
}

fn read_login(server: String) -> Result<Option<DockerCredentials>, UnreadableLogin> {
    let Some(directory) = config_directory() else { return Ok(None) };
    let file = match File::open(directory.join("config.json")) {
        Ok(file) => BufReader::new(file),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(_) => return Err(UnreadableLogin),
    };
    let mut login = DockerCredentials::default();
    match docker_credential::get_credential_from_reader(file, &server) {
        Ok(DockerCredential::IdentityToken(token)) => login.identitytoken = Some(token),
        Ok(DockerCredential::UsernamePassword(name, password)) => {
            login.username = Some(name);
            login.password = Some(password);
        }
        Err(CredentialRetrievalError::NoCredentialConfigured) => return Ok(None),
        Err(CredentialRetrievalError::HelperFailure { stdout, .. })
            if stdout.contains(HELPER_HAS_NONE) =>
        {
            return Ok(None);
        }
        Err(_) => return Err(UnreadableLogin),
    }
    login.serveraddress = Some(server);
    Ok(Some(login))
}

fn config_directory() -> Option<PathBuf> {
    match env::var_os("DOCKER_CONFIG") {
        Some(path) if !path.is_empty() => Some(PathBuf::from(path)),
        _ => Some(env::home_dir()?.join(".docker")),
    }
}

fn read_json(path: &Path) -> io::Result<Value> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

fn non_empty_variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
