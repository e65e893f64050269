//! `sandstep session commands`.

use std::process::ExitCode;

use sandstep_protocol::SessionCommand;

use super::exec::{report, show_output};
use super::named::SessionArgs;
use crate::failure::Failure;
use crate::table::table;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionArgs,
    /// Print this command's output until it ends, and exit as it does
    #[arg(long, short, value_name = "NUMBER", conflicts_with_all = ["kill", "json"])]
    follow: Option<u64>,
    /// Kill this command and its children
    #[arg(long, value_name = "NUMBER")]
    kill: Option<u64>,
    /// Print JSON, in place of a table
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<ExitCode, Failure> {
    let act = args.session.with(async |_runner, session| {
        if let Some(id) = args.follow {
            let mut show = |event| {
                show_output(event);
            };
            return Ok(report(&session.follow(id, &mut show).await?));
        }
        if let Some(id) = args.kill {
            session.kill(id).await?;
        }
        let list = session.commands().await?;
        if args.json {
            terminal::print_json(&list)?;
        } else {
            let head = ["NUMBER", "STARTED", "STATE", "COMMAND"].map(String::from);
            terminal::print(&table([head].into_iter().chain(list.commands.into_iter().map(row))))?;
        }
        Ok(ExitCode::SUCCESS)
    });
    act.await
}

fn row(command: SessionCommand) -> [String; 4] {
    let state = command.exit_code.map_or("running".to_owned(), |code| format!("exit {code}"));
    [command.command_id.to_string(), format!("{:.0}", command.started_at), state, command.command]
}
