//! Parses the text of a flow's condition into a term.

use super::edition::Edition;
use super::literal;
use super::scope::{Names, Scope, Usage};
use super::syntax::is_in_name;
use crate::cursor::{Cursor, SyntaxError};
use crate::expr::{Relation, Term};
use crate::{Code, Data, Finding, Place};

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
        let known = names.findings.len();
        let edition = names.family.edition;
        let mut resolve = |keys: Vec<String>, is_tested: bool| {
            self.tested.extend(is_tested.then(|| keys[0].clone()));
            let usage = if is_tested { Usage::Tested } else { Usage::Plain };
            self.refer(keys, usage, place, names)
        };
        let mut flaws = Vec::new();
        let cursor = Cursor::new(text);
        match (Parser { cursor, edition, resolve: &mut resolve, flaws: &mut flaws }).whole() {
            Ok(term) => {
                let warning = |flaw| Finding::new(Code::InvalidEscape, place.clone(), flaw);
                names.findings.extend(flaws.into_iter().map(warning));
                Term::All(vec![term])
            }
            Err(error) => {
                // What was taken for a reference may have been meant as something else.
                names.findings.truncate(known);
                names.findings.push(Finding::new(Code::ExprSyntax, place.clone(), error));
                Term::Literal(Data::Null)
            }
        }
    }
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    edition: Edition,
    resolve: &'a mut dyn FnMut(Vec<String>, bool) -> Term,
    /// The escapes that could not be read.
    flaws: &'a mut Vec<SyntaxError>,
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
            return self.parenthesised(nesting + 1);
        }
        if self.symbol("[") {
            return self.items("]", "expected , or ]", nesting + 1).map(Term::List);
        }
        if let Some(text) = self.string()? {
            return Ok(Term::text(&text));
        }
        match self.cursor.rest.chars().next() {
            Some('0'..='9' | '-' | '.') => self.number(),
            Some(c) if c.is_alphabetic() || c == '_' => self.named(nesting),
            _ => Err(self.stray("expected a value")),
        }
    }

    /// It is the comma that makes a tuple: `('a')` is a string, and `('a',)` is not.
    fn parenthesised(&mut self, nesting: usize) -> Parsed {
        if self.symbol(")") {
            return Ok(Term::Tuple(Vec::new()));
        }
        let first = self.any(nesting)?;
        if !self.symbol(",") {
            return self.expect(")", "expected )").map(|()| first);
        }
        let mut items = self.items(")", "expected , or )", nesting)?;
        items.insert(0, first);
        Ok(Term::Tuple(items))
    }

    /// The values up to `end`. The last may have a comma after it too.
    fn items(
        &mut self,
        end: &str,
        problem: &'static str,
        nesting: usize,
    ) -> Result<Vec<Term>, SyntaxError> {
        let mut items = Vec::new();
        while !self.symbol(end) {
            items.push(self.any(nesting)?);
            if !self.cursor.rest.starts_with(end) {
                self.expect(",", problem)?;
            }
        }
        Ok(items)
    }

    fn string(&mut self) -> Result<Option<String>, SyntaxError> {
        self.cursor.skip_space();
        match self.edition {
            Edition::First => self.cursor.quoted(),
            Edition::Second => literal::string(&mut self.cursor, self.flaws),
        }
    }

    fn number(&mut self) -> Parsed {
        let malformed = self.cursor.error("this is not a number such as 3 or -0.5");
        literal::number(&mut self.cursor).map(Term::Literal).ok_or(malformed)
    }

    /// The keys of a reference. One in brackets is a position, or a string like any other.
    fn keys(&mut self) -> Result<Vec<String>, SyntaxError> {
        let mut keys = Vec::new();
        loop {
            if self.cursor.eat("[") {
                keys.push(match self.string()? {
                    Some(key) => key,
                    None => {
                        self.key(|c| c.is_ascii_digit(), "expected an index or a quoted key")?
                    }
                });
                self.expect("]", "expected ]")?;
            } else if keys.is_empty() || self.cursor.eat(".") {
                keys.push(self.key(is_in_name, "expected a key in the path")?);
            } else {
                return Ok(keys);
            }
        }
    }

    fn key(
        &mut self,
        plain: fn(char) -> bool,
        problem: &'static str,
    ) -> Result<String, SyntaxError> {
        match self.cursor.take_while(plain) {
            "" => Err(self.cursor.error(problem)),
            key => Ok(key.to_owned()),
        }
    }

    fn named(&mut self, nesting: usize) -> Parsed {
        let keys = self.keys()?;
        let term = match keys.join(".").as_str() {
            "true" | "True" => return Ok(Term::Literal(Data::Bool(true))),
            "false" | "False" => return Ok(Term::Literal(Data::Bool(false))),
            "null" | "None" => return Ok(Term::Literal(Data::Null)),
            "len" if self.symbol("(") => Term::Length(self.any(nesting + 1)?.into()),
            "exists" if self.symbol("(") => {
                let keys = match self.string()? {
                    Some(text) => text.split('.').map(String::from).collect(),
                    None => self.keys()?,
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
