//! Reading the command line.
//!
//! clap repeats a value that it refuses, whole and raw. The value may come from a ticket or a
//! branch's name, so the refusal is made fit to print here.

use std::process::exit;

use clap::error::ContextValue;
use clap::{ArgMatches, Parser};
use sandstep_policy::quote;

use crate::{BAD_USAGE, terminal};

/// The parsed command, and what it was parsed from. On bad usage the process exits.
pub fn parse<T: Parser>() -> (T, ArgMatches) {
    let matches = T::command().try_get_matches().unwrap_or_else(|error| refuse(error));
    let command = T::from_arg_matches(&matches).unwrap_or_else(|error| refuse(error));
    (command, matches)
}

fn refuse(mut error: clap::Error) -> ! {
    let is_plain = |argument: std::ffi::OsString| {
        let text = argument.to_string_lossy();
        quote(&text).to_string() == text
    };
    if !error.use_stderr() || std::env::args_os().all(is_plain) {
        error.exit();
    }
    let texts = error.context().filter_map(|(kind, value)| match value {
        ContextValue::String(text) => Some((kind, quote(text).to_string())),
        _ => None,
    });
    for (kind, text) in texts.collect::<Vec<_>>() {
        error.insert(kind, ContextValue::String(text));
    }
    terminal::echo(&(terminal::abridged(&error) + "\n"));
    exit(BAD_USAGE.into())
}
