//! Open questions, as people read them.

use sandstep_workflow::{Answer, Ask, Data, Question, Reply, Step};
use serde::Serialize;
use serde_json::json;

use crate::ConsoleError;
use crate::terminal::{self, one_line};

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
    pub command: String,
}

/// Prints them on stdout.
pub fn print(open: &[Item], as_json: bool) -> Result<(), ConsoleError> {
    let items = open.iter().filter_map(|item| Some(show(item, item.step.question.as_ref()?)));
    match open.is_empty() {
        _ if as_json => terminal::print_json(&json!({"questions": open})),
        true => terminal::print("Nothing is waiting for an answer.\n"),
        false => terminal::print(&items.collect::<Vec<_>>().join("\n")),
    }
}

/// Who answered what, and why.
pub fn said(answer: &Answer) -> String {
    let what = match &answer.reply {
        Reply::Approve => "approved".into(),
        Reply::Reject => "rejected".into(),
        Reply::RequestChanges => "requested changes".into(),
        Reply::Choose(value) => format!("chose {value}"),
        Reply::Form(answers) => format!("answered {answers}"),
        Reply::Reviewed => "reviewed".into(),
    };
    format!(
        "{} {what}{}",
        answer.by,
        answer.note().map(|note| format!(": {note}")).unwrap_or_default()
    )
}

fn show(item: &Item, question: &Question) -> String {
    let visit = &item.step.visit;
    let head = format!("{} ({}, {})", question.title, item.workflow, visit.name());
    let mut lines = vec![format!("open until {}", terminal::moment(item.step.deadline_ms))];
    let content = question.content.as_ref().map(|content| match content {
        Data::Text(text) => text.to_string(),
        other => serde_json::to_string_pretty(other).unwrap_or_default(),
    });
    // Quoted, so that a step's text cannot pass for a line of ours.
    let quoted = question.description.iter().chain(&content).flat_map(|text| text.lines());
    lines.extend(quoted.map(|line| format!("> {}", line.replace('\t', "    "))));
    lines.extend(question.answers.iter().map(said));
    // By number, which a later visit to the same node does not share.
    lines.push(format!("{} {}", item.command, visit.number));
    lines.extend(flags(question).iter().map(|flag| format!("  {flag}")));
    let lines = lines.iter().map(|line| format!("  {}\n", terminal::spelt_out(line)));
    format!("{}\n{}", one_line(&head), lines.collect::<String>())
}

fn flags(question: &Question) -> Vec<String> {
    let quote = |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned();
    match &question.ask {
        Ask::Approval { approvers, may_request_changes } => {
            let approve = format!("--approve  ({} of {approvers} so far)", question.answers.len());
            let changes = may_request_changes.then(|| "--request-changes --comment TEXT".into());
            [approve, "--reject --comment TEXT".into()].into_iter().chain(changes).collect()
        }
        Ask::Decision { options } => options
            .iter()
            .map(|choice| format!("--choose {}  ({})", quote(&choice.value), &*choice.label))
            .collect(),
        Ask::Input { fields } => Vec::from_iter(fields.iter().map(|field| {
            let need = if field.required { "required" } else { "optional" };
            format!(
                "--field {}=VALUE  ({}; {need}; {})",
                quote(&field.key),
                &*field.label,
                field.wants()
            )
        })),
        Ask::Review => vec!["--reviewed [--comment TEXT]".into()],
    }
}
