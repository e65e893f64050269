//! One run step by step, as `runs ID` prints it. Every value in it may come from a hostile step.

use std::collections::HashMap;
use std::iter::once;

use jiff::Timestamp;
use sandstep_interpreter::Entry;
use sandstep_workflow::{Condition, Data, Fields, Status, Trace, Values};
use serde::Serialize;

use crate::CliError;
use crate::progress::detail;
use crate::table::table;
use crate::terminal::{self, shortened};

const TEXT_WIDTH: usize = 400;
const NAME_WIDTH: usize = 100;
/// How many of a step's inputs, or of a condition's operands, the text shows.
const MAX_VALUES: usize = 20;

/// What a host knows of a run without replaying it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Heading {
    /// Its id.
    pub id: String,
    /// Its spec's name.
    pub name: String,
    /// Where it stands.
    pub status: Status,
    /// On the local host, whether a process is driving it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driven: Option<bool>,
    /// When it began.
    pub created_at: Timestamp,
    /// When it last changed.
    pub updated_at: Timestamp,
    /// Its result, once it has ended.
    pub result: Option<Data>,
    /// The failure that ended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// A run, with what its trace adds.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunView<'a> {
    #[serde(flatten)]
    heading: Heading,
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<&'a Data>,
    #[serde(skip_serializing_if = "Option::is_none")]
    branch: Option<&'a str>,
    stubbed: bool,
    retried_after: &'a [u64],
    steps: Vec<StepView<'a>>,
    conditions: &'a [Condition],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StepView<'a> {
    #[serde(flatten)]
    entry: Entry,
    #[serde(skip_serializing_if = "Option::is_none")]
    inputs: Option<&'a Fields>,
    #[serde(skip_serializing_if = "Option::is_none")]
    missing_inputs: Option<&'a Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    omitted_inputs: Option<&'a Vec<String>>,
    #[serde(skip)]
    resolved: Option<&'a Values>,
}

/// A status, with a word if the run needs to be resumed.
pub fn status_text(status: Status, driven: bool) -> String {
    let is_parked = !status.is_final() && !driven;
    format!("{status}{}", if is_parked { " (parked)" } else { "" })
}

impl<'a> RunView<'a> {
    /// A run whose trace is empty shows only its heading and its steps.
    pub fn new(heading: Heading, entries: Vec<Entry>, trace: &'a Trace) -> Self {
        let steps = entries.into_iter().map(|entry| {
            let resolved = trace.inputs.get(&entry.step.visit.number);
            StepView {
                entry,
                inputs: resolved.map(|inputs| &inputs.values),
                missing_inputs: resolved.map(|inputs| &inputs.missing).filter(|it| !it.is_empty()),
                omitted_inputs: resolved.map(|inputs| &inputs.omitted).filter(|it| !it.is_empty()),
                resolved,
            }
        });
        let requested = |key| trace.request.as_ref().and_then(|request| request.get(key));
        Self {
            heading,
            input: requested("payload"),
            branch: requested("branch").and_then(Data::as_str),
            stubbed: trace.is_stubbed,
            retried_after: &trace.retried_after,
            steps: steps.collect(),
            conditions: &trace.conditions,
        }
    }

    /// Prints it on stdout.
    pub fn print(&self, json: bool) -> Result<(), CliError> {
        if json {
            return terminal::print_json(self);
        }
        terminal::print(&format!("{}\n{}", self.facts(), self.step_lines()))
    }

    fn facts(&self) -> String {
        let Heading { id, name, status, driven, created_at, result, error, .. } = &self.heading;
        let text = |text: &str| shortened(text, TEXT_WIDTH);
        let facts = [
            ("run", Some(text(id))),
            ("workflow", Some(text(name))),
            ("status", Some(status_text(*status, driven.unwrap_or(true)))),
            ("started", Some(format!("{created_at:.0}"))),
            ("stubbed", self.stubbed.then(|| "yes: no step did any work".to_owned())),
            ("branch", self.branch.map(text)),
            ("input", self.input.map(json_text)),
            ("result", result.as_ref().map(json_text)),
            ("error", error.as_deref().map(text)),
        ];
        let line = |(name, value): (&str, Option<String>)| Some(format!("{name:<8}  {}\n", value?));
        facts.into_iter().filter_map(line).collect()
    }

    /// The table of steps, with what the trace adds indented under each row.
    fn step_lines(&self) -> String {
        let mut notes: HashMap<u64, String> = HashMap::new();
        for step in &self.steps {
            let inputs = step.resolved.map(|inputs| value_lines(inputs, 6)).unwrap_or_default();
            notes.insert(step.entry.step.visit.number, inputs);
        }
        for condition in self.conditions {
            notes.entry(condition.after_step).or_default().push_str(&condition_lines(condition));
        }
        for number in self.retried_after {
            notes.entry(*number).or_default().push_str("      (the run failed, and was retried)\n");
        }
        let head =
            ["STEP", "NODE", "TYPE", "ATTEMPT", "STATUS", "TOOK", "DETAIL"].map(String::from);
        let rows = table(once(head).chain(self.steps.iter().map(|step| row(&step.entry))));
        // A flow can test a condition before its first step.
        let numbers = once(0).chain(self.steps.iter().map(|step| step.entry.step.visit.number));
        let mut lines = String::new();
        for (row, number) in rows.split_inclusive('\n').zip(numbers) {
            lines.push_str(row);
            lines.extend(notes.remove(&number));
        }
        lines
    }
}

fn row(Entry { step, began_at, updated_at }: &Entry) -> [String; 7] {
    let took = format!("{:.1}s", updated_at.duration_since(*began_at).as_secs_f64());
    [
        step.visit.number.to_string(),
        step.visit.name(),
        step.visit.node_type.to_string(),
        step.visit.attempt.to_string(),
        step.status.to_string(),
        if step.status.is_final() { took } else { "-".into() },
        detail(step),
    ]
}

fn condition_lines(condition: &Condition) -> String {
    let Condition { branch, node, expression, value, operands, .. } = condition;
    let name = shortened(&format!("{branch}{node}"), NAME_WIDTH);
    let value = value.map_or("an error".to_owned(), |value| value.to_string());
    let expression = shortened(expression, TEXT_WIDTH);
    format!("      {name} is {value}: {expression}\n{}", value_lines(operands, 8))
}

fn value_lines(values: &Values, indent: usize) -> String {
    let Values { values, missing, omitted } = values;
    let count = values.len() + missing.len() + omitted.len();
    let kept = values.iter().map(|(name, value)| (&**name, format!("= {}", json_text(value))));
    let missing = missing.iter().map(|name| (&**name, "has no value".to_owned()));
    let omitted = omitted.iter().map(|name| (&**name, "is too large to show".to_owned()));
    let mut lines = String::new();
    for (name, what) in missing.chain(kept).chain(omitted).take(MAX_VALUES) {
        lines += &format!("{:indent$}{} {what}\n", "", shortened(name, NAME_WIDTH));
    }
    if count > MAX_VALUES {
        lines += &format!("{:indent$}and {} more, which --json shows\n", "", count - MAX_VALUES);
    }
    lines
}

/// The start of a value's JSON. Its spaces stay as they are, since a stray one may be the fault.
fn json_text(value: &Data) -> String {
    let text = value.to_string();
    match text.char_indices().nth(TEXT_WIDTH) {
        Some((end, _)) => format!("{}… ({} bytes)", terminal::escape_all(&text[..end]), text.len()),
        None => terminal::escape_all(&text),
    }
}
