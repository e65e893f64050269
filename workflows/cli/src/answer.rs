//! The flags of the `answer` command, and how they select one of a run's open questions.

use std::path::{Path, PathBuf};

use nix::unistd::{User, getuid};
use sandstep_approval::PatchToPush;
use sandstep_policy::{Branch, quote};
use sandstep_protocol::Json;
use sandstep_workflow::spec::FieldKind;
use sandstep_workflow::{Answer, AnswerError, Ask, Data, Number, Question, Reply, Step};

use crate::{CliError, signing, values};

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
    /// Who is answering, in a run that asks for no signature [default: your user name]
    #[arg(long = "as", value_name = "NAME")]
    by: Option<String>,
    /// Sign with this SSH key: a private key, or the public key of one in your agent
    #[arg(long, value_name = "KEY")]
    sign: Option<PathBuf>,
    /// The branch that your signature lets the patch be pushed to [default: the one that inbox shows]
    #[arg(long, value_name = "BRANCH", requires = "sign", value_parser = Branch::parse)]
    push_branch: Option<Branch>,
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
    /// Whether `--as` was given.
    pub fn has_name(&self) -> bool {
        self.by.is_some()
    }

    /// The step that the flags mean, of those that wait in a run, and the answer for it.
    pub fn read<'a>(
        self,
        run: &str,
        waits: impl Iterator<Item = &'a Step>,
    ) -> Result<(u64, Answer), CliError> {
        let (number, question) = open_question(run, waits, self.question.as_deref())?;
        if question.challenge.is_some() && self.sign.is_none() {
            return Err(AnswerError::Unsigned.into());
        }
        if question.challenge.is_some() && self.by.is_some() {
            return Err(CliError::Usage("in this run the key says who answers; leave out --as"));
        }
        let by = self.by.unwrap_or_else(user_name);
        let mut answer = Answer::new(by, self.reply.read(question)?, self.comment);
        // The run itself would take a misspelt option, and go on as if nobody had answered.
        question.check_reply(&answer)?;
        if let Some(key) = &self.sign {
            sign(&mut answer, question, key, self.push_branch.as_ref())?;
        }
        Ok((number, answer))
    }
}

/// The run checks one signature, and the runner the other. Each is made only if it has a use.
fn sign(
    answer: &mut Answer,
    question: &Question,
    key: &Path,
    push_branch: Option<&Branch>,
) -> Result<(), CliError> {
    let patch = question.patch.as_ref();
    let target = patch.and_then(|patch| patch.target.as_ref());
    let is_about_a_push = target.is_some() && matches!(question.ask, Ask::Approval { .. });
    if question.challenge.is_none() && !is_about_a_push {
        return Err(CliError::Usage(
            "nothing would check that signature: the run has no --approvers, and this is no \
             approval of a patch",
        ));
    }
    if let Some(claim) = question.claim(answer) {
        answer.signature = Some(signing::sign(key, &claim)?);
    }
    if let (Reply::Approve, Some(patch), Some(target)) = (&answer.reply, patch, target) {
        let patch = PatchToPush {
            job_id: &patch.job_id,
            patch_sha256: &patch.sha256,
            connection: &target.connection,
            branch: push_branch.map_or(target.branch.as_str(), Branch::as_str),
        };
        answer.push_signature = Some(signing::sign_push(key, patch)?);
    }
    Ok(())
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
        Some(FieldKind::Number) => Number::parse(text.trim()).map(Data::Number),
        Some(FieldKind::Boolean) => text.trim().to_ascii_lowercase().parse().ok().map(Data::Bool),
        _ => None,
    };
    value.unwrap_or_else(|| text.into())
}
