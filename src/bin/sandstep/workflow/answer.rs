//! `sandstep answer`.

use std::process::ExitCode;

use nix::unistd::{User, getuid};
use sandstep_interpreter::{Run, StoreError};
use sandstep_protocol::Json;
use sandstep_workflow::spec::FieldKind;
use sandstep_workflow::{Answer, Ask, Data, Event, Question, Refusal, Reply};

use super::run_dir::RunDir;
use super::session;
use crate::failure::Failure;
use crate::values;

#[derive(clap::Args)]
pub struct Args {
    /// The run's id, or its first digits
    id: String,
    /// The question's step number, or its node, such as each[2]/approve [default: the only one]
    question: Option<String>,
    /// Why, or a review's note. A rejection and a request for changes need one
    #[arg(long, value_name = "TEXT", visible_alias = "reason")]
    comment: Option<String>,
    /// Who is answering [default: your user name]
    #[arg(long = "as", value_name = "NAME")]
    by: Option<String>,
    #[command(flatten)]
    runs: RunDir,
    #[command(flatten)]
    reply: ReplyArgs,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
#[command(next_help_heading = "The answer")]
struct ReplyArgs {
    /// Approve
    #[arg(long)]
    approve: bool,
    /// Reject
    #[arg(long)]
    reject: bool,
    /// Send it back for changes, where the node allows that
    #[arg(long)]
    request_changes: bool,
    /// Choose the option with this value
    #[arg(long, value_name = "VALUE")]
    choose: Option<String>,
    /// Fill in a field of the form [repeatable]
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::pair)]
    field: Vec<(String, String)>,
    /// Fill in the whole form: a JSON object, @FILE, or @- for stdin
    #[arg(long, value_name = "JSON", value_parser = values::json)]
    form: Option<Json>,
    /// Say that you have read the content
    #[arg(long)]
    reviewed: bool,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let mut run = args.runs.load(&args.id)?;
    // Without a name, the answer could land on a question that a deadline has only just opened.
    if args.question.is_some() {
        run.advance(Vec::new())?;
    }
    let (number, question) = open_question(&run, args.question.as_deref())?;
    let by = args.by.unwrap_or_else(user_name);
    let answer = Answer { by, reply: args.reply.read(question)?, comment: args.comment };
    // The run itself would take a misspelt option, and go on as if nobody had answered.
    question.check(&answer).map_err(|error| StoreError::Refused(error.into()))?;
    run.advance(vec![Event::Answer(number, answer)])?;
    session::acknowledge(&run, &args.runs)
}

fn user_name() -> String {
    User::from_uid(getuid())
        .ok()
        .flatten()
        .map_or_else(|| format!("uid {}", getuid()), |user| user.name)
}

fn open_question<'a>(run: &'a Run, wanted: Option<&str>) -> Result<(u64, &'a Question), Failure> {
    if let Some(ending) = run.machine().ending() {
        return Err(Failure::Store(Refusal::Ended(ending.status).into()));
    }
    let open =
        run.machine().waits().filter_map(|step| Some((&step.visit, step.question.as_ref()?)));
    let open: Vec<_> = open.collect();
    let named = open.iter().filter(|(visit, _)| {
        wanted.is_none_or(|wanted| wanted == visit.name() || wanted == visit.number.to_string())
    });
    match named.collect::<Vec<_>>()[..] {
        [(visit, question)] => Ok((visit.number, question)),
        _ if open.is_empty() => Err(Failure::NothingAsked(run.id().clone())),
        _ => Err(Failure::WhichQuestion(
            open.iter()
                .map(|(visit, _)| format!("{:?} ({})", visit.name(), visit.number))
                .collect(),
        )),
    }
}

impl ReplyArgs {
    fn read(self, question: &Question) -> Result<Reply, Failure> {
        Ok(match self {
            Self { approve: true, .. } => Reply::Approve,
            Self { reject: true, .. } => Reply::Reject,
            Self { request_changes: true, .. } => Reply::RequestChanges,
            Self { reviewed: true, .. } => Reply::Reviewed,
            Self { choose: Some(value), .. } => Reply::Choose(value),
            Self { form, field, .. } => {
                Reply::Form(super::data(form.as_ref())?.unwrap_or_else(|| {
                    Data::object(
                        field.iter().map(|(key, text)| (key.as_str(), typed(question, key, text))),
                    )
                }))
            }
        })
    }
}

/// A flag's text as the type of its field. What does not fit stays text, for the check to refuse.
fn typed(question: &Question, key: &str, text: &str) -> Data {
    let fields = if let Ask::Input { fields } = &question.ask { &fields[..] } else { &[] };
    let value = match fields.iter().find(|field| *field.key == *key).map(|field| field.kind) {
        Some(FieldKind::Number) => values::finite(text).ok().map(Data::Number),
        Some(FieldKind::Boolean) => text.trim().to_ascii_lowercase().parse().ok().map(Data::Bool),
        _ => None,
    };
    value.unwrap_or_else(|| text.into())
}
