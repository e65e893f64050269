//! What a person is asked, and whether an answer fits.

use sandstep_approval::{Claim, MAX_SIGNATURE_BYTES, Refusal};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::data::present;
use crate::spec::{Choice, Field, FieldKind};
use crate::{Data, PatchPreview};

const MAX_NAME_CHARS: usize = 200;
const MAX_COMMENT_CHARS: usize = 2000;
const MAX_FIELD_CHARS: usize = 10_000;

/// An item of the inbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    /// The heading.
    pub title: String,
    /// More about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The value at the node's `contextFrom` or `contentFrom`.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub content: Option<Data>,
    /// The shell node whose patch it is about.
    #[serde(default, rename = "patchFrom", skip_serializing_if = "Option::is_none")]
    pub patch_from: Option<String>,
    /// That patch, if the node stored one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch: Option<Box<PatchPreview>>,
    /// What is wanted.
    pub ask: Ask,
    /// Set if an answer must be signed. The signed text holds this, which no other question has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub challenge: Option<String>,
    /// The answers that were taken, comments included.
    pub answers: Vec<Answer>,
}

/// What a question wants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Ask {
    /// A yes or a no.
    Approval {
        /// How many different people must say yes.
        approvers: usize,
        /// Asking for changes is a third answer.
        may_request_changes: bool,
    },
    /// A choice.
    Decision {
        /// What can be chosen.
        options: Vec<Choice>,
    },
    /// A form.
    Input {
        /// Its fields.
        fields: Vec<Field>,
    },
    /// That the content be read.
    Review,
}

/// One person's answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// Who gave it. Without a `signature`, nothing has checked this.
    #[serde(default)]
    pub by: String,
    /// What they said.
    pub reply: Reply,
    /// Their reason, or a review's note.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    /// Their signature of [`Question::claim`]. A run keeps it only if it has verified it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    /// Their approval of the push of the question's patch. The run passes it on to the runner.
    #[serde(default, rename = "pushSignature", skip_serializing_if = "Option::is_none")]
    pub push_signature: Option<String>,
}

/// What a person can say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reply {
    /// Yes.
    Approve,
    /// No.
    Reject,
    /// Not yet.
    RequestChanges,
    /// The option with this value.
    Choose(String),
    /// The form's answers, as an object.
    Form(Data),
    /// The content has been read.
    Reviewed,
}

