//! Expressions: paths, literals and operators, with no calls and no side effects.

mod eval;
mod join;
mod operands;
mod parse;
mod paths;
mod term;

use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use term::{ITEM, Relation, Term};

use crate::cursor::SyntaxError;
use crate::spec::Text;
use crate::{Data, Oversized, Rules};

/// An expression over the run's context.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(from = "Text<1, 2000>")]
#[schemars(with = "Text<1, 2000>")]
pub struct Expression {
    // A spec with a broken expression still has a graph to check and to draw.
    tree: Result<Tree, SyntaxError>,
    /// As its author wrote it, if anyone did.
    text: String,
}

/// Why an expression has no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExprError {
    /// It cannot be read.
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    /// An operator met something other than a number.
    #[error("type error: {operator} needs numbers, and got {found}")]
    NotANumber {
        /// The operator.
        operator: &'static str,
        /// What it got.
        found: &'static str,
    },
    /// `+` met a string and something that cannot be joined to it.
    #[error("type error: + cannot join a string and {0}")]
    NotJoinable(&'static str),
    /// `+` met a string and a number, and may have been meant to add.
    #[error("type error: + got a string and a number; to join them, start with '' +")]
    AmbiguousSum,
    /// A joined string is over its limit.
    #[error("the joined string would be longer than the limit of {} MiB", join::MAX_BYTES >> 20)]
    TooLong,
    /// A division by zero.
    #[error("type error: division by zero")]
    DivisionByZero,
    /// A result that is not finite.
    #[error("type error: the result is too large for a number")]
    Overflow,
    /// A flow's reference leads to nothing.
    #[error("{0} has no value")]
    Missing(String),
    /// A flow's operator met a value that it does not take.
    #[error("{0}")]
    Mismatch(String),
    /// A flow's `for_each` has too many items.
    #[error("it has {0} items, and the limit is {limit}", limit = term::MAX_ITEMS)]
    TooMany(usize),
    /// The value is over the limits.
    #[error(transparent)]
    Oversized(#[from] Oversized),
}

#[derive(Clone, Debug, PartialEq)]
enum Tree {
    Literal(Data),
    Path(Vec<String>),
    Not(Box<Tree>),
    Negative(Box<Tree>),
    /// Operators of one level, left to right. Flat, so that a long sum is not a deep tree.
    Chain(Box<Tree>, Vec<(Operator, Tree)>),
    Term(Term),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operator {
    Or,
    And,
    Otherwise,
    Equal,
    Unequal,
    AtMost,
    AtLeast,
    Less,
    Greater,
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Operator {
    fn symbol(self) -> &'static str {
        match self {
            Self::Or => "||",
            Self::And => "&&",
            Self::Otherwise => "??",
            Self::Equal => "==",
            Self::Unequal => "!=",
            Self::AtMost => "<=",
            Self::AtLeast => ">=",
            Self::Less => "<",
            Self::Greater => ">",
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
        }
    }
}

impl Expression {
    /// Reads an expression. A syntax error is kept until it is asked for, or evaluated.
    pub fn new(text: &str) -> Self {
        Self { tree: parse::parse(text), text: text.to_owned() }
    }

    /// A flow's condition, and the term that it was read as.
    pub(crate) fn of_condition(text: &str, term: Term) -> Self {
        Self { text: text.to_owned(), ..term.into() }
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// What is wrong with its text, if anything.
    pub fn syntax_error(&self) -> Option<&SyntaxError> {
        self.tree.as_ref().err()
    }

    /// Its value, which is `None` for a missing one.
    pub fn evaluate(&self, context: &Data) -> Result<Option<Data>, ExprError> {
        self.evaluate_under(context, Rules::LATEST)
    }

    /// Its value in a run that has these rules.
    pub fn evaluate_under(&self, context: &Data, rules: Rules) -> Result<Option<Data>, ExprError> {
        eval::evaluate(self.tree.as_ref().map_err(Clone::clone)?, context, rules)
    }

    /// Its value, read as true or false.
    pub fn holds(&self, context: &Data) -> Result<bool, ExprError> {
        self.holds_under(context, Rules::LATEST)
    }

    /// The same in a run that has these rules.
    pub fn holds_under(&self, context: &Data, rules: Rules) -> Result<bool, ExprError> {
        Ok(eval::is_true(&self.evaluate_under(context, rules)?))
    }

    /// Rounds the numbers of a flow's term. Those of any other tree are rounded as it is evaluated.
    pub(crate) fn round(&mut self) {
        if let Ok(Tree::Term(term)) = &mut self.tree {
            term.round();
        }
    }
}

impl From<Text<1, 2000>> for Expression {
    fn from(text: Text<1, 2000>) -> Self {
        Self::new(&text)
    }
}

impl From<Term> for Expression {
    fn from(term: Term) -> Self {
        Self { tree: Ok(Tree::Term(term)), text: String::new() }
    }
}
