//! What a notifier is told when a question opens. Both hosts send this JSON.

use jiff::Timestamp;
use sandstep_workflow::spec::NodeType;
use sandstep_workflow::{Data, Step};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const MAX_LABEL_CHARS: usize = 500;
const MAX_DESCRIPTION_CHARS: usize = 4000;
const MAX_CONTENT_BYTES: usize = 16 << 10;

/// A question that has opened, cut to a size that a pipe and a history can hold.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    version: u32,
    /// It is the same each time this notice is sent, so that a receiver can drop a repeat.
    id: String,
    run: String,
    workflow: String,
    step: u64,
    node: String,
    #[serde(rename = "type")]
    node_type: NodeType,
    title: String,
    description: Option<String>,
    content: Option<Data>,
    content_left_out: bool,
    deadline: Timestamp,
}

impl Notice {
    /// The notice of a step, if it asks a question.
    pub fn of(run: &str, workflow: &str, step: &Step) -> Option<Self> {
        let question = step.question.as_ref()?;
        let deadline_ms = step.deadline_ms?;
        let number = step.visit.number;
        let content = question.content.as_ref();
        let is_too_large = content.is_some_and(|data| data.to_string().len() > MAX_CONTENT_BYTES);
        let description = question.description.as_deref();
        Some(Self {
            version: VERSION,
            // On Temporal, a run's id and a step's number can both be used again.
            id: format!("{run}/{number}/{deadline_ms}"),
            run: run.to_owned(),
            workflow: start_of(workflow, MAX_LABEL_CHARS),
            step: number,
            node: start_of(&step.visit.name(), MAX_LABEL_CHARS),
            node_type: step.visit.node_type,
            title: start_of(&question.title, MAX_LABEL_CHARS),
            description: description.map(|text| start_of(text, MAX_DESCRIPTION_CHARS)),
            content: content.filter(|_| !is_too_large).cloned(),
            content_left_out: is_too_large,
            deadline: Timestamp::from_millisecond(deadline_ms).ok()?,
        })
    }
}

fn start_of(text: &str, max_chars: usize) -> String {
    text.chars().take(max_chars).collect()
}
