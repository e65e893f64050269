//! A position in a text, for the parsers of paths and expressions.

/// Why a path or an expression cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}, at character {position}")]
pub struct SyntaxError {
    problem: &'static str,
    position: usize,
}

pub struct Cursor<'a> {
    whole: &'a str,
    pub rest: &'a str,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { whole: text, rest: text }
    }

    pub fn error(&self, problem: &'static str) -> SyntaxError {
        let position = self.whole[..self.whole.len() - self.rest.len()].chars().count() + 1;
        SyntaxError { problem, position }
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    pub fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let end = self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        taken
    }

    pub fn skip_space(&mut self) {
        self.rest = self.rest.trim_start();
    }

    /// A string in single or double quotes, if one starts here.
    pub fn quoted(&mut self) -> Result<Option<String>, SyntaxError> {
        let mut chars = self.rest.chars();
        let Some(quote @ ('\'' | '"')) = chars.next() else { return Ok(None) };
        let mut text = String::new();
        while let Some(c) = chars.next() {
            match c {
                '\\' => text.extend(chars.next().map(|escaped| match escaped {
                    'n' => '\n',
                    't' => '\t',
                    other => other,
                })),
                _ if c == quote => {
                    self.rest = chars.as_str();
                    return Ok(Some(text));
                }
                _ => text.push(c),
            }
        }
        Err(self.error("this string is never closed"))
    }
}
