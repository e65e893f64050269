//! Evaluates a parsed expression against a context. `None` is a missing value.

use super::join::{Joined, is_written_as_text};
use super::{ExprError, Operator, Tree};
use crate::{Data, Rules, path};

type Found = Option<Data>;

pub fn evaluate(tree: &Tree, context: &Data, rules: Rules) -> Result<Found, ExprError> {
    Ok(match tree {
        Tree::Literal(value) => Some(value.clone()),
        Tree::Term(term) => Some(term.value(context)?),
        Tree::Path(keys) => path::lookup(context, keys),
        Tree::Not(inner) => Some(Data::Bool(!is_true(&evaluate(inner, context, rules)?))),
        Tree::Negative(inner) => {
            Some(Data::Number(-number(Operator::Subtract, &evaluate(inner, context, rules)?)?))
        }
        Tree::Chain(first, rest)
            if rules >= Rules::V2
                && matches!(rest[..], [(Operator::Add | Operator::Subtract, _), ..]) =>
        {
            sum(first, rest, &|tree| evaluate(tree, context, rules))?
        }
        Tree::Chain(first, rest) => {
            let mut value = evaluate(first, context, rules)?;
            for (operator, next) in rest {
                let against_null = [&**first, next].contains(&&Tree::Literal(Data::Null));
                value = apply(*operator, value, || evaluate(next, context, rules), against_null)?;
            }
            value
        }
    })
}

/// Adds and subtracts from left to right, until a `+` meets a string. From there on it joins.
fn sum(
    first: &Tree,
    rest: &[(Operator, Tree)],
    value_of: &dyn Fn(&Tree) -> Result<Found, ExprError>,
) -> Result<Found, ExprError> {
    let is_text = |value: &Found| matches!(value, Some(Data::Text(_)));
    let mut left = value_of(first)?;
    let mut rest = rest.iter();
    while let Some((operator, next)) = rest.next() {
        let right = value_of(next)?;
        if *operator != Operator::Add || !(is_text(&left) || is_text(&right)) {
            left = apply(*operator, left, || Ok(right.clone()), false)?;
            continue;
        }
        let mut joined = Joined::default();
        joined.push(&left)?;
        joined.push(&right)?;
        // `count + 1` must not give "51" because someone sent the count as a string.
        let has_number = !is_text(&left) || !is_text(&right);
        if has_number && !is_written_as_text(first) && !is_written_as_text(next) {
            return Err(ExprError::AmbiguousSum);
        }
        for (operator, next) in rest {
            if *operator != Operator::Add {
                return Err(ExprError::NotANumber {
                    operator: operator.symbol(),
                    found: "a string",
                });
            }
            joined.push(&value_of(next)?)?;
        }
        return Ok(Some(joined.into()));
    }
    Ok(left)
}

pub fn is_true(value: &Found) -> bool {
    match value {
        None | Some(Data::Null) => false,
        Some(Data::Bool(value)) => *value,
        Some(Data::Number(number)) => *number != 0.0,
        Some(Data::Text(text)) => !text.is_empty(),
        Some(Data::List(_) | Data::Object(_)) => true,
    }
}

fn apply(
    operator: Operator,
    left: Found,
    right: impl Fn() -> Result<Found, ExprError>,
    against_null: bool,
) -> Result<Found, ExprError> {
    let numbers = || Ok::<_, ExprError>((number(operator, &left)?, number(operator, &right()?)?));
    let compare = |holds: fn(&f64, &f64) -> bool| numbers().map(|(a, b)| Data::Bool(holds(&a, &b)));
    let compute = |with: fn(f64, f64) -> f64| match numbers()? {
        (_, 0.0) if operator == Operator::Divide => Err(ExprError::DivisionByZero),
        (a, b) if with(a, b).is_finite() => Ok(Data::Number(with(a, b))),
        _ => Err(ExprError::Overflow),
    };
    let equal = || {
        right().map(|right| {
            if against_null { is_nothing(&left) && is_nothing(&right) } else { left == right }
        })
    };
    Ok(Some(match operator {
        Operator::Otherwise => return if is_nothing(&left) { right() } else { Ok(left) },
        Operator::Or => Data::Bool(is_true(&left) || is_true(&right()?)),
        Operator::And => Data::Bool(is_true(&left) && is_true(&right()?)),
        Operator::Equal => Data::Bool(equal()?),
        Operator::Unequal => Data::Bool(!equal()?),
        Operator::AtMost => compare(f64::le)?,
        Operator::AtLeast => compare(f64::ge)?,
        Operator::Less => compare(f64::lt)?,
        Operator::Greater => compare(f64::gt)?,
        Operator::Add => compute(|a, b| a + b)?,
        Operator::Subtract => compute(|a, b| a - b)?,
        Operator::Multiply => compute(|a, b| a * b)?,
        Operator::Divide => compute(|a, b| a / b)?,
    }))
}

fn is_nothing(value: &Found) -> bool {
    matches!(value, None | Some(Data::Null))
}

fn number(operator: Operator, value: &Found) -> Result<f64, ExprError> {
    match value {
        Some(Data::Number(number)) => Ok(*number),
        other => Err(ExprError::NotANumber {
            operator: operator.symbol(),
            found: Data::kind(other.as_ref()),
        }),
    }
}
