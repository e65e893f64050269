//! The answers to the workflow's queries: `status`, and `news`, which is the run's progress lines.

use std::collections::VecDeque;

use sandstep_workflow::{Machine, Step, Visit};
use sandstep_workflow_cli::terminal::shortened;
use sandstep_workflow_cli::{RunReport, progress};
use serde::{Deserialize, Serialize};

use crate::payload;

const MAX_KEPT_NEWS: usize = 500;
const REMARK_WIDTH: usize = 300;
/// Of the waiting steps in one answer. The rest of a payload is for the id and the name.
const WAITING_BYTES: usize = payload::MAX_BYTES - 100_000;

/// The answer to `status`.
#[derive(Serialize, Deserialize)]
pub struct Overview {
    #[serde(flatten)]
    pub run_report: RunReport,
    pub workflow: String,
    /// The steps that wait for a signal or a person: the oldest, as many as fit.
    pub waiting: Vec<Step>,
}

impl Overview {
    pub fn of(run_report: RunReport, machine: &Machine) -> Self {
        let mut room = WAITING_BYTES;
        let waits = machine.waits().filter(|_| !run_report.status.is_final());
        let fitting = waits.cloned().map_while(|mut step| {
            if size(&step) > room
                && let Some(question) = &mut step.question
            {
                question.content = Some("(its content is too large to show here)".into());
            }
            room = room.checked_sub(size(&step))?;
            Some(step)
        });
        Self { waiting: fitting.collect(), workflow: machine.spec().name().to_owned(), run_report }
    }
}

fn size(step: &Step) -> usize {
    payload::write(step).map_or(usize::MAX, |value| payload::size(&value) + 1)
}

/// An item of the answer to `news`: a line of the run's progress.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct News {
    pub number: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<Visit>,
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_id: Option<String>,
    /// The machine whose runner has that job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
}

/// The latest news. It is rebuilt by a replay, and stored only when a new history begins.
#[derive(Default)]
pub struct NewsFeed {
    count: u64,
    latest: VecDeque<News>,
}

impl NewsFeed {
    pub fn resume(count: u64, latest: Vec<News>) -> Self {
        Self { count, latest: latest.into() }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn after(&self, number: u64) -> Vec<&News> {
        self.latest.iter().filter(|news| news.number > number).collect()
    }

    pub fn step(&mut self, step: &Step) {
        if let Some(text) = progress::status_line(step) {
            let job_id = step.job_id.as_deref().map(|id| shortened(id, REMARK_WIDTH));
            self.add(News { step: Some(step.visit.clone()), text, job_id, ..News::default() });
        }
    }

    pub fn remark(&mut self, text: &str) {
        self.add(News { text: shortened(text, REMARK_WIDTH), ..News::default() });
    }

    /// Says where a step that has just ended ran.
    pub fn locate(&mut self, step: u64, machine: Option<String>) {
        let is_of_step = |news: &&mut News| news.step.as_ref().is_some_and(|of| of.number == step);
        if let Some(news) = self.latest.iter_mut().rev().find(is_of_step) {
            news.machine = machine;
        }
    }

    fn add(&mut self, news: News) {
        self.count += 1;
        if self.latest.len() == MAX_KEPT_NEWS {
            self.latest.pop_front();
        }
        self.latest.push_back(News { number: self.count, ..news });
    }
}
