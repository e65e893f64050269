//! `agent` nodes.

use sandstep_workflow::{Data, Thrown, spec};

use super::sandboxed::Job;
use super::{HandlerError, Work};
use crate::catalog::{Backend, Binding};

/// What an agent is asked.
pub(super) struct Prompt<'a> {
    pub message: String,
    /// In place of the agent's own.
    pub system: Option<&'a str>,
    pub inputs: &'a Data,
    pub workspace: bool,
    /// See [`Job::part`].
    pub part: Option<usize>,
}

impl Work<'_> {
    pub(super) async fn agent(
        &self,
        node: &spec::Agent,
        inputs: &Data,
    ) -> Result<Data, HandlerError> {
        let only = inputs
            .fields()
            .filter(|all| all.len() == 1)
            .and_then(|all| all.values().next()?.as_str());
        let message = node.user_message.as_deref().or(only);
        let prompt = Prompt {
            message: message.map_or_else(|| inputs.to_string(), String::from),
            system: node.system_prompt.as_deref(),
            inputs,
            workspace: node.workspace.unwrap_or(false),
            part: None,
        };
        let mut output =
            self.ask(&node.agent_ref, prompt).await?.fields().cloned().unwrap_or_default();
        output.extend(node.span_name.as_deref().map(|name| ("spanName".into(), name.into())));
        Ok(Data::object(output))
    }

    /// Gives an object that has a `text`.
    pub(super) async fn ask(
        &self,
        reference: &str,
        prompt: Prompt<'_>,
    ) -> Result<Data, HandlerError> {
        let agent = self.catalog().agent(reference)?;
        let system = prompt.system.or(agent.system_prompt.as_deref());
        let answer = match &agent.backend {
            Backend::Chat(_) if prompt.workspace => {
                Err(HandlerError::permanent("only an agent with an image can have a workspace"))
            }
            Backend::Chat(model) => self.chat(model, system, &prompt.message).await,
            Backend::Container(binding) => {
                self.contained(binding, Prompt { system, ..prompt }).await
            }
        };
        answer.map_err(|halt| halt.about(format_args!("agent {reference:?}")))
    }

    async fn contained(&self, binding: &Binding, prompt: Prompt<'_>) -> Result<Data, HandlerError> {
        let input = Data::sparse([
            ("message", Some(prompt.message.as_str().into())),
            ("systemPrompt", prompt.system.map(Data::from)),
            ("inputs", Some(prompt.inputs.clone())),
            ("workspace", prompt.workspace.then(|| "/workspace/repo".into())),
        ]);
        let job = Job::new(&binding.action, &input);
        let answer =
            self.sandboxed(Job { checkout: prompt.workspace, part: prompt.part, ..job }).await?;
        let result = answer.get("result");
        let job_id = answer.get("jobId");
        let field = |key| result?.get(key).cloned();
        let Some(text @ Data::Text(_)) = field("text").or(result.cloned()) else {
            return Err(HandlerError::Thrown(Thrown {
                message: "its result must be a string, or an object whose text is one".into(),
                permanent: false,
                code: None,
                job_id: job_id.and_then(Data::as_str).map(String::from),
            }));
        };
        Ok(Data::sparse([
            ("text", Some(text)),
            ("object", field("object")),
            ("toolCalls", field("toolCalls")),
            ("baseSha", answer.get("baseSha").cloned()),
            ("jobId", job_id.cloned()),
        ]))
    }
}
