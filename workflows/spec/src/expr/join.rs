//! The string that `+` builds. It grows in place, so a long chain does not copy it again and again.

use std::borrow::Cow;

use super::{ExprError, Operator, Tree};
use crate::Data;

pub const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Joined(String);

impl Joined {
    /// Appends a string, or a number as JSON spells it.
    pub fn push(&mut self, part: &Option<Data>) -> Result<(), ExprError> {
        let text = match part {
            Some(Data::Text(text)) => Cow::Borrowed(&**text),
            None | Some(Data::Null | Data::Bool(_) | Data::List(_) | Data::Object(_)) => {
                return Err(ExprError::NotJoinable(Data::kind(part.as_ref())));
            }
            Some(number) => Cow::Owned(number.to_string()),
        };
        if self.0.len() + text.len() > MAX_BYTES {
            return Err(ExprError::TooLong);
        }
        self.0 += &text;
        Ok(())
    }
}

impl From<Joined> for Data {
    fn from(joined: Joined) -> Self {
        Self::Text(joined.0.into())
    }
}

/// Whether its author surely meant a string: it is a quoted one, or a sum that has one.
pub fn is_written_as_text(tree: &Tree) -> bool {
    match tree {
        Tree::Literal(value) => value.as_str().is_some(),
        Tree::Chain(first, rest) if rest.iter().all(|(operator, _)| *operator == Operator::Add) => {
            is_written_as_text(first) || rest.iter().any(|(_, next)| is_written_as_text(next))
        }
        _ => false,
    }
}
