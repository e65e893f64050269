//! The outcome that a stub gives a piece of work, with the fields that real work always has.

use serde_json::json;

use super::Stub;
use crate::spec::{Action, Node, NodeType};
use crate::{BuiltIn, Contract, Data, Outcome, Task, Thrown, Violation};

impl Stub {
    /// The node's contracts apply as they would to real work.
    pub fn outcome(&self, node: &Node, task: &Task) -> Outcome {
        let (input, input_contract, result_contract) = match node.action() {
            Some(Action::Container(step, _)) => {
                (Some(&task.inputs), step.input_schema.as_ref(), step.output_schema.as_ref())
            }
            Some(Action::Invoke(call, _)) => {
                (task.inputs.get("input"), call.input_schema.as_ref(), call.output_schema.as_ref())
            }
            _ => (None, None, None),
        };
        let checked = || {
            check(input_contract, input, "the input does not fit its schema")?;
            self.thrown().map_or(Ok(()), Err)?;
            let output = self.output(node, task);
            check(result_contract, output.get("result"), "the result does not fit its schema")?;
            Ok(output)
        };
        checked().map_or_else(Outcome::Thrown, Outcome::Output)
    }

    fn thrown(&self) -> Option<Thrown> {
        Some(Thrown {
            permanent: self.permanent.unwrap_or(false),
            code: self.code.as_deref().map(String::from),
            ..Thrown::permanent(self.error.as_deref()?)
        })
    }

    fn output(&self, node: &Node, task: &Task) -> Data {
        if node.node_type == NodeType::Action {
            // All that a flow sees of an action's output is its result.
            let result = self.result.as_ref().or(self.output.as_ref());
            return Data::object([("result", result.cloned().unwrap_or_default())]);
        }
        let mut given = self.output.clone().unwrap_or_else(Data::empty);
        if let Some(result) = &self.result {
            given = given.with("result", result.clone());
        }
        if let Some(exit_code) = self.exit_code {
            given = given.with("exitCode", (exit_code.get() as usize).into());
        }
        let job_id = format!("stub-{}", task.visit.number);
        let is_like_shell =
            self.exit_code.is_some() || BuiltIn::of(node) == Some(BuiltIn::PushPatch);
        let usual = match node.acts_as() {
            NodeType::Shell => usual_of_shell(node, &given, &job_id),
            _ if is_like_shell => usual_of_shell(node, &given, &job_id),
            NodeType::ContainerStep => json!({"result": null, "jobId": job_id}).into(),
            NodeType::Mcp => json!({"result": null, "content": []}).into(),
            NodeType::Agent => json!({"text": ""}).into(),
            NodeType::Eval => json!({"passed": true}).into(),
            _ => return given,
        };
        let fields = [&usual, &given].into_iter().filter_map(Data::fields).flatten();
        Data::object(fields.map(|(key, value)| (key.clone(), value.clone())))
    }
}

fn check(contract: Option<&Contract>, value: Option<&Data>, what: &str) -> Result<(), Thrown> {
    let Some(contract) = contract else { return Ok(()) };
    contract.check(value.unwrap_or(&Data::Null)).map_err(|violation| Thrown {
        code: Some(Violation::CODE.into()),
        ..Thrown::permanent(format!("{what}: {violation}"))
    })
}

/// The fields of a runner's answer, in agreement with those that the stub gives.
fn usual_of_shell(node: &Node, given: &Data, job_id: &str) -> Data {
    let given_passed = json!(given.get("passed")).as_bool();
    let given_exit_code = json!(given.get("exitCode")).as_u64();
    let exit_code = given_exit_code.unwrap_or(u64::from(given_passed == Some(false)));
    let passing_codes = match node.action() {
        Some(Action::Shell(shell, _)) => shell.pass_exit_codes.as_deref(),
        _ => None,
    };
    let code_passes = match passing_codes {
        Some(codes) => codes.iter().any(|code| u64::from(code.get()) == exit_code),
        None => exit_code == 0,
    };
    let passed = given_passed.unwrap_or(code_passes);
    let changed = given.get("filesChanged").and_then(Data::items).map_or(0, <[Data]>::len);
    let summary = if passed {
        format!("shell step passed (exit {exit_code}; {changed} files changed)")
    } else {
        format!("shell step failed (exit {exit_code}): as its stub says")
    };
    json!({
        "passed": passed, "exitCode": exit_code, "summary": summary, "persisted": true,
        "filesChanged": [], "jobId": job_id,
    })
    .into()
}
