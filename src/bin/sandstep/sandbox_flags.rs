//! The flags that shape a sandbox, for a step and for a session.

use sandstep_policy::MemoryLimit;
use sandstep_protocol::{CommonFields, History, Network};

use crate::values;

#[derive(clap::Args)]
#[group(id = "sandbox")]
pub struct Args {
    /// What the step can reach [default: none, or the team's egress for a sidecar]
    #[arg(long, value_parser = values::choice::<Network>(&["none", "egress"]))]
    network: Option<Network>,
    /// The memory limit, such as 1g [default: 512m]
    #[arg(long, value_name = "SIZE", value_parser = MemoryLimit::parse)]
    pub memory: Option<MemoryLimit>,
    /// The CPU limit, from 0.1 to 8 [default: 1]
    #[arg(long, value_name = "N", value_parser = values::finite)]
    cpus: Option<f64>,
    /// The time limit of a command, such as 90s [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = values::millis)]
    timeout: Option<u64>,
    /// Set a variable; NAME alone passes on your own value [repeatable]
    #[arg(long, short, value_name = "NAME[=VALUE]", value_parser = values::variable)]
    env: Vec<(String, String)>,
    /// Deliver one of the team's secrets as a variable [repeatable]
    #[arg(long, value_name = "NAME")]
    secret: Vec<String>,
    /// Let the step use one of the team's credentials, without holding its key [repeatable]
    #[arg(long, value_name = "NAME")]
    credential: Vec<String>,
    /// How many commits of history the checkout has [default: 50]
    #[arg(long, value_name = "N|full")]
    history: Option<History>,
    /// Keep a note in the job's record [repeatable]
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::pair)]
    label: Vec<(String, String)>,
}

impl Args {
    /// The part of a request that these flags decide.
    pub fn common_fields(&self) -> CommonFields {
        CommonFields {
            network: self.network,
            memory: self.memory.map(|memory| memory.to_string()),
            cpus: self.cpus,
            timeout_ms: self.timeout,
            env: self.env.iter().cloned().collect(),
            secrets: self.secret.clone(),
            credentials: self.credential.clone(),
            labels: self.label.iter().cloned().collect(),
            history: self.history,
            ..CommonFields::default()
        }
    }
}
