//! The output of the `inbox` command: each open question, with the commands that answer it.

use sandstep_workflow::spec::Field;
use sandstep_workflow::{Answer, Ask, Data, Question, Reply, Step};
use serde::Serialize;
use serde_json::json;

use crate::terminal::{self, shortened};
use crate::{CliError, Hint, patch_preview};

/// How much is shown of a title, a name or a label. What is to be reviewed is shown whole.
const LABEL_WIDTH: usize = 200;

/// A question that is open.
#[derive(Serialize)]
pub struct Item<'a> {
    /// The run that asks.
    pub run: &'a str,
    /// Its spec's name.
    pub workflow: &'a str,
    /// The step that waits.
    #[serde(flatten)]
    pub step: &'a Step,
    /// The start of a command line that answers for this run.
    #[serde(skip)]
    pub command: Hint,
    /// A command line that prints the whole of the patch that the question shows.
    #[serde(rename = "patchCommand", skip_serializing_if = "Option::is_none")]
    pub patch_command: Option<String>,
}

/// Prints them on stdout.
pub fn print(open: &[Item], as_json: bool) -> Result<(), CliError> {
    if as_json {
        return terminal::print_json(&json!({"questions": open}));
    }
    if open.is_empty() {
        return terminal::print("Nothing is waiting for an answer.\n");
    }
    let items = open.iter().filter_map(|item| Some(show(item, item.step.question.as_ref()?)));
    terminal::print(&items.collect::<Vec<_>>().join("\n"))
}

/// Who answered what, and why.
pub fn describe_answer(answer: &Answer) -> String {
    let what = match &answer.reply {
        Reply::Approve => "approved".into(),
        Reply::Reject => "rejected".into(),
        Reply::RequestChanges => "requested changes".into(),
        Reply::Choose(value) => format!("chose {value}"),
        Reply::Form(answers) => format!("answered {answers}"),
        Reply::Reviewed => "reviewed".into(),
    };
    format!(
        "{} {what}{}{}",
        answer.by,
        if answer.signature.is_some() { " (signed)" } else { "" },
        answer.note().map(|note| format!(": {note}")).unwrap_or_default()
    )
}

fn show(item: &Item, question: &Question) -> String {
    let visit = &item.step.visit;
    let title = shortened(&question.title, LABEL_WIDTH);
    let workflow = shortened(item.workflow, LABEL_WIDTH);
    let node = shortened(&visit.name(), LABEL_WIDTH);
    let mut lines =
        vec![format!("open until {}", terminal::format_deadline(item.step.deadline_ms))];
    let content = question.content.as_ref().map(|content| match content {
        Data::Text(text) => text.to_string(),
        other => serde_json::to_string_pretty(other).unwrap_or_default(),
    });
    // Quoted, so that a step's text cannot pass for a line of ours.
    let quoted = question.description.iter().chain(&content).flat_map(|text| text.lines());
    lines.extend(quoted.map(|line| format!("> {}", line.replace('\t', "    "))));
    let mut closing = Vec::from_iter(question.answers.iter().map(describe_answer));
    // The step is named by its number, since a later visit to the same node has the same name.
    let mut command = item.command.clone().argument(visit.number);
    if question.challenge.is_some() {
        closing.push("an answer must be signed; put your SSH key's file in place of KEY".into());
        command = command.option("--sign", "KEY");
    }
    closing.extend(ways_to_answer(question, &command));
    let escaped = |lines: Vec<String>| lines.into_iter().map(|line| terminal::escape_all(&line));
    let lines = escaped(lines).chain(patch_lines(item, question)).chain(escaped(closing));
    let lines = lines.map(|line| format!("  {line}\n"));
    format!("{title} ({workflow}, {node})\n{}", lines.collect::<String>())
}

fn patch_lines(item: &Item, question: &Question) -> Vec<String> {
    match (&question.patch, &question.patch_from) {
        (Some(patch), _) => patch_preview::lines(patch, item.patch_command.as_deref()),
        (None, Some(node)) => {
            vec![format!("there is no stored patch of {} to show", shortened(node, LABEL_WIDTH))]
        }
        (None, None) => Vec::new(),
    }
}

/// Each way has a line that says what it does, and then a whole command on a line of its own.
fn ways_to_answer(question: &Question, answer: &Hint) -> Vec<String> {
    let way = |what: &str, command: Hint| vec![format!("{what}:"), format!("  {command}")];
    let with = |flag| answer.clone().flag(flag);
    match &question.ask {
        Ask::Approval { approvers, may_request_changes } => {
            let approve = format!("to approve ({} of {approvers} so far)", question.answers.len());
            let mut lines = way(&approve, with("--approve"));
            lines.extend(way("to reject", with("--reject").option("--comment", "TEXT")));
            if *may_request_changes {
                let command = with("--request-changes").option("--comment", "TEXT");
                lines.extend(way("to request changes", command));
            }
            lines
        }
        Ask::Decision { options } => Vec::from_iter(options.iter().flat_map(|choice| {
            let what = format!("to choose {}", shortened(&choice.label, LABEL_WIDTH));
            way(&what, answer.clone().option("--choose", &*choice.value))
        })),
        Ask::Input { fields } => {
            let mut lines = Vec::from_iter(fields.iter().map(describe));
            lines.extend(way("to answer, with each VALUE filled in", fill_in(fields, answer)));
            lines
        }
        Ask::Review => {
            way("once you have read it (--comment TEXT adds a note)", with("--reviewed"))
        }
    }
}

fn describe(field: &Field) -> String {
    let need = if field.required { "required" } else { "optional" };
    let key = shortened(&field.key, LABEL_WIDTH);
    let label = shortened(&field.label, LABEL_WIDTH);
    let wants = shortened(&field.wants(), LABEL_WIDTH);
    format!("{key} ({label}; {need}; {wants})")
}

fn fill_in(fields: &[Field], answer: &Hint) -> Hint {
    // `--field` ends a key at its first equals sign.
    if fields.is_empty() || fields.iter().any(|field| field.key.contains('=')) {
        let form = Data::object(fields.iter().map(|field| (&*field.key, Data::from("VALUE"))));
        return answer.clone().option("--form", form.to_string());
    }
    fields.iter().fold(answer.clone(), |command, field| {
        command.option("--field", format!("{}=VALUE", &*field.key))
    })
}
