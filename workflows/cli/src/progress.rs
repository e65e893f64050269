//! A run's progress on stderr: a line for each step, and the steps' own output between them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sandstep_interpreter::Observer;
use sandstep_protocol::ClientError;
use sandstep_workflow::spec::NodeType;
use sandstep_workflow::{Data, Status, Step, Visit};

use crate::inbox::describe_answer;
use crate::terminal::{self, shortened};

const DETAIL_WIDTH: usize = 200;
/// Room for the cause of a failure and its remedy.
const FAILURE_WIDTH: usize = 600;
/// The value of `mid_line` when no line is unfinished. Steps are numbered from 1.
const NO_STEP: u64 = 0;

/// Prints what it observes.
pub struct Progress {
    quiet: bool,
    inbox: String,
    /// The step whose line of output is unfinished.
    mid_line: AtomicU64,
}

impl Progress {
    /// `inbox` is the command that shows this run's questions.
    pub fn new(quiet: bool, inbox: String) -> Self {
        Self { quiet, inbox, mid_line: NO_STEP.into() }
    }

    /// Says something about a step.
    pub fn say(&self, visit: &Visit, what: &str) {
        if !self.quiet {
            self.mid_line.store(NO_STEP, Ordering::Relaxed);
            let attempt = if visit.attempt > 1 {
                format!(", attempt {}", visit.attempt)
            } else {
                String::new()
            };
            terminal::note(format_args!(
                "{}{attempt}: {what}",
                shortened(&visit.name(), DETAIL_WIDTH)
            ));
        }
    }
}

/// What there is to say of a step beyond its status, on one line.
pub fn detail(step: &Step) -> String {
    let text = if let Some(error) = &step.error {
        error.clone()
    } else if let Some(name) = &step.signal {
        format!("signal {name}")
    } else if let Some(question) = &step.question {
        let mut parts = vec![question.title.clone()];
        parts.extend(question.answers.iter().map(describe_answer));
        parts.join("; ")
    } else if step.visit.node_type == NodeType::FanOut {
        branch_counts(step)
    } else {
        output_summary(step)
    };
    let has_failed =
        step.error.is_some() || matches!(output_field(step, "passed"), Some(Data::Bool(false)));
    shortened(&text, if has_failed { FAILURE_WIDTH } else { DETAIL_WIDTH })
}

fn output_field<'a>(step: &'a Step, key: &str) -> Option<&'a Data> {
    step.output.as_ref()?.get(key)
}

fn branch_counts(fan_out: &Step) -> String {
    let mut counts = Vec::new();
    for key in ["succeeded", "failed", "skipped"] {
        if let Some(count) = output_field(fan_out, key) {
            counts.push(format!("{count} {key}"));
        }
    }
    counts.join(", ")
}

fn output_summary(step: &Step) -> String {
    let text_field = |key| output_field(step, key)?.as_str();
    let first_text = ["summary", "text", "reason", "status"].into_iter().find_map(text_field);
    let mut summary = first_text.unwrap_or_default().to_owned();
    if let Some(sha) = text_field("committedSha") {
        summary += &format!("; pushed {sha}");
    }
    if let Some(result) = output_field(step, "result") {
        let label = if summary.is_empty() { "" } else { "; result " };
        summary += &format!("{label}{result}");
    }
    summary
}

/// A step's status and detail, if they are worth a line.
pub fn status_line(step: &Step) -> Option<String> {
    // These take no time, and a wide fan-out has thousands.
    let is_instant =
        matches!(step.visit.node_type, NodeType::Set | NodeType::Cond | NodeType::Terminate);
    if is_instant && step.status.is_success() && !step.visit.branch.is_empty() {
        return None;
    }
    let mut line = step.status.to_string().to_lowercase().replace('_', " ");
    if step.status == Status::Waiting {
        line += &format!(" until {}", terminal::format_deadline(step.deadline_ms));
    }
    let detail = detail(step);
    if !detail.is_empty() {
        line += &format!(": {detail}");
    }
    Some(line)
}

impl Observer for Progress {
    fn step(&self, step: &Step) {
        if !self.quiet
            && let Some(status_line) = status_line(step)
        {
            let asks = step.status == Status::Waiting && step.question.is_some();
            let hint = if asks { format!("; to see it: {}", self.inbox) } else { String::new() };
            self.say(&step.visit, &(status_line + &hint));
        }
    }

    fn output(&self, visit: &Visit, text: &str) {
        if self.quiet {
            return;
        }
        let name = shortened(&visit.name(), DETAIL_WIDTH);
        let mut shown = String::new();
        for piece in text.split_inclusive('\n') {
            let writer = if piece.ends_with('\n') { NO_STEP } else { visit.number };
            match self.mid_line.swap(writer, Ordering::Relaxed) {
                NO_STEP => shown.extend([&name, " | ", piece]),
                same if same == visit.number => shown.push_str(piece),
                _ => shown.extend(["\n", &name, " | ", piece]),
            }
        }
        terminal::echo(&shown);
    }

    fn retry(&self, visit: &Visit, cause: &str, pause: Duration) {
        let cause = shortened(cause, DETAIL_WIDTH);
        self.say(visit, &format!("will ask again in {:.1} s: {cause}", pause.as_secs_f64()));
    }

    fn delay(&self, visit: &Visit, cause: &ClientError) {
        self.say(
            visit,
            &format!("will be sent again: {}", shortened(&cause.to_string(), DETAIL_WIDTH)),
        );
    }
}
