//! `sandstep policy diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use sandstep_policy::{Policy, review};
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
    /// Print JSON, in place of a table
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let new = args.new.or(args.policy).ok_or(Failure::Usage("name the new policy"))?;
    let old = Policy::load_in_place_of(&args.old, &new)?;
    let widenings = review::widenings(&old, &Policy::load(&new)?);
    if args.json {
        terminal::print_json(&json!({ "widenings": widenings }))?;
    } else if widenings.is_empty() {
        terminal::print("Nothing is widened.\n")?;
    } else {
        let head = ["WHERE", "KEY", "WIDENING"].map(String::from);
        let rows = widenings.iter().map(|w| [w.scope.to_string(), w.key.into(), w.message.clone()]);
        terminal::print(&table([head].into_iter().chain(rows)))?;
    }
    Ok(status(widenings.is_empty()))
}
