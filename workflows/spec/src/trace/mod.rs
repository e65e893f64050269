//! Why a run went the way it did: what each node was given, and what each condition came to.
//!
//! No host stores a trace. To get one, it replays the run through a state machine that has a
//! [`Tracer`]. So running costs nothing more, and the runs of earlier releases have traces too.

mod path;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use serde::Serialize;

pub(crate) use path::{Path, drawn_id};

use crate::spec::{Action, Kind};
use crate::{Command, Data, Expression, Fields, Rules, Spec, Status, Step, Task, Visit};

/// Branches share their values in memory, so the JSON of all of them can be far larger than the run.
const MAX_BYTES: usize = 64 << 20;
/// A value of up to this size is always kept.
const SMALL_BYTES: usize = 1024;

/// Collects a [`Trace`]. Its clones add to the same one.
#[derive(Clone, Debug, Default)]
pub struct Tracer(Arc<Mutex<Trace>>);

impl Tracer {
    /// What it has collected.
    pub fn take(&self) -> Trace {
        self.with(std::mem::take)
    }

    pub(crate) fn with<T>(&self, change: impl FnOnce(&mut Trace) -> T) -> T {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// What a run has done.
#[derive(Debug, Default)]
pub struct Trace {
    /// The run's spec, once the tracer has seen anything of the run.
    pub spec: Option<Arc<Spec>>,
    /// The `request` root, if the tracer saw the run start.
    pub request: Option<Data>,
    /// Its outputs came from stubs.
    pub is_stubbed: bool,
    /// Where it stands.
    pub status: Option<Status>,
    /// By number.
    pub steps: BTreeMap<u64, TimedStep>,
    /// What each step's bindings resolved to, by the step's number.
    pub inputs: BTreeMap<u64, Values>,
    /// In the order that they were evaluated.
    pub conditions: Vec<Condition>,
    /// For each retry, the number of the last step before it.
    pub retried_after: Vec<u64>,
    pub(crate) path: Path,
    /// The size of the values that are not small.
    kept_bytes: usize,
}

/// A step, with times in milliseconds since 1970.
#[derive(Clone, Debug)]
pub struct TimedStep {
    /// Its latest record.
    pub step: Step,
    /// When it began.
    pub began_ms: i64,
    /// When it last changed.
    pub updated_ms: i64,
}

/// Some values by name.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Values {
    /// Those that were kept.
    pub values: Fields,
    /// The names that led to no value.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
    /// The names of those that did not fit in the trace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub omitted: Vec<String>,
}

/// One evaluation of a condition.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The number of its own step. A flow's condition is no step, and has that of the latest one.
    pub after_step: u64,
    /// The branches that it is inside.
    pub branch: String,
    /// The node's id.
    pub node: String,
    /// As its author wrote it.
    pub expression: String,
    /// Whether it held. `None` if it could not be evaluated.
    pub value: Option<bool>,
    /// What the paths in it led to.
    pub operands: Values,
}

impl Trace {
    /// Takes in the commands that one event led to.
    pub(crate) fn observe(&mut self, spec: &Spec, commands: &[Command], now: i64) {
        for command in commands {
            match command {
                Command::Record(step) => {
                    let number = step.visit.number;
                    let began_ms = self.steps.get(&number).map_or(now, |earlier| earlier.began_ms);
                    let step = (**step).clone();
                    self.steps.insert(number, TimedStep { step, began_ms, updated_ms: now });
                }
                Command::Dispatch(task) => self.add_task(spec, task),
                _ => {}
            }
        }
    }

    fn add_task(&mut self, spec: &Spec, task: &Task) {
        self.inputs.entry(task.visit.number).or_default();
        for (name, value) in task.inputs.fields().into_iter().flatten() {
            self.add_input(&task.visit, name, Some(value.clone()));
        }
        for (name, value) in &task.env {
            self.add_input(&task.visit, &format!("env.{name}"), Some(value.as_str().into()));
        }
        if let Kind::Dispatch(action, handling) = &spec.nodes()[&task.visit.node].kind
            && !matches!(**action, Action::Eval(_))
        {
            let names = handling.inputs.iter().map(|(name, _)| name);
            for name in names.filter(|name| task.inputs.get(name).is_none()) {
                self.add_input(&task.visit, name, None);
            }
        }
    }

    pub(crate) fn add_input(&mut self, visit: &Visit, name: &str, value: Option<Data>) {
        if visit.number != Visit::GLUE {
            self.inputs.entry(visit.number).or_default().add(name, value, &mut self.kept_bytes);
        }
    }

    pub(crate) fn add_condition(
        &mut self,
        after_step: u64,
        visit: &Visit,
        expression: &Expression,
        context: &Data,
        rules: Rules,
    ) {
        let mut operands = Values::default();
        for (path, value) in expression.operands(context) {
            operands.add(&path, value, &mut self.kept_bytes);
        }
        let condition = Condition {
            after_step,
            branch: visit.branch.clone(),
            node: visit.node.clone(),
            expression: expression.text().to_owned(),
            value: expression.holds_under(context, rules).ok(),
            operands,
        };
        self.path.decided(visit, &condition);
        self.conditions.push(condition);
    }
}

impl Values {
    fn add(&mut self, name: &str, value: Option<Data>, kept_bytes: &mut usize) {
        let Some(value) = value else { return self.missing.push(name.to_owned()) };
        let (bytes, _) = value.extent();
        if bytes > SMALL_BYTES {
            if bytes > MAX_BYTES - *kept_bytes {
                return self.omitted.push(name.to_owned());
            }
            *kept_bytes += bytes;
        }
        self.values.insert(name.into(), value);
    }
}
