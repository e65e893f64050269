//! The flags that shape a sandbox, for a step and for a session.

use sandstep_policy::MemoryLimit;
use sandstep_protocol::{CommonFields, History, Network};

use crate::{service_flags, values};

#[derive(clap::Args)]
#[group(id = "sandbox")]
pub struct Args {
    /// What the step can reach [default: none, or the team's egress for a sidecar]
    #[arg(long, value_parser = values::choice::<Network>(&["none", "egress"]))]
    network: Option<Network>,
    /// The memory limit, such as 1g [default: 512m]
    #[arg(long, value_name = "SIZE", value_parser = MemoryLimit::parse)]
    memory: Option<MemoryLimit>,
    /// The CPU limit, from 0.1 to the team's max_cpus [default: 1]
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
    /// Check out this commit id, branch, tag, or ref such as refs/pull/7/head
    #[arg(long = "ref", value_name = "REF")]
    pub git_ref: Option<String>,
    /// Check out the submodules too
    #[arg(long)]
    submodules: bool,
    /// Download the content of Git LFS files, and upload those that change
    #[arg(long)]
    lfs: bool,
    /// How many commits of history the checkout has [default: 50]
    #[arg(long, value_name = "N|full")]
    history: Option<History>,
    /// Keep a note in the job's record [repeatable]
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::pair)]
    label: Vec<(String, String)>,
    #[command(flatten)]
    pub services: service_flags::Args,
}

impl Args {
    /// The highest memory limit that the flags ask for, of the step or of a service.
    pub fn most_memory(&self) -> Option<MemoryLimit> {
        let of_step = self.memory.unwrap_or_default();
        self.services.most_memory().map(|of_service| of_service.max(of_step)).or(self.memory)
    }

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
            git_ref: self.git_ref.clone(),
            submodules: self.submodules.then_some(true),
            lfs: self.lfs.then_some(true),
            services: self.services.services(),
            ..CommonFields::default()
        }
    }
}
