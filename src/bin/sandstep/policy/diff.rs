//! `sandstep policy diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use sandstep_policy::{Policy, quote, review};
use serde_json::json;

use crate::failure::{Failure, status};
use crate::table::table;
use crate::terminal;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 nothing is widened, 1 something is, 2 a bad policy.")]
pub struct Args {
    /// The old policy. Its relative paths are read as if it stood in the new one's place
    old: PathBuf,
    /// The new policy
    #[arg(required_unless_present = "policy")]
    new: Option<PathBuf>,
    /// The new policy, as a flag
    #[arg(long, value_name = "NEW", conflicts_with = "new")]
    policy: Option<PathBuf>,
    /// List every change with its values, including those that allow less
    #[arg(long)]
    all: bool,
    /// Print JSON, in place of a table
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let new = args.new.or(args.policy).ok_or(Failure::Usage("name the new policy"))?;
    let old = Policy::load_in_place_of(&args.old, &new)?;
    let new = Policy::load(&new)?;
    let widenings = review::widenings(&old, &new);
    let others = review::other_changes(&old, &new, &widenings);
    let all = args.all.then(|| review::all_changes(&old, &new));
    if args.json {
        let mut report = json!({"widenings": widenings, "otherChanges": others});
        if let Some(all) = all {
            report["changes"] = json!(all);
        }
        terminal::print_json(&report)?;
    } else {
        let rest = all.map_or_else(|| others_table(&others), |all| changes_table(&all));
        terminal::print(&(widenings_table(&widenings) + &rest))?;
    }
    Ok(status(widenings.is_empty()))
}

fn widenings_table(widenings: &[review::Widening]) -> String {
    if widenings.is_empty() {
        return "Nothing is widened.\n".into();
    }
    let head = ["WHERE", "KEY", "WIDENING"].map(String::from);
    let rows = widenings.iter().map(|w| [w.scope.to_string(), w.key.into(), w.message.clone()]);
    table([head].into_iter().chain(rows))
}

fn others_table(changes: &[review::KeyChange]) -> String {
    if changes.is_empty() {
        return String::new();
    }
    let rows = changes.iter().map(|other| [other.change.into(), quote(&other.key).to_string()]);
    format!("\nOther keys that differ:\n{}", table(rows))
}

/// Each value that was removed or added has a row of its own.
fn changes_table(changes: &[review::Change]) -> String {
    if changes.is_empty() {
        return "No setting differs.\n".into();
    }
    let mut rows = vec![["KEY", "CHANGE", "EFFECT", "VALUE"].map(String::from)];
    for review::Change { key, change, effect, removed, added } in changes {
        let removed = removed.iter().map(|value| format!("- {value}"));
        let mut values = removed.chain(added.iter().map(|value| format!("+ {value}")));
        let first_value = values.next().unwrap_or_default();
        let effect = effect.unwrap_or("-");
        rows.push([quote(key).to_string(), (*change).into(), effect.into(), first_value]);
        rows.extend(values.map(|value| [String::new(), String::new(), String::new(), value]));
    }
    format!("\nEvery change:\n{}", table(rows.into_iter()))
}
