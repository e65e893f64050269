//! `step` nodes: the built-in steps, and the catalog's.

use sandstep_workflow::spec::{Action, NodeType, Step};
use sandstep_workflow::{BuiltIn, Code, Data, Finding, Place};
use serde_json::{Map, Value, json};

use super::sandboxed::Job;
use super::{HandlerError, Work};
use crate::catalog::Binding;

/// Where a catalog's shell step finds what a container step gets as its input.
const INPUT_VARIABLE: &str = "STEP_INPUT";

/// The typed node's work that an executor step's settings describe.
pub fn unfold(
    typed: NodeType,
    mut config: Map<String, Value>,
    place: &Place,
) -> Result<Action, Finding> {
    if typed == NodeType::Eval {
        // Only the machine reads these bindings. An executor gets their values as inputs.
        if let Some(key) = ["target", "candidateRef"].iter().find(|key| config.contains_key(**key))
        {
            let message = format!("give {key} as an input of the step, and not in its config");
            return Err(Finding::new(Code::InvalidConfig, place.at(key), message));
        }
        config.insert("target".into(), json!({"literal": null}));
    }
    Action::read(typed, &config.into(), place)
}

/// A step's `config`, with the required settings that came as inputs moved into it.
struct Settings {
    config: Map<String, Value>,
    inputs: Data,
}

impl Settings {
    fn gather<'a>(
        step: &Step,
        inputs: &Data,
        required: impl Iterator<Item = &'a str>,
    ) -> Result<Self, HandlerError> {
        let mut config = step.config.clone().unwrap_or_default();
        let mut rest = inputs.fields().cloned().unwrap_or_default();
        for key in required {
            if config.get(key).is_none_or(Value::is_null) {
                let value = rest.shift_remove(key).filter(|value| *value != Data::Null);
                let missing = || format!("{:?} needs {key:?}, in config or inputs", &*step.step);
                config.insert(
                    key.into(),
                    json!(value.ok_or_else(|| HandlerError::permanent(missing()))?),
                );
            }
        }
        Ok(Self { config, inputs: Data::object(rest) })
    }

    fn text(&self, key: &str) -> Result<&str, HandlerError> {
        let text = self.config.get(key).and_then(Value::as_str);
        text.ok_or_else(|| HandlerError::permanent(format!("its {key} must be a string")))
    }
}

/// How a catalog's step is to be run.
pub(super) struct Use<'a> {
    pub config: Data,
    pub inputs: Data,
    pub branch: Option<&'a str>,
    pub part: Option<usize>,
}

impl Work<'_> {
    pub(super) async fn step(&self, step: &Step) -> Result<Data, HandlerError> {
        let name = &*step.step;
        let inputs = &self.task.inputs;
        let built_in = self.catalog().built_in(name);
        let entry = self.catalog().steps.get(name);
        let listed = entry.iter().flat_map(|entry| &entry.required_config).map(String::as_str);
        let own = built_in.map_or(&[][..], BuiltIn::required_config).iter().copied();
        let gather = || Settings::gather(step, inputs, own.chain(listed));
        match built_in.filter(|_| entry.is_none_or(|entry| !entry.internal)) {
            Some(BuiltIn::UpdateDomainState) => {
                Ok(Data::object([("status", gather()?.text("status")?.into())]))
            }
            Some(BuiltIn::PublishOutcome) => self.publish_outcome(gather()?.text("action")?),
            Some(BuiltIn::PushPatch) => self.push_patch(step).await,
            Some(BuiltIn::Executor(typed)) => {
                let settings = gather()?;
                let action = unfold(typed, settings.config, &Place::default().at("config"))
                    .map_err(|found| HandlerError::permanent(found.message).about(found.path))?;
                self.typed(&action, &settings.inputs).await
            }
            None => {
                let branch = inputs.get("branch").and_then(Data::as_str);
                let config = Value::from(gather()?.config).into();
                let how = Use { config, inputs: inputs.clone(), branch, part: None };
                self.bound(self.catalog().step(name)?.clone(), how).await
            }
        }
    }

    fn publish_outcome(&self, action: &str) -> Result<Data, HandlerError> {
        let class = self.catalog().risk_class(action)?;
        let approvals = class.approvals.get() as usize;
        Ok(Data::object([
            ("action", action.into()),
            ("decision", if approvals == 0 { "auto" } else { "require_approval" }.into()),
            ("approverCount", approvals.into()),
            ("reason", class.reason(action).as_str().into()),
        ]))
    }

    /// Gives a shell step's answer, or a container step's result. Inputs never replace the image
    /// or the command, as they would on a shell node.
    pub(super) async fn bound(
        &self,
        mut binding: Binding,
        how: Use<'_>,
    ) -> Result<Data, HandlerError> {
        let Use { config, inputs, branch, part } = how;
        let input = Data::object([("config", config), ("inputs", inputs)]);
        if let Action::Shell(_, sandbox) = &mut binding.action {
            sandbox.env.get_or_insert_default().insert(INPUT_VARIABLE.into(), input.to_string());
            let inputs = Data::sparse([("branch", branch.map(Data::from))]);
            return self.sandboxed(Job { part, ..Job::new(&binding.action, &inputs) }).await;
        }
        let Binding { action, checkout } = &binding;
        let job = Job { checkout: *checkout, branch, part, ..Job::new(action, &input) };
        Ok(self.sandboxed(job).await?.get("result").cloned().unwrap_or_default())
    }
}
