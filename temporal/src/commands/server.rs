//! Reaching Temporal.

use temporalio_client::envconfig::LoadClientConfigProfileOptions;
use temporalio_client::{Client, ClientOptions, Connection};

use crate::failure::{Failure, in_full};

#[derive(clap::Args)]
pub struct Queue {
    /// The task queue that the workers share
    #[arg(long = "task-queue", value_name = "NAME", env = "TEMPORAL_TASK_QUEUE")]
    #[arg(default_value = "sandstep", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub name: String,
}

pub async fn connect() -> Result<Client, Failure> {
    let (connection, client) =
        ClientOptions::load_from_config(LoadClientConfigProfileOptions::default())
            .map_err(|error| Failure::Settings(in_full(&error)))?;
    let action = format!("reach Temporal at {}", connection.target.origin().ascii_serialization());
    let connection = Connection::connect(connection).await.map_err(Failure::temporal(&action))?;
    Client::new(connection, client).map_err(Failure::temporal(action))
}
