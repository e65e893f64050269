//! A run's progress on stderr: a line for each step, and the steps' own output between them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sandstep_interpreter::Observer;
use sandstep_protocol::ClientError;
use sandstep_workflow::spec::NodeType;
use sandstep_workflow::{Data, Status, Step, Visit};

use crate::terminal::{self, shortened};

const DETAIL_WIDTH: usize = 200;
/// Room for the cause of a failure and its remedy.
const FAILURE_WIDTH: usize = 600;
const NOBODY: u64 = 0;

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
        Self { quiet, inbox, mid_line: NOBODY.into() }
    }

    /// Says something about a step.
    pub fn say(&self, visit: &Visit, what: &str) {
        if !self.quiet {
            self.mid_line.store(NOBODY, Ordering::Relaxed);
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
    let output = |key| step.output.as_ref()?.get(key);
    let text = match (&step.error, &step.signal, &step.question) {
        (Some(error), ..) => error.clone(),
        (_, Some(name), _) => format!("signal {name}"),
        (.., Some(question)) => {
            question.answers.iter().fold(question.title.clone(), |text, answer| {
                format!("{text}; {}", crate::inbox::said(answer))
            })
        }
        _ if step.visit.node_type == NodeType::FanOut => {
            let counts = ["succeeded", "failed", "skipped"]
                .map(|key| Some(format!("{} {key}", output(key)?)));
            counts.into_iter().flatten().collect::<Vec<_>>().join(", ")
        }
        _ => {
            let pushed =
                output("committedSha").and_then(|sha| Some(format!("; pushed {}", sha.as_str()?)));
            let said = ["summary", "text", "reason", "status"].map(|key| output(key)?.as_str());
            let summary = said.into_iter().flatten().next().map(String::from);
            summary
                .into_iter()
                .chain(pushed)
                .chain(output("result").map(ToString::to_string))
                .collect()
        }
    };
    let has_failed = step.error.is_some() || matches!(output("passed"), Some(Data::Bool(false)));
    shortened(&text, if has_failed { FAILURE_WIDTH } else { DETAIL_WIDTH })
}

/// A step's status and detail, if they are worth a line.
pub fn news(step: &Step) -> Option<String> {
    // These take no time, and a wide fan-out has thousands.
    let is_instant =
        matches!(step.visit.node_type, NodeType::Set | NodeType::Cond | NodeType::Terminate);
    if is_instant && step.status.is_success() && !step.visit.branch.is_empty() {
        return None;
    }
    let mut line = step.status.to_string().to_lowercase().replace('_', " ");
    if step.status == Status::Waiting {
        line += &format!(" until {}", terminal::moment(step.deadline_ms));
    }
    line.extend(Some(detail(step)).filter(|text| !text.is_empty()).map(|text| format!(": {text}")));
    Some(line)
}

impl Observer for Progress {
    fn step(&self, step: &Step) {
        if !self.quiet
            && let Some(news) = news(step)
        {
            let asks = step.status == Status::Waiting && step.question.is_some();
            let hint = if asks { format!("; to see it: {}", self.inbox) } else { String::new() };
            self.say(&step.visit, &(news + &hint));
        }
    }

    fn output(&self, visit: &Visit, text: &str) {
        if self.quiet {
            return;
        }
        let name = shortened(&visit.name(), DETAIL_WIDTH);
        let mut shown = String::new();
        for piece in text.split_inclusive('\n') {
            let writer = if piece.ends_with('\n') { NOBODY } else { visit.number };
            match self.mid_line.swap(writer, Ordering::Relaxed) {
                NOBODY => shown.extend([&name, " | ", piece]),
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