/// Why an answer was not taken.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AnswerError {
    /// It answers another kind of question.
    #[error("this question wants {0}")]
    WrongKind(&'static str),
    /// It has no usable name.
    #[error("the name of whoever answers must have 1 to {MAX_NAME_CHARS} characters")]
    Nameless,
    /// The run has approvers, and the answer has no signature.
    #[error("this run takes only signed answers; give --sign and your SSH key")]
    Unsigned,
    /// It is not an approver's signature of this answer to this question.
    #[error("the answer's signature does not count: {0}")]
    Signature(#[from] Refusal),
    /// What it holds for the runner cannot be a signature.
    #[error("pushSignature is longer than the limit of {MAX_SIGNATURE_BYTES} bytes")]
    LongSignature,
    /// A refusal has no reason.
    #[error("a rejection or a request for changes needs a written reason")]
    NoReason,
    /// The comment is too long.
    #[error("the comment is longer than the limit of {MAX_COMMENT_CHARS} characters")]
    LongComment,
    /// The node has no `onRequestChanges`.
    #[error("this approval does not offer to request changes")]
    NoChanges,
    /// The same person approved before.
    #[error("{0:?} has approved already; it needs someone else")]
    Repeated(String),
    /// No option has the value.
    #[error("{0:?} is not one of the options: {1}")]
    NoSuchOption(String, String),
    /// The form has no such field.
    #[error("the form has no field {0:?}; it has: {1}")]
    NoSuchField(String, String),
    /// A field's value does not fit it.
    #[error("the field {0:?} needs {1}")]
    BadField(String, String),
}

impl Question {
    /// Whether the answer may be taken.
    pub fn check(&self, answer: &Answer) -> Result<(), AnswerError> {
        if !(1..=MAX_NAME_CHARS).contains(&answer.by.trim().chars().count()) {
            return Err(AnswerError::Nameless);
        }
        let is_same =
            |other: &Answer| other.by.trim().to_lowercase() == answer.by.trim().to_lowercase();
        if answer.reply == Reply::Approve && self.answers.iter().any(is_same) {
            return Err(AnswerError::Repeated(answer.by.clone()));
        }
        self.check_reply(answer)
    }

    /// What must be signed to give this answer, if the question needs a signature.
    pub fn claim(&self, answer: &Answer) -> Option<Claim> {
        let reply = json!(answer.reply).to_string();
        let comment = json!(answer.comment).to_string();
        Some(Claim::answer(self.challenge.as_deref()?, &reply, &comment))
    }

    /// Whether the answer fits the question, whoever gives it.
    pub fn check_reply(&self, answer: &Answer) -> Result<(), AnswerError> {
        if answer.comment.as_ref().is_some_and(|text| text.chars().count() > MAX_COMMENT_CHARS) {
            return Err(AnswerError::LongComment);
        }
        if answer.push_signature.as_ref().is_some_and(|text| text.len() > MAX_SIGNATURE_BYTES) {
            return Err(AnswerError::LongSignature);
        }
        match (&self.ask, &answer.reply) {
            (Ask::Approval { may_request_changes: false, .. }, Reply::RequestChanges) => {
                Err(AnswerError::NoChanges)
            }
            (Ask::Approval { .. }, Reply::Reject | Reply::RequestChanges) => {
                answer.note().map(drop).ok_or(AnswerError::NoReason)
            }
            (Ask::Approval { .. }, Reply::Approve) | (Ask::Review, Reply::Reviewed) => Ok(()),
            (Ask::Decision { options }, Reply::Choose(value)) => {
                let values: Vec<&str> = options.iter().map(|choice| &*choice.value).collect();
                if values.contains(&value.as_str()) {
                    Ok(())
                } else {
                    Err(AnswerError::NoSuchOption(value.clone(), values.join(", ")))
                }
            }
            (Ask::Input { fields }, Reply::Form(form)) => check_form(fields, form),
            (Ask::Approval { .. }, _) => Err(AnswerError::WrongKind("an approval or a rejection")),
            (Ask::Decision { .. }, _) => Err(AnswerError::WrongKind("one of its options")),
            (Ask::Input { .. }, _) => Err(AnswerError::WrongKind("its form filled in")),
            (Ask::Review, _) => Err(AnswerError::WrongKind("a review")),
        }
    }
}

impl Answer {
    /// One that is not signed.
    pub fn new(by: impl Into<String>, reply: Reply, comment: Option<String>) -> Self {
        Self { by: by.into(), reply, comment, signature: None, push_signature: None }
    }

    /// The comment, unless it is blank.
    pub fn note(&self) -> Option<&str> {
        self.comment.as_deref().filter(|text| !text.trim().is_empty())
    }
}

fn check_form(fields: &[Field], form: &Data) -> Result<(), AnswerError> {
    let given = form.fields().ok_or(AnswerError::WrongKind("its answers as an object"))?;
    let keys: Vec<&str> = fields.iter().map(|field| &*field.key).collect();
    if let Some(stray) = given.keys().find(|key| !keys.contains(&&***key)) {
        return Err(AnswerError::NoSuchField(stray.to_string(), keys.join(", ")));
    }
    match fields.iter().find(|field| !field.takes(form.get(&field.key))) {
        Some(field) => Err(AnswerError::BadField(field.key.to_string(), field.wants())),
        None => Ok(()),
    }
}

impl Field {
    fn takes(&self, value: Option<&Data>) -> bool {
        match (self.kind, value) {
            (_, None | Some(Data::Null)) => !self.required,
            (_, Some(Data::Text(text))) if text.is_empty() => !self.required,
            (FieldKind::Text, Some(Data::Text(text))) => {
                text.chars().count() <= MAX_FIELD_CHARS
                    && !(self.required && text.trim().is_empty())
            }
            (FieldKind::Select, Some(Data::Text(text))) => {
                self.options.iter().any(|option| **option == **text)
            }
            (FieldKind::Number, Some(Data::Number(_)))
            | (FieldKind::Boolean, Some(Data::Bool(_))) => true,
            _ => false,
        }
    }

    /// What it takes, in words.
    pub fn wants(&self) -> String {
        match self.kind {
            FieldKind::Text => format!("text of up to {MAX_FIELD_CHARS} characters"),
            FieldKind::Number => "a number".into(),
            FieldKind::Boolean => "true or false".into(),
            FieldKind::Select => {
                let options: Vec<&str> = self.options.iter().map(|option| &**option).collect();
                format!("one of: {}", options.join(", "))
            }
        }
    }
}
