//! The nodes that wait: for a signal, or for a person.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Binding, List, NodeId, Text, Timeout};
use crate::{Data, Expression, ReadPath, WritePath};

/// How long any of them waits.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WaitLimit {
    /// A number and a unit, such as `90s`, `12h` or `3d`.
    pub timeout: Timeout,
    /// Where to go when the time is up.
    pub on_timeout: NodeId,
    /// A moment at which it is up, if that comes first.
    #[serde(skip)]
    pub until: Option<Expression>,
}

/// Waits for a named signal from outside.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Signal {
    /// The signal's name.
    pub name: Text<1, 200>,
    /// Where to go when it comes.
    pub on_receive: NodeId,
    /// A second place for its payload.
    pub store_as: Option<WritePath>,
    /// All that come early are kept, and not only the last.
    #[serde(skip)]
    pub queues: bool,
}

/// What a person reads first.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Heading {
    /// The question.
    pub title: Text<1, 200>,
    /// More about it.
    pub description: Option<Text<0, 2000>>,
    /// A shell node, whose stored patch is shown with the question.
    pub patch_from: Option<NodeId>,
}

/// What a person is asked for.
#[derive(Clone, Debug)]
pub enum Human {
    /// A yes or a no.
    Approval(Approval),
    /// A choice.
    Decision(Decision),
    /// A form.
    Input(Input),
    /// A reading.
    Review(Review),
}

/// Waits for people to approve, or for one to refuse.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    /// A value to show with the question.
    pub context_from: Option<ReadPath>,
    /// How many different people must approve, from 1 to 100. 1 by default.
    pub approver_count: Option<Binding>,
    /// Where to go when they have.
    pub on_approve: NodeId,
    /// Where to go when one rejects.
    pub on_reject: NodeId,
    /// Where to go when one asks for changes. Without it, nobody can.
    pub on_request_changes: Option<NodeId>,
}

impl Approval {
    pub(crate) const MAX_APPROVERS: usize = 100;

    /// The number of approvers that a value of `approverCount` asks for, if it can be used.
    pub(crate) fn count_of(value: &Data) -> Option<usize> {
        let Data::Number(number) = value else { return None };
        let count = usize::try_from(number.as_integer()?).ok()?;
        (1..=Self::MAX_APPROVERS).contains(&count).then_some(count)
    }
}

/// Waits for a person to choose.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    /// A value to show with the question.
    pub context_from: Option<ReadPath>,
    /// The choices.
    pub options: List<Choice, 2, 10>,
    /// A second place for the response.
    pub store_as: Option<WritePath>,
}

/// One option of a decision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object with a label, a value and next")]
pub struct Choice {
    /// What the person reads.
    pub label: Text<1, 200>,
    /// What is recorded.
    pub value: Text<1, 200>,
    /// Where it leads.
    pub next: NodeId,
}

/// Waits for a person to fill in a form.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Input {
    /// The form.
    pub fields: List<Field, 1, 20>,
    /// Where to go once it is filled in.
    pub on_submit: NodeId,
    /// A second place for the response.
    pub store_as: Option<WritePath>,
}

/// One field of a form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object with a key, a label and a type")]
pub struct Field {
    /// Its key in the answers.
    pub key: Text<1, 64>,
    /// What the person reads.
    pub label: Text<1, 200>,
    /// What it takes.
    #[serde(rename = "type")]
    pub kind: FieldKind,
    /// It may not be left empty.
    #[serde(default)]
    pub required: bool,
    /// The choices of a `select`.
    #[serde(default)]
    pub options: List<Text<1, 200>, 0, 100>,
}

/// What a form's field takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FieldKind {
    /// A string.
    Text,
    /// A number.
    Number,
    /// `true` or `false`.
    Boolean,
    /// One of its options.
    Select,
}

/// Waits for a person to read something, and perhaps leave a note.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Review {
    /// What to read.
    pub content_from: ReadPath,
    /// Where to go once it is read.
    pub on_submit: NodeId,
    /// A second place for the response.
    pub store_as: Option<WritePath>,
}
