//! A run that takes only signed answers.
//!
//! The state machine makes the check itself, so no host can forget it, and a replay repeats it. The
//! list is part of the run's start, and a key's period of validity is compared with the time of the
//! answer. So the check gives the same result on every machine, however much later.

use jiff::Timestamp;
use sandstep_approval::{Approvers, Claim};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Answer, AnswerError, Question, Reply};

/// Who may answer a run's questions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignedAnswers {
    /// Their keys.
    pub approvers: Approvers,
    /// A name that no other run has ever had.
    pub run: String,
}

impl SignedAnswers {
    /// The challenge of the question that step `number` asks at the time `now`.
    ///
    /// A Temporal workflow that is reset or retried uses its steps' numbers again, so the time
    /// counts too. Stored answers are checked against this, so it must never change.
    pub(crate) fn challenge(&self, number: u64, now: i64, question: &Question) -> String {
        let patch = question.patch.as_ref().map(|patch| &patch.sha256);
        let facts = json!([self.run, number, now, patch]);
        Claim::challenge(&facts.to_string())
    }

    /// Returns the answer under its signer's name, whatever name it came with.
    pub(crate) fn verify(
        &self,
        question: &Question,
        answer: Answer,
        now: i64,
    ) -> Result<Answer, AnswerError> {
        let (Some(claim), Some(signature)) = (question.claim(&answer), &answer.signature) else {
            return Err(AnswerError::Unsigned);
        };
        let time = Timestamp::from_millisecond(now).unwrap_or(Timestamp::MAX);
        let signer = self.approvers.verify(&claim, signature, time)?;
        let is_same =
            |earlier: &Answer| self.approvers.may_be_one_person(&earlier.by, &signer.name);
        if answer.reply == Reply::Approve && question.answers.iter().any(is_same) {
            return Err(AnswerError::Repeated(signer.name));
        }
        Ok(Answer { by: signer.name, signature: Some(signer.signature), ..answer })
    }
}
