//! Lists the paths that an expression reads, for validation.

use super::{Expression, Tree};

impl Expression {
    /// The keys of each path in it, from left to right. One with a syntax error has none.
    pub(crate) fn paths(&self) -> Vec<&[String]> {
        let mut paths = Vec::new();
        let mut pending = Vec::from_iter(self.tree.as_ref().ok());
        while let Some(tree) = pending.pop() {
            match tree {
                Tree::Path(keys) => paths.push(keys.as_slice()),
                Tree::Not(inner) | Tree::Negative(inner) => pending.push(inner),
                Tree::Chain(first, rest) => {
                    pending.extend(rest.iter().rev().map(|(_, operand)| operand));
                    pending.push(first);
                }
                Tree::Literal(_) | Tree::Term(_) => {}
            }
        }
        paths
    }
}
