//! Parses the text of a flow's condition into a term.

use super::scope::{Names, Scope};
use super::syntax::is_in_name;
use crate::cursor::{Cursor, SyntaxError};
use crate::expr::{Relation, Term};
use crate::{Code, Data, Finding, Place, path};

const MAX_NESTING: usize = 32;

const SYMBOLS: [(&str, Relation); 6] = [
    ("==", Relation::Equal),
    ("!=", Relation::Unequal),
    ("<=", Relation::AtMost),
    (">=", Relation::AtLeast),
    ("<", Relation::Less),
    (">", Relation::Greater),
];

impl Scope<'_> {
    /// The condition's truth. What it tests with `exists()` is added to the scope.
    pub fn condition(&mut self, text: &str, place: &Place, names: &mut Names) -> Term {
        let mut unknown = Vec::new();
        let mut resolve = |keys: Vec<String>, is_tested: bool| {
            self.tested.extend(is_tested.then(|| keys[0].clone()));
            self.resolve(keys, false, names).unwrap_or_else(|message| {
                unknown.push(Finding::new(Code::UnknownReference, place.clone(), message));
                Term::Literal(Data::Null)
            })
        };
        match (Parser { cursor: Cursor::new(text), resolve: &mut resolve }).whole() {
            Ok(term) => {
                names.findings.extend(unknown);
                Term::All(vec![term])
            }
            Err(error) => {
                names.findings.push(Finding::new(Code::ExprSyntax, place.clone(), error));
                Term::Literal(Data::Null)
            }
        }
    }
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    resolve: &'a mut dyn FnMut(Vec<String>, bool) -> Term,
}

type Parsed = Result<Term, SyntaxError>;

impl Parser<'_> {
    fn whole(mut self) -> Parsed {
        let term = self.any(0)?;
        if self.cursor.rest.is_empty() { Ok(term) } else { Err(self.stray("expected an operator")) }
    }

    fn symbol(&mut self, symbol: &str) -> bool {
        self.cursor.skip_space();
        self.cursor.eat(symbol)
    }

    fn expect(&mut self, symbol: &str, problem: &'static str) -> Result<(), SyntaxError> {
        if self.symbol(symbol) { Ok(()) } else { Err(self.stray(problem)) }
    }

    fn word(&mut self, word: &str) -> bool {
        self.cursor.skip_space();
        let after = self.cursor.rest.strip_prefix(word);
        after.is_some_and(|rest| !rest.starts_with(|c| is_in_name(c) || c == '.'))
            && self.cursor.eat(word)
    }

    fn joined(
        &mut self,
        word: &str,
        join: fn(Vec<Term>) -> Term,
        part: impl Fn(&mut Self) -> Parsed,
    ) -> Parsed {
        let mut terms = vec![part(self)?];
        while self.word(word) {
            terms.push(part(self)?);
        }
        Ok(if terms.len() == 1 { terms.remove(0) } else { join(terms) })
    }

    fn any(&mut self, nesting: usize) -> Parsed {
        self.joined("or", Term::Any, |parser| {
            parser.joined("and", Term::All, |parser| parser.chain(nesting))
        })
    }

    fn chain(&mut self, nesting: usize) -> Parsed {
        if nesting > MAX_NESTING {
            return Err(self.cursor.error("it is nested deeper than the limit of 32"));
        }
        if self.word("not") {
            return Ok(Term::Not(self.chain(nesting + 1)?.into()));
        }
        let first = self.operand(nesting)?;
        let mut rest = Vec::new();
        loop {
            let relation = match SYMBOLS.iter().find(|(symbol, _)| self.symbol(symbol)) {
                Some((_, relation)) => *relation,
                None if self.word("in") => Relation::In,
                None if !self.word("not") => break,
                None if self.word("in") => Relation::NotIn,
                None => return Err(self.cursor.error("expected in after not")),
            };
            rest.push((relation, self.operand(nesting)?));
        }
        Ok(if rest.is_empty() { first } else { Term::Chain(first.into(), rest) })
    }

    fn operand(&mut self, nesting: usize) -> Parsed {
        if self.symbol("(") {
            let inner = self.any(nesting + 1)?;
            return self.expect(")", "expected )").map(|()| inner);
        }
        if self.symbol("[") {
            let mut items = Vec::new();
            while !self.symbol("]") {
                items.push(self.any(nesting + 1)?);
                if !self.cursor.rest.starts_with(']') {
                    self.expect(",", "expected , or ]")?;
                }
            }
            return Ok(Term::List(items));
        }
        if let Some(text) = self.cursor.quoted()? {
            return Ok(Term::text(&text));
        }
        match self.cursor.rest.chars().next() {
            Some('0'..='9' | '-') => self.number(),
            Some(c) if c.is_alphabetic() || c == '_' => self.named(nesting),
            _ => Err(self.stray("expected a value")),
        }
    }

    fn number(&mut self) -> Parsed {
        let malformed = self.cursor.error("this is not a number such as 3 or -0.5");
        let digits = self.cursor.take_while(|c| c.is_ascii_digit() || ".-+eE".contains(c));
        let number = digits.parse().ok().filter(|number: &f64| number.is_finite());
        number.map(|number| Term::Literal(Data::Number(number))).ok_or(malformed)
    }

    fn named(&mut self, nesting: usize) -> Parsed {
        let keys = path::keys(&mut self.cursor, is_in_name)?;
        let term = match keys.join(".").as_str() {
            "true" | "True" => return Ok(Term::Literal(Data::Bool(true))),
            "false" | "False" => return Ok(Term::Literal(Data::Bool(false))),
            "null" | "None" => return Ok(Term::Literal(Data::Null)),
            "len" if self.symbol("(") => Term::Length(self.any(nesting + 1)?.into()),
            "exists" if self.symbol("(") => {
                self.cursor.skip_space();
                let keys = match self.cursor.quoted()? {
                    Some(text) => text.split('.').map(String::from).collect(),
                    None => path::keys(&mut self.cursor, is_in_name)?,
                };
                Term::Exists((self.resolve)(keys, true).into())
            }
            _ => return Ok((self.resolve)(keys, false)),
        };
        self.expect(")", "expected )").map(|()| term)
    }

    /// Names the habits that people bring from other languages.
    fn stray(&self, otherwise: &'static str) -> SyntaxError {
        self.cursor.error(match self.cursor.rest.chars().next() {
            _ if self.cursor.rest.starts_with("is ") => "there is no is; compare with == or !=",
            Some('=') => "compare with == or !=",
            Some('&' | '|' | '!') => "write and, or and not",
            Some('(') => "the only functions are len() and exists()",
            _ => otherwise,
        })
    }
}
