//! A number of a run: an integer of up to 64 bits, which is exact, or else a double.
//!
//! Only the value counts, so `1 == 1.0`. A number must behave the same after it has been stored as
//! JSON and read again, or a run would go another way when it is resumed.

use std::cmp::Ordering;
use std::fmt;

use serde::{Serialize, Serializer};

/// A finite number. Integers from -2^63 to 2^64 - 1 keep every digit.
#[derive(Clone, Copy, Debug)]
pub struct Number(Form);

#[derive(Clone, Copy, Debug)]
enum Form {
    Signed(i64),
    Unsigned(u64),
    Double(f64),
}

impl Number {
    /// Reads a decimal number, such as `-7`, `0.5` or `1e3`.
    pub fn parse(text: &str) -> Option<Self> {
        let integer = text.parse().ok().and_then(Self::of_integer);
        integer.or_else(|| Self::finite(text.parse().ok()?))
    }

    /// The nearest double.
    pub fn as_f64(self) -> f64 {
        match self.0 {
            Form::Signed(integer) => integer as f64,
            Form::Unsigned(integer) => integer as f64,
            Form::Double(double) => double,
        }
    }

    /// Its value, if JSON has it as an integer.
    pub fn as_integer(self) -> Option<i128> {
        match self.0 {
            Form::Double(double) if double.fract() != 0.0 || double.abs() >= i64::MAX as f64 => {
                None
            }
            _ => Some(self.truncated()),
        }
    }

    /// Whether it is 0.
    pub fn is_zero(self) -> bool {
        self.as_f64() == 0.0
    }

    pub(crate) fn plus(self, other: Self) -> Option<Self> {
        self.compute(other, i128::checked_add, |a, b| a + b)
    }

    pub(crate) fn minus(self, other: Self) -> Option<Self> {
        self.compute(other, i128::checked_sub, |a, b| a - b)
    }

    pub(crate) fn times(self, other: Self) -> Option<Self> {
        self.compute(other, i128::checked_mul, |a, b| a * b)
    }

    pub(crate) fn divided_by(self, other: Self) -> Option<Self> {
        let evenly = |a: i128, b| a.checked_div(b).filter(|quotient| quotient * b == a);
        self.compute(other, evenly, |a, b| a / b)
    }

    pub(crate) fn negated(self) -> Self {
        let exact = self.as_integer().and_then(|integer| Self::of_integer(-integer));
        exact.unwrap_or(Self::from(-self.as_f64()))
    }

    /// The result is exact if it and both operands are integers. It is `None` if it is not finite.
    fn compute(
        self,
        other: Self,
        on_integers: fn(i128, i128) -> Option<i128>,
        on_doubles: fn(f64, f64) -> f64,
    ) -> Option<Self> {
        let integers = self.as_integer().zip(other.as_integer());
        let exact = integers.and_then(|(a, b)| on_integers(a, b)).and_then(Self::of_integer);
        exact.or_else(|| Self::finite(on_doubles(self.as_f64(), other.as_f64())))
    }

    fn of_integer(integer: i128) -> Option<Self> {
        let signed = i64::try_from(integer).map(Self::from);
        signed.or(u64::try_from(integer).map(Self::from)).ok()
    }

    fn finite(double: f64) -> Option<Self> {
        double.is_finite().then(|| double.into())
    }

    fn truncated(self) -> i128 {
        match self.0 {
            Form::Signed(integer) => integer.into(),
            Form::Unsigned(integer) => integer.into(),
            Form::Double(double) => double as i128,
        }
    }
}

impl From<i64> for Number {
    fn from(integer: i64) -> Self {
        Self(Form::Signed(integer))
    }
}

impl From<u64> for Number {
    fn from(integer: u64) -> Self {
        Self(Form::Unsigned(integer))
    }
}

impl From<f64> for Number {
    fn from(double: f64) -> Self {
        Self(Form::Double(double))
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Number {
    /// Two numbers with the same nearest double can differ only if they are large and whole.
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let roughly = self.as_f64().partial_cmp(&other.as_f64())?;
        Some(roughly.then(self.truncated().cmp(&other.truncated())))
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match (self.0, self.as_integer()) {
            (Form::Unsigned(integer), _) => to.serialize_u64(integer),
            (_, Some(integer)) => to.serialize_i64(integer as i64),
            (_, None) => to.serialize_f64(self.as_f64()),
        }
    }
}

/// In digits with no exponent, as an expression has them.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Form::Double(double) if double.fract() == 0.0 => write!(f, "{double:.0}"),
            Form::Double(double) => double.fmt(f),
            _ => self.truncated().fmt(f),
        }
    }
}
