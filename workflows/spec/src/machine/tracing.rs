//! Tells a [`Tracer`](crate::Tracer), if the machine has one, what the commands do not show.

use super::state::Thread;
use super::{EventHandler, Visit};
use crate::spec::{Binding, Kind, Node, NodeType};
use crate::{Data, Trace};

impl EventHandler<'_> {
    pub(super) fn trace(&self, change: impl FnOnce(&mut Trace)) {
        if let Some(tracer) = self.tracer {
            tracer.with(change);
        }
    }

    pub(super) fn trace_entry(&self, thread: &Thread, visit: &Visit) {
        let parent = thread.parent.map(|(parent, _)| parent);
        self.trace(|trace| trace.path.enter(self.spec, thread.id, parent, visit));
    }

    /// Evaluates what the node is about to. Evaluation has no effects, so it can be done twice.
    pub(super) fn trace_node(&self, thread: &Thread, visit: &Visit, node: &Node) {
        let context = &thread.context;
        let rules = self.state.rules;
        let value_of = |binding: &Binding| binding.resolve(context, rules).ok().flatten();
        self.trace(|trace| match &node.kind {
            Kind::Cond(cond) => {
                trace.add_condition(self.state.last_step, visit, &cond.expr, context, rules)
            }
            // A flow's call to a child is a fan-out over one trigger.
            Kind::FanOut(call) if node.node_type == NodeType::Workflow => {
                let triggers = value_of(&call.over).unwrap_or_default();
                let trigger = triggers.items().and_then(<[Data]>::first).and_then(Data::fields);
                for (name, value) in trigger.into_iter().flatten() {
                    trace.add_input(visit, name, Some(value.clone()));
                }
            }
            Kind::FanOut(fan_out) => trace.add_input(visit, "over", value_of(&fan_out.over)),
            Kind::Terminate(end) => {
                for (name, binding) in end.result.iter() {
                    trace.add_input(visit, name, value_of(binding));
                }
            }
            _ => {}
        });
    }

    /// The event has been handled. `now` is when it happened.
    pub(super) fn trace_commands(&self, now: i64) {
        self.trace(|trace| {
            trace.observe(self.spec, &self.commands, now);
            trace.is_stubbed = self.state.stubbing.is_some();
            trace.status = Some(self.state.status());
        });
    }
}
