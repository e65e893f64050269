//! Parses the text of an expression into a tree.

use super::Operator::{self, *};
use super::Tree;
use crate::cursor::{Cursor, SyntaxError};
use crate::{Data, Number, path};

const MAX_NESTING: usize = 64;

const COMPARISONS: &[Operator] = &[Equal, Unequal, AtMost, AtLeast, Less, Greater];

/// Loosest first.
const PRECEDENCE_LEVELS: [&[Operator]; 6] =
    [&[Or], &[And], &[Otherwise], COMPARISONS, &[Add, Subtract], &[Multiply, Divide]];

pub fn parse(text: &str) -> Result<Tree, SyntaxError> {
    let mut cursor = Cursor::new(text);
    let tree = chain(&mut cursor, 0, 0)?;
    if cursor.rest.is_empty() { Ok(tree) } else { Err(stray(&cursor, "expected an operator")) }
}

fn chain(cursor: &mut Cursor, level: usize, nesting: usize) -> Result<Tree, SyntaxError> {
    let Some(operators) = PRECEDENCE_LEVELS.get(level) else { return operand(cursor, nesting) };
    let first = chain(cursor, level + 1, nesting)?;
    let mut rest = Vec::new();
    loop {
        cursor.skip_space();
        let Some(operator) = operators.iter().find(|op| cursor.eat(op.symbol())) else { break };
        if *operators == COMPARISONS && !rest.is_empty() {
            return Err(cursor.error("comparisons cannot be chained; join them with &&"));
        }
        rest.push((*operator, chain(cursor, level + 1, nesting)?));
    }
    Ok(if rest.is_empty() { first } else { Tree::Chain(first.into(), rest) })
}

fn operand(cursor: &mut Cursor, nesting: usize) -> Result<Tree, SyntaxError> {
    cursor.skip_space();
    if nesting > MAX_NESTING {
        return Err(cursor.error("it is nested deeper than the limit of 64"));
    }
    if cursor.eat("!") {
        return Ok(Tree::Not(operand(cursor, nesting + 1)?.into()));
    }
    if cursor.eat("-") {
        return Ok(Tree::Negative(operand(cursor, nesting + 1)?.into()));
    }
    if cursor.eat("(") {
        let inner = chain(cursor, 0, nesting + 1)?;
        return if cursor.eat(")") { Ok(inner) } else { Err(stray(cursor, "expected )")) };
    }
    if let Some(text) = cursor.quoted()? {
        return Ok(Tree::Literal(text.as_str().into()));
    }
    match cursor.rest.chars().next() {
        Some('0'..='9') => number(cursor),
        Some(c) if c.is_alphabetic() || c == '_' || c == '$' => word(cursor),
        _ => Err(stray(cursor, "expected a value")),
    }
}

fn number(cursor: &mut Cursor) -> Result<Tree, SyntaxError> {
    let malformed = cursor.error("this is not a number such as 3 or 0.5");
    let digits = cursor.take_while(|c| c.is_ascii_digit() || c == '.');
    let number = Number::parse(digits);
    number.map(|number| Tree::Literal(Data::Number(number))).ok_or(malformed)
}

fn word(cursor: &mut Cursor) -> Result<Tree, SyntaxError> {
    let keys = path::keys(cursor, |c| c.is_alphanumeric() || c == '_' || c == '$')?;
    Ok(match keys.as_slice() {
        [word] if word == "true" || word == "false" => Tree::Literal(Data::Bool(word == "true")),
        [word] if word == "null" => Tree::Literal(Data::Null),
        _ => Tree::Path(keys),
    })
}

/// Names the habits that people bring from other languages.
fn stray(cursor: &Cursor, otherwise: &'static str) -> SyntaxError {
    cursor.error(match cursor.rest.chars().next() {
        Some('=') => "there is no = or ===; compare with == or !=",
        Some('(') => "there are no function calls",
        _ => otherwise,
    })
}
