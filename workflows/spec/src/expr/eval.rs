//! Evaluates a parsed expression against a context. `None` is a missing value.

use super::join::{Joined, is_written_as_text};
use super::{ExprError, Operator, Tree};
use crate::{Data, Number, Rules, path};

type Found = Option<Data>;

pub fn evaluate(tree: &Tree, context: &Data, rules: Rules) -> Result<Found, ExprError> {
    let precision = rules.precision();
    Ok(match tree {
        Tree::Literal(value) => Some(precision.limit(value.clone())),
        Tree::Term(term) => Some(term.value(context)?),
        Tree::Path(keys) => path::lookup(context, keys),
        Tree::Not(inner) => Some(Data::Bool(!is_true(&evaluate(inner, context, rules)?))),
        Tree::Negative(inner) => {
            let negated = number(Operator::Subtract, &evaluate(inner, context, rules)?)?.negated();
            Some(Data::Number(negated))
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
                value = value.map(|value| precision.limit(value));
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
        Some(Data::Number(number)) => !number.is_zero(),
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
    let compare =
        |holds: fn(&Number, &Number) -> bool| numbers().map(|(a, b)| Data::Bool(holds(&a, &b)));
    let compute = |with: fn(Number, Number) -> Option<Number>| match numbers()? {
        (_, b) if b.is_zero() && operator == Operator::Divide => Err(ExprError::DivisionByZero),
        (a, b) => with(a, b).map(Data::Number).ok_or(ExprError::Overflow),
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
        Operator::AtMost => compare(Number::le)?,
        Operator::AtLeast => compare(Number::ge)?,
        Operator::Less => compare(Number::lt)?,
        Operator::Greater => compare(Number::gt)?,
        Operator::Add => compute(Number::plus)?,
        Operator::Subtract => compute(Number::minus)?,
        Operator::Multiply => compute(Number::times)?,
        Operator::Divide => compute(Number::divided_by)?,
    }))
}

fn is_nothing(value: &Found) -> bool {
    matches!(value, None | Some(Data::Null))
}

fn number(operator: Operator, value: &Found) -> Result<Number, ExprError> {
    match value {
        Some(Data::Number(number)) => Ok(*number),
        other => Err(ExprError::NotANumber {
            operator: operator.symbol(),
            found: Data::kind(other.as_ref()),
        }),
    }
}
