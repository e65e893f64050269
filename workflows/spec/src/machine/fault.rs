//! Failures that no `onFail` handles: they end the run, or the branch that they happen in.

use crate::spec::{Binding, Bindings};
use crate::{Data, ExprError, FailureCode, Oversized, Rules};

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{0}: {1}")]
    Expression(String, ExprError),
    #[error("the key {0:?} may not be written")]
    Reserved(String),
    #[error("the context cannot take this write: {0}")]
    Context(Oversized),
    #[error("{0}: {1}")]
    Oversized(&'static str, Oversized),
    #[error("env.{0}: {1}")]
    Variable(String, &'static str),
    #[error("over needs a list, and got {0}")]
    NotAList(&'static str),
    #[error("fan-outs are nested deeper than the limit of {0}")]
    Nesting(usize),
    #[error("the run has more than the limit of {0} branches under way")]
    Branches(usize),
    #[error("approverCount needs a whole number from 1 to {0}, and got {1}")]
    Approvers(usize, String),
    #[error("it has had the {0} visits that maxVisits allows")]
    Exhausted(u32),
    #[error(
        "timeout_until needs seconds since 1970, or a timestamp with Z or an offset, and got {0:.100}"
    )]
    Deadline(String),
}

impl Fault {
    pub fn code(&self) -> FailureCode {
        match self {
            Self::Expression(_, ExprError::TooMany(_) | ExprError::Oversized(_)) => {
                FailureCode::LimitExceeded
            }
            Self::Expression(..)
            | Self::Reserved(_)
            | Self::Variable(..)
            | Self::NotAList(_)
            | Self::Approvers(..)
            | Self::Deadline(_) => FailureCode::ResolutionError,
            Self::Context(_)
            | Self::Oversized(..)
            | Self::Nesting(_)
            | Self::Branches(_)
            | Self::Exhausted(_) => FailureCode::LimitExceeded,
        }
    }

    /// Without the field, which in a lowered flow is not one that its author wrote.
    pub fn cause(&self) -> String {
        if let Self::Expression(_, error) = self { error.to_string() } else { self.to_string() }
    }
}

/// A binding's value. `field` says where it is, should it raise.
pub(super) fn resolve(
    binding: &Binding,
    field: &str,
    context: &Data,
    rules: Rules,
) -> Result<Option<Data>, Fault> {
    binding.resolve(context, rules).map_err(|error| Fault::Expression(field.to_owned(), error))
}

/// An object of the bindings that have a value.
pub(super) fn resolve_all(
    bindings: &Bindings,
    field: &'static str,
    context: &Data,
    rules: Rules,
) -> Result<Data, Fault> {
    let mut entries = Vec::new();
    let mut room = Data::MAX_BYTES;
    for (key, binding) in bindings.iter() {
        let value = binding
            .resolve(context, rules)
            .map_err(|error| Fault::Expression(format!("{field}.{key}"), error))?;
        // They are measured as they come, since each may be a string that was just joined.
        let bytes = value.as_ref().map_or(0, |value| value.extent().0);
        room = room.checked_sub(bytes).ok_or(Fault::Oversized(field, Oversized::Bytes))?;
        entries.push((key.as_str(), value));
    }
    let object = Data::sparse(entries);
    object.bounded().map_err(|limit| Fault::Oversized(field, limit))
}
