//! The flags of the `answer` command, and how they select one of a run's open questions.

use nix::unistd::{User, getuid};
use sandstep_policy::quote;
use sandstep_protocol::Json;
use sandstep_workflow::spec::FieldKind;
use sandstep_workflow::{Answer, Ask, Data, Question, Reply, Step};

use crate::{CliError, values};

/// Leaves room for the number that follows a question's name in a list.
const NAME_CHARS: usize = 150;

// A doc comment here would become the command's description.
#[expect(missing_docs)]
#[derive(clap::Args)]
pub struct AnswerArgs {
    /// The question's step number, or its node, such as each[2]/approve [default: the only one]
    pub question: Option<String>,
    /// Why, or a review's note. A rejection and a request for changes need one
    #[arg(long, value_name = "TEXT", visible_alias = "reason")]
    comment: Option<String>,
    /// Who is answering [default: your user name]
    #[arg(long = "as", value_name = "NAME")]
    by: Option<String>,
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

impl AnswerArgs {
    /// The step that the flags mean, of those that wait in a run, and the answer for it.
    pub fn read<'a>(
        self,
        run: &str,
        waits: impl Iterator<Item = &'a Step>,
    ) -> Result<(u64, Answer), CliError> {
        let (number, question) = open_question(run, waits, self.question.as_deref())?;
        let by = self.by.unwrap_or_else(user_name);
        let answer = Answer { by, reply: self.reply.read(question)?, comment: self.comment };
        // The run itself would take a misspelt option, and go on as if nobody had answered.
        question.check(&answer)?;
        Ok((number, answer))
    }
}

fn user_name() -> String {
    User::from_uid(getuid())
        .ok()
        .flatten()
        .map_or_else(|| format!("uid {}", getuid()), |user| user.name)
}

fn open_question<'a>(
    run: &str,
    waits: impl Iterator<Item = &'a Step>,
    wanted: Option<&str>,
) -> Result<(u64, &'a Question), CliError> {
    let mut open = Vec::new();
    let mut matching = Vec::new();
    for step in waits {
        let Some(question) = &step.question else { continue };
        let visit = &step.visit;
        open.push(format!("{:?} ({})", quote(visit.name()).up_to(NAME_CHARS), visit.number));
        if wanted.is_none_or(|wanted| wanted == visit.name() || wanted == visit.number.to_string())
        {
            matching.push((visit.number, question));
        }
    }
    if open.is_empty() {
        return Err(CliError::NothingAsked(run.to_owned()));
    }
    match matching[..] {
        [only] => Ok(only),
        _ => Err(CliError::WhichQuestion(open)),
    }
}

impl ReplyArgs {
    fn read(self, question: &Question) -> Result<Reply, CliError> {
        Ok(match self {
            Self { approve: true, .. } => Reply::Approve,
            Self { reject: true, .. } => Reply::Reject,
            Self { request_changes: true, .. } => Reply::RequestChanges,
            Self { reviewed: true, .. } => Reply::Reviewed,
            Self { choose: Some(value), .. } => Reply::Choose(value),
            Self { form, field: fields, .. } => {
                if let Some(whole_form) = values::data(form.as_ref())? {
                    return Ok(Reply::Form(whole_form));
                }
                let entries = fields
                    .iter()
                    .map(|(key, text)| (key.as_str(), field_value(question, key, text)));
                Reply::Form(Data::object(entries))
            }
        })
    }
}

/// A flag's text as the type of its field. What does not fit stays text, for the check to refuse.
fn field_value(question: &Question, key: &str, text: &str) -> Data {
    let fields = if let Ask::Input { fields } = &question.ask { &fields[..] } else { &[] };
    let value = match fields.iter().find(|field| *field.key == *key).map(|field| field.kind) {
        Some(FieldKind::Number) => values::finite(text).ok().map(Data::Number),
        Some(FieldKind::Boolean) => text.trim().to_ascii_lowercase().parse().ok().map(Data::Bool),
        _ => None,
    };
    value.unwrap_or_else(|| text.into())
}
