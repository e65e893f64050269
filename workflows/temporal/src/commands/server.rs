//! Connects to the Temporal server, and runs an SDK worker on that connection.

use temporalio_client::envconfig::LoadClientConfigProfileOptions;
use temporalio_client::{Client, ClientOptions, Connection};
use temporalio_sdk::{Runtime, Worker, WorkerOptions};

use crate::failure::{Failure, with_causes};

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
            .map_err(|error| Failure::Settings(with_causes(&error)))?;
    let action = format!("reach Temporal at {}", connection.target.origin().ascii_serialization());
    let connection = Connection::connect(connection).await.map_err(Failure::temporal(&action))?;
    Client::new(connection, client).map_err(Failure::temporal(action))
}

/// Runs a worker until `end`, and then until the tasks that it has are done.
pub async fn serve(
    runtime: &Runtime,
    client: Client,
    options: WorkerOptions,
    end: impl Future<Output = ()>,
) -> Result<(), Failure> {
    let worker = Worker::new(runtime, client, options);
    let mut worker = worker.map_err(Failure::temporal("start a worker"))?;
    let shut_down = worker.shutdown_handle();
    let work = async { worker.run().await.map_err(Failure::temporal("work")) };
    let end = async {
        end.await;
        shut_down();
        Ok(())
    };
    tokio::try_join!(work, end).map(drop)
}
