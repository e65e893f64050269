//! The connection to the Docker engine, and what the runner learnt about the engine when it connected.

use std::collections::HashMap;
use std::time::Duration;

use bollard::models::SystemInfo;
use bollard::{API_DEFAULT_VERSION, Docker};
use tokio::sync::Mutex;

use crate::config;
use crate::error::{ConnectError, engine_error};
use crate::request::RUNNER_LABEL;
use crate::support;

/// How long the engine may take to begin an answer.
const API_TIMEOUT: Duration = Duration::from_secs(60);
/// The same limit, for requests that only read the engine's state.
pub const QUERY_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Engine {
    pub docker: Docker,
    /// Tells this runner's containers and volumes from those of other runners on the engine.
    pub runner_id: String,
    /// Whether systemd manages the containers' cgroups.
    pub uses_systemd: bool,
    /// The name under which `docker login` stores the credentials of the default registry.
    pub default_registry: String,
    /// Held while Docker copies an image's files into a volume, so that no container mounts a
    /// half-filled volume, and the volume is not removed as unused.
    pub volumes_lock: Mutex<()>,
}

impl Engine {
    pub async fn connect(runner_id: &str) -> Result<Self, ConnectError> {
        let address = config::engine_address().await?;
        let (docker, info) = ask_for_info(&address.url).await.map_err(|failure| {
            ConnectError::Unreachable { socket: address.to_string(), cause: engine_error(failure) }
        })?;
        support::check_engine(&info)?;
        Ok(Self {
            docker,
            runner_id: runner_id.to_owned(),
            uses_systemd: support::uses_systemd(&info),
            default_registry: info.index_server_address.unwrap_or_default(),
            volumes_lock: Mutex::new(()),
        })
    }

    /// A client with the shorter time limit, for requests that only read the engine's state.
    pub fn query_client(&self) -> Docker {
        self.docker.clone().with_timeout(QUERY_TIMEOUT)
    }

    /// The filter that makes a listing show only what this runner made.
    pub fn own_label_filter(&self) -> HashMap<String, Vec<String>> {
        let label = format!("{RUNNER_LABEL}={}", self.runner_id);
        HashMap::from([("label".to_owned(), vec![label])])
    }
}

/// Returns a client that speaks the engine's version of the API.
pub async fn client_for(url: &str) -> Result<Docker, bollard::errors::Error> {
    let docker = Docker::connect_with_unix(url, API_TIMEOUT.as_secs(), API_DEFAULT_VERSION)?;
    docker.negotiate_version().await
}

async fn ask_for_info(url: &str) -> Result<(Docker, SystemInfo), bollard::errors::Error> {
    let docker = client_for(url).await?;
    let info = docker.info().await?;
    Ok((docker, info))
}
