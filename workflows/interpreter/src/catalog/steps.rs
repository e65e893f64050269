//! `[steps.NAME]`.

use sandstep_workflow::spec::NodeType;
use sandstep_workflow::{StepEntry, StepOutput};
use serde::Deserialize;

use super::container::{Binding, Given, container_table};

const SHELL_KEYS: [&str; 7] =
    ["push", "cache", "message", "paths", "tracked_only", "pass_exit_codes", "pull_request"];

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Kind {
    Shell,
    ContainerStep,
}

container_table!(Table {
    push: Option<bool>,
    cache: Option<String>,
    message: Option<String>,
    paths: Option<Vec<String>>,
    tracked_only: Option<bool>,
    pass_exit_codes: Option<Vec<i32>>,
    pull_request: Option<toml::Value>,
    checkout: Option<bool>,
    #[serde(skip_serializing, rename = "type")]
    kind: Option<Kind>,
    #[serde(skip_serializing)]
    required_config: Vec<String>,
    #[serde(skip_serializing)]
    internal: bool,
});

/// One with no binding can be validated, and not run.
#[derive(Deserialize)]
#[serde(try_from = "Table")]
pub struct Step {
    pub entry: StepEntry,
    pub binding: Option<Binding>,
}

impl TryFrom<Table> for Step {
    type Error = String;

    fn try_from(table: Table) -> Result<Self, String> {
        let given = Given::of(&table)?;
        let binding = match table.kind {
            None => {
                given.without(|_| true, r#"needs type = "shell" or type = "containerStep""#)?;
                None
            }
            Some(Kind::Shell) => {
                let idle = ["transport", "sidecar", "input_file", "output_schema", "checkout"];
                given.without(|key| idle.contains(&key), "is only for a containerStep")?;
                Some(given.bind(NodeType::Shell, false)?)
            }
            Some(Kind::ContainerStep) => {
                given.without(|key| SHELL_KEYS.contains(&key), "is only for a shell step")?;
                Some(given.bind(NodeType::ContainerStep, table.checkout.unwrap_or(false))?)
            }
        };
        let output = match (table.kind, binding.as_ref().and_then(Binding::output_schema)) {
            (Some(Kind::Shell), _) => StepOutput::Shell,
            (_, Some(contract)) => StepOutput::Fitting(contract),
            (_, None) => StepOutput::Unknown,
        };
        let Table { required_config, internal, .. } = table;
        Ok(Self { entry: StepEntry { required_config, internal, output }, binding })
    }
}
