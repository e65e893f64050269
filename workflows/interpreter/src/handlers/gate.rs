//! The `gate` scorer: a catalog's step, run on a branch, with nothing pushed.

use sandstep_workflow::Data;
use sandstep_workflow::spec::{Action, Text};
use serde::Deserialize;
use serde_json::Value;

use super::eval::{REFUSED_BY_POLICY, Score};
use super::step::Use;
use super::{HandlerError, Work};

const BRANCH_VARIABLE: &str = "CANDIDATE_REF";

/// Goes before the command when a spec names the candidate. For a branch that does not exist the
/// runner checks out the base, so a misspelt name would pass on code that nobody meant to test.
const BRANCH_EXISTS: &str = r#"(while read -r _ ref; do [ "$ref" = "refs/remotes/origin/$CANDIDATE_REF" ] && exit; done </workspace/repo/.git/packed-refs; printf 'there is no branch %s\n' "$CANDIDATE_REF" >&2; exit 1) || exit
"#;

impl Work<'_> {
    pub(super) async fn gate(
        &self,
        name: &str,
        command: Option<&str>,
        position: usize,
        inputs: &Data,
    ) -> Result<Score, HandlerError> {
        let branch = match inputs.get("candidateRef") {
            None => None,
            Some(Data::Text(branch)) => Some(&**branch),
            Some(other) => {
                let kind = Data::kind(Some(other));
                return Err(HandlerError::permanent(format!(
                    "candidateRef is {kind}, not a branch's name"
                )));
            }
        };
        let mut binding = self.catalog().step(name)?.clone();
        if let Some(key) = self.catalog().steps[name].required_config.first() {
            return Err(HandlerError::permanent(format!(
                "it needs {key:?}, and a gate gets no config"
            )));
        }
        binding.checkout = true;
        as_gate(&mut binding.action, command, branch)?;
        let config = Data::empty();
        let inputs = Data::empty();
        let output =
            self.bound(binding, Use { config, inputs, branch, part: Some(position) }).await?;
        let Some(&Data::Bool(passed)) = output.get("passed") else {
            return Err(HandlerError::permanent("its result has no passed that is true or false"));
        };
        let summary = output.get("summary").and_then(Data::as_str);
        let summary = summary.unwrap_or("it gave no summary");
        if !passed && output.get(REFUSED_BY_POLICY) == Some(&Data::Bool(true)) {
            return Err(HandlerError::permanent(summary).with_code("STEP_NOT_ALLOWED"));
        }
        Ok(Score::verdict(passed, summary))
    }
}

fn as_gate(
    action: &mut Action,
    command: Option<&str>,
    branch: Option<&str>,
) -> Result<(), HandlerError> {
    let script = |own: &str| {
        let guard = if branch.is_some() { BRANCH_EXISTS } else { "" };
        Text::deserialize(Value::from([guard, own].concat())).map_err(|error| {
            HandlerError::permanent(error).about("its command, with the branch's check")
        })
    };
    let sandbox = match action {
        Action::Shell(shell, sandbox) => {
            shell.command = script(command.unwrap_or(&shell.command))?;
            shell.push = Some(false);
            sandbox
        }
        Action::Container(step, sandbox) => {
            step.command = command.or(step.command.as_deref()).map(script).transpose()?;
            if branch.is_some() && step.command.is_none() {
                return Err(HandlerError::permanent(
                    "a gate needs a command to be given a candidateRef",
                ));
            }
            sandbox
        }
        _ => return Ok(()),
    };
    let variable = branch.map(|branch| (BRANCH_VARIABLE.into(), branch.into()));
    sandbox.env.get_or_insert_default().extend(variable);
    Ok(())
}
