//! A command that a message offers, spelt so that it runs as printed.
//!
//! Its values may be anything that a user or a spec gave. It must work from another directory,
//! and when the program is not on `PATH`.

use std::ffi::OsStr;
use std::{env, fmt};

use sandstep_policy::shell_word;

/// One command line of the running program.
#[derive(Clone, Debug)]
pub struct Hint {
    /// `NAME=VALUE` words that go before the program.
    variables: Vec<String>,
    program: String,
    verb: &'static str,
    arguments: Vec<String>,
    flags: Vec<String>,
}

impl Hint {
    /// A subcommand of this process's program, whose usual name is `program`.
    pub fn new(program: &str, verb: &'static str) -> Self {
        Self {
            variables: Vec::new(),
            program: own_command(program),
            verb,
            arguments: Vec::new(),
            flags: Vec::new(),
        }
    }

    /// Sets a variable for the command.
    #[must_use]
    pub fn variable(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push(format!("{name}={}", shell_word(value)));
        self
    }

    /// Adds a positional argument.
    #[must_use]
    pub fn argument(mut self, value: impl ToString) -> Self {
        self.arguments.push(value.to_string());
        self
    }

    /// Adds a flag that takes no value.
    #[must_use]
    pub fn flag(mut self, name: &str) -> Self {
        self.flags.push(name.to_owned());
        self
    }

    /// Adds a flag with its value.
    #[must_use]
    pub fn option(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        // After a space, a value with a leading dash would be read as the next flag.
        let joint = if value.as_ref().as_encoded_bytes().starts_with(b"-") { '=' } else { ' ' };
        self.flags.push(format!("{name}{joint}{}", shell_word(value)));
        self
    }
}

impl fmt::Display for Hint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut words = self.variables.clone();
        words.push(self.program.clone());
        words.push(self.verb.to_owned());
        let arguments = self.arguments.iter().map(shell_word);
        if self.arguments.iter().any(|argument| argument.starts_with('-')) {
            words.extend(self.flags.iter().cloned());
            words.push("--".to_owned());
            words.extend(arguments);
        } else {
            words.extend(arguments);
            words.extend(self.flags.iter().cloned());
        }
        formatter.write_str(&words.join(" "))
    }
}

/// `name` if that is how a shell finds this very program, and else the program's full path.
fn own_command(name: &str) -> String {
    // A program that was replaced while it ran has no path any more.
    let Ok(own) = env::current_exe().and_then(|path| path.canonicalize()) else {
        return name.to_owned();
    };
    let search_path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&search_path).find_map(|dir| dir.join(name).canonicalize().ok());
    if found.as_ref() == Some(&own) { name.to_owned() } else { shell_word(own) }
}
