//! The values that an expression reads, for a person who asks why it came out as it did.

use indexmap::IndexMap;

use super::{Expression, Term, Tree};
use crate::{Data, path};

type Operands = IndexMap<String, Option<Data>>;

impl Expression {
    /// Each path in it, with the value that the path leads to.
    pub(crate) fn operands(&self, context: &Data) -> Operands {
        let mut operands = Operands::new();
        if let Ok(tree) = &self.tree {
            of_tree(tree, context, &mut operands);
        }
        operands
    }
}

fn of_tree(tree: &Tree, context: &Data, operands: &mut Operands) {
    match tree {
        Tree::Path(keys) => _ = operands.insert(keys.join("."), path::lookup(context, keys)),
        Tree::Not(inner) | Tree::Negative(inner) => of_tree(inner, context, operands),
        Tree::Chain(first, rest) => {
            of_tree(first, context, operands);
            rest.iter().for_each(|(_, next)| of_tree(next, context, operands));
        }
        Tree::Term(term) => of_term(term, context, operands),
        _ => {}
    }
}

fn of_term(term: &Term, context: &Data, operands: &mut Operands) {
    match term {
        Term::At(_, _, written) | Term::Field(_, _, written) => {
            operands.insert(written.clone(), term.value(context).ok());
        }
        Term::Exists(inner)
        | Term::Optional(inner)
        | Term::Length(inner)
        | Term::Not(inner)
        | Term::Elements(inner) => {
            of_term(inner, context, operands);
        }
        Term::All(terms) | Term::Any(terms) | Term::List(terms) | Term::Tuple(terms) => {
            terms.iter().for_each(|term| of_term(term, context, operands));
        }
        Term::Chain(first, rest) => {
            of_term(first, context, operands);
            rest.iter().for_each(|(_, next)| of_term(next, context, operands));
        }
        _ => {}
    }
}
