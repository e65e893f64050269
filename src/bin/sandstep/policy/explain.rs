//! `sandstep policy explain`.

use std::net::IpAddr;
use std::process::ExitCode;

use sandstep_policy::review::{self, Destination, Question, RequestUrl};
use sandstep_policy::{Branch, ImageRef, RequestMethod};

use super::{FileOrPast, choose_team};
use crate::failure::{Failure, status};
use crate::table::table;
use crate::terminal;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 allowed, 1 refused, 2 bad usage or a bad policy.")]
pub struct Args {
    #[command(flatten)]
    policy: FileOrPast,
    /// The team [default: the only one]
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
    /// Or this connection, with the rules of its team and its own
    #[arg(long, value_name = "NAME", conflicts_with = "team")]
    connection: Option<String>,
    /// Print JSON, in place of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    subject: Subject,
    /// With --host or --url, the address that the name resolves to. Nothing is looked up
    #[arg(long, value_name = "IP", conflicts_with_all = ["image", "branch", "path", "secret", "credential", "uid"])]
    address: Option<IpAddr>,
    /// With --url, the request's method
    #[arg(long, default_value = "GET", value_parser = RequestMethod::parse, conflicts_with_all = ["image", "host", "branch", "path", "secret", "credential", "uid"])]
    method: RequestMethod,
    /// With --uid, a group that the caller is in [repeatable]
    #[arg(long, value_name = "N", conflicts_with_all = ["image", "host", "url", "branch", "path", "secret", "credential"])]
    gid: Vec<u32>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
#[command(next_help_heading = "Question")]
struct Subject {
    /// May it run this image?
    #[arg(long, value_parser = ImageRef::parse)]
    image: Option<ImageRef>,
    /// May it connect to this host?
    #[arg(long, value_name = "HOST[:PORT]")]
    host: Option<Destination>,
    /// May it send a request to this URL?
    #[arg(long)]
    url: Option<RequestUrl>,
    /// May it push to this branch?
    #[arg(long, value_parser = Branch::parse)]
    branch: Option<Branch>,
    /// May it change this path, given from the repository's root?
    #[arg(long)]
    path: Option<String>,
    /// May it have this secret?
    #[arg(long, value_name = "NAME")]
    secret: Option<String>,
    /// May it use this credential?
    #[arg(long, value_name = "NAME")]
    credential: Option<String>,
    /// May this user act for it?
    #[arg(long, value_name = "N")]
    uid: Option<u32>,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let policy = args.policy.load()?;
    let connection = args.connection.as_deref().map(|name| policy.connection(name)).transpose()?;
    let team = match connection {
        Some((_, team)) => team,
        None => choose_team(&policy, args.team.as_deref())?,
    };
    let Subject { image, host, url, branch, path, secret, credential, uid } = args.subject;
    let question = (image.map(Question::Image))
        .or(host.map(|host| Question::Host(host, args.address)))
        .or(url.map(|url| Question::Request(args.method, url, args.address)))
        .or(branch.map(Question::Branch))
        .or(path.map(Question::Path))
        .or(secret.map(Question::Secret))
        .or(credential.map(Question::Credential))
        .or(uid.map(|uid| Question::Caller(uid, args.gid)));
    let question = question.ok_or(Failure::Usage("ask a question"))?;
    let answer = match connection {
        Some((connection, _)) => review::explain_on(connection, team, &question),
        None => review::explain(team, &question),
    };
    if args.json {
        terminal::print_json(&answer)?;
    } else {
        let verdict = if answer.allowed { "allowed" } else { "refused" };
        let notes = answer.notes.into_iter().map(|note| ["note".into(), note]);
        terminal::print(&table([[verdict.into(), answer.rule]].into_iter().chain(notes)))?;
    }
    Ok(status(answer.allowed))
}
