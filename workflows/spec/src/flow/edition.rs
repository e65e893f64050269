//! The rules that a flow is compiled by. A run keeps the rules that it began with, because its
//! journal must replay to the same steps.

/// The `flowBundle` number of a stored flow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Edition {
    /// A condition's strings have the escapes of a JSON spec. A list has the field `length`.
    /// A handler's failure replaces the one that it was handling.
    First = 1,
    /// The rules of every new run.
    #[default]
    Second = 2,
}
