//! Runs that began in release 0.1.0, in which every number was a double.
//!
//! Such a run has compared rounded ids, and must go the same way whenever it is replayed. So it rounds
//! for the rest of its life: its start, its events, its spec's literals and its arithmetic.

use std::sync::Arc;

use serde_json::json;

use crate::expr::Term;
use crate::spec::{Action, Binding, Bindings, Human, Kind};
use crate::{Answer, Data, Event, Outcome, Reply, Rules, Spec};

/// How a run keeps its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Precision {
    /// Each is a double.
    Double,
    /// Integers of up to 64 bits are exact.
    Exact,
}

impl Rules {
    pub(crate) fn precision(self) -> Precision {
        if self == Self::V1 { Precision::Double } else { Precision::Exact }
    }
}

impl Precision {
    /// Rounds a number, if this precision asks for that. It does not look into a collection.
    pub(crate) fn limit(self, value: Data) -> Data {
        match (self, value) {
            (Self::Double, Data::Number(number)) => number.as_f64().into(),
            (_, value) => value,
        }
    }

    /// The same for every number in a value.
    pub(crate) fn of_data(self, value: Data) -> Data {
        if self == Self::Exact { value } else { rounded(&value) }
    }

    pub(crate) fn of_event(self, event: Event) -> Event {
        match event {
            Event::Finished(step, Outcome::Output(output)) => {
                Event::Finished(step, Outcome::Output(self.of_data(output)))
            }
            Event::Signal(name, payload) => Event::Signal(name, self.of_data(payload)),
            other => other,
        }
    }

    /// An answer is not rounded with its event, since its signature is of the digits as they came.
    pub(crate) fn of_answer(self, mut answer: Answer) -> Answer {
        if let Reply::Form(form) = &mut answer.reply {
            *form = self.of_data(form.clone());
        }
        answer
    }

    pub(crate) fn of_spec(self, mut spec: Arc<Spec>) -> Arc<Spec> {
        if self == Self::Double {
            let Spec { nodes, written, .. } = Arc::make_mut(&mut spec);
            nodes.values_mut().for_each(|node| node.kind.round());
            // A step that is under way must be sent to the runner again as it was sent before.
            for config in written.values_mut().filter_map(|node| node.get_mut("config")) {
                *config = json!(rounded(&config.take().into()));
            }
        }
        spec
    }
}

fn rounded(value: &Data) -> Data {
    match (value.items(), value.fields()) {
        (Some(items), _) => Data::list(items.iter().map(rounded)),
        (_, Some(fields)) => {
            Data::object(fields.iter().map(|(key, value)| (key.clone(), rounded(value))))
        }
        _ => Precision::Double.limit(value.clone()),
    }
}

impl Kind {
    fn round(&mut self) {
        match self {
            Self::Dispatch(action, handling) => {
                handling.inputs.round();
                if let Action::Eval(eval) = &mut **action {
                    eval.target.round();
                }
            }
            Self::Set(set) => set.values.round(),
            Self::Cond(cond) => cond.expr.round(),
            Self::FanOut(fan_out) => fan_out.over.round(),
            Self::Terminate(end) => end.result.round(),
            Self::Human(Human::Approval(approval), ..) => {
                approval.approver_count.iter_mut().for_each(Binding::round);
            }
            Self::Open(open) => {
                open.trigger.round();
                open.defaults.iter_mut().for_each(|(_, default)| default.round());
            }
            Self::Return(end) => end.value.round(),
            _ => {}
        }
    }
}

impl<K> Bindings<K> {
    fn round(&mut self) {
        self.values_mut().for_each(Binding::round);
    }
}

impl Binding {
    fn round(&mut self) {
        match self {
            Self::From(_, None) => {}
            Self::From(_, Some(value)) | Self::Literal(value) => *value = rounded(value),
            Self::Expr(expression) => expression.round(),
        }
    }
}

impl Term {
    pub(crate) fn round(&mut self) {
        match self {
            Self::Literal(value) => *value = rounded(value),
            Self::Context => {}
            Self::At(inner, ..)
            | Self::Field(inner, ..)
            | Self::Elements(inner)
            | Self::Exists(inner)
            | Self::Optional(inner)
            | Self::Length(inner)
            | Self::Not(inner) => inner.round(),
            Self::Text(terms)
            | Self::List(terms)
            | Self::Tuple(terms)
            | Self::All(terms)
            | Self::Any(terms) => {
                terms.iter_mut().for_each(Self::round);
            }
            Self::Object(entries) => entries.iter_mut().for_each(|(_, term)| term.round()),
            Self::Each(over, term) => {
                over.round();
                term.round();
            }
            Self::Chain(first, rest) => {
                first.round();
                rest.iter_mut().for_each(|(_, term)| term.round());
            }
        }
    }
}
