//! Moves a thread from node to node: the cap on transitions, visit counts, and the nodes that
//! finish at once.

use std::ops::ControlFlow;

use super::fault::{Fault, resolve, resolve_all};
use super::state::{Next, Thread};
use super::{Ending, EventHandler, Failure, FailureCode, Status, Step, Visit};
use crate::spec::{Detour, Kind, Node, NodeId};
use crate::{Data, Rules, path};

impl Next {
    /// A node with no `next` ends its thread well.
    pub(super) fn along(edge: Option<&NodeId>) -> Self {
        edge.map_or(Self::End(Ending::empty(Status::Success)), |id| Self::Enter(id.to_string()))
    }

    pub(super) fn detour(detour: &Detour) -> Self {
        match detour {
            Detour::Node(id) => Self::along(Some(id)),
            Detour::End(exit) => Self::End(Ending {
                result: Data::sparse([("message", exit.message.as_deref().map(Data::from))]),
                ..Ending::empty(exit.status.into())
            }),
        }
    }
}

impl<'a> EventHandler<'a> {
    /// Moves a thread until it pauses, or ends and is given back.
    pub(super) fn walk(&mut self, mut thread: Thread, mut next: Next) -> Option<(Thread, Ending)> {
        loop {
            next = match next {
                Next::Enter(id) => self.enter(&mut thread, id),
                Next::End(ending) => {
                    self.bookmark_end(&thread, &ending);
                    self.trace(|trace| trace.path.end(thread.id, &thread.branch));
                    match self.unwind(&mut thread, ending) {
                        ControlFlow::Continue(next) => next,
                        ControlFlow::Break(ending) => return Some((thread, ending)),
                    }
                }
                Next::Pause(blocked) => {
                    self.state.threads.insert(thread.id, (thread, blocked));
                    return None;
                }
            }
        }
    }

    pub(super) fn node(&self, id: &str) -> &'a Node {
        &self.spec.nodes()[id]
    }

    pub(super) fn next_number(&mut self) -> u64 {
        self.state.last_step += 1;
        self.state.last_step
    }

    /// Records a fault against its step. It ends the thread, unless the node catches it.
    pub(super) fn fail(&mut self, thread: &mut Thread, visit: &Visit, fault: Fault) -> Next {
        if self.node(&visit.node).catch.is_some() {
            return self.raise(thread, visit, Failure::new(fault.code(), fault.cause()));
        }
        self.record(Step::failed(visit, &fault));
        Next::End(Ending::failure(&visit.node, fault))
    }

    /// The same for a failure that has a code.
    pub(super) fn raise(&mut self, thread: &mut Thread, visit: &Visit, failure: Failure) -> Next {
        let number = if visit.number == Visit::GLUE { self.next_number() } else { visit.number };
        self.record(Step::failed(&Visit { number, ..visit.clone() }, &failure));
        self.node(&visit.node).catch.clone().unwrap_or_default().raise(thread, failure)
    }

    fn enter(&mut self, thread: &mut Thread, id: String) -> Next {
        let node = self.node(&id);
        let cap = self.state.max_transitions;
        // A child can fail to open, or skip every item, and be called a thousand times.
        let counts = !node.is_glue || matches!(node.kind, Kind::Open(_) | Kind::Cond(_));
        if counts && thread.ended.is_none() {
            if self.state.transitions >= cap {
                let made = format!("the run has made its limit of {cap} transitions");
                let ending = match node.catch {
                    Some(_) => Failure::new(FailureCode::LimitExceeded, made).into(),
                    None => Ending::failure(&id, made + ", and may be in an endless loop"),
                };
                return Next::End(self.state.halt.get_or_insert(ending).clone());
            }
            self.state.transitions += 1;
        }
        let number = if node.is_glue { Visit::GLUE } else { self.next_number() };
        let branch = thread.branch.clone();
        let visit = Visit { number, branch, node: id, node_type: node.node_type, attempt: 1 };
        self.trace_entry(thread, &visit);
        let counted = count_visit(thread, &visit.node, node, self.state.rules);
        let next = match (counted, &node.common.on_exhausted) {
            (Ok(()), _) => self.run(thread, &visit, node),
            (Err(fault @ Fault::Exhausted(_)), Some(detour)) => {
                self.record(Step { status: Status::Skipped, ..Step::failed(&visit, fault) });
                Ok(Next::detour(detour))
            }
            (Err(fault), _) => Err(fault),
        };
        next.unwrap_or_else(|fault| self.fail(thread, &visit, fault))
    }

    pub(super) fn run(
        &mut self,
        thread: &mut Thread,
        visit: &Visit,
        node: &Node,
    ) -> Result<Next, Fault> {
        self.bookmark_node(thread, visit, node);
        self.trace_node(thread, visit, node);
        let next = match &node.kind {
            Kind::Dispatch(action, handling) => {
                return self.begin_work(thread, visit, action, handling);
            }
            Kind::FanOut(fan_out) => return self.fan_out(thread, visit, fan_out),
            Kind::Signal(signal, wait_limit) => {
                return self.listen(thread, visit, signal, wait_limit);
            }
            Kind::Sleep(wait_limit) => {
                let deadline = self.deadline(thread, wait_limit)?;
                return Ok(self.begin_wait(thread, Step::new(visit, Status::Waiting), deadline));
            }
            Kind::Open(open) => self.open(thread, open),
            Kind::Return(end) => return Ok(self.return_result(thread, visit, end)),
            Kind::Raise(raise) => {
                return Ok(self.raise(thread, visit, Failure::new(raise.code, &raise.message)));
            }
            Kind::Human(human, heading, wait_limit) => {
                return self.ask(thread, visit, human, heading, wait_limit);
            }
            Kind::Set(set) => {
                for (path, binding) in set.values.iter() {
                    let value = resolve(binding, path.as_ref(), &thread.context, self.state.rules)?;
                    self.trace(|trace| trace.add_input(visit, path.as_ref(), value.clone()));
                    thread.write(path, value)?;
                }
                Next::along(set.next.as_ref())
            }
            Kind::Cond(cond) => match cond.expr.holds_under(&thread.context, self.state.rules) {
                Ok(holds) => Next::along(Some(if holds { &cond.on_true } else { &cond.on_false })),
                Err(error) => return Err(Fault::Expression("expr".into(), error)),
            },
            Kind::Terminate(end) => {
                let result = resolve_all(&end.result, "result", &thread.context, self.state.rules)?;
                self.record(Step::new(visit, end.status.into()));
                return Ok(Next::End(Ending { result, ..Ending::empty(end.status.into()) }));
            }
        };
        self.record(Step::new(visit, Status::Success));
        Ok(next)
    }
}

fn count_visit(thread: &mut Thread, id: &str, node: &Node, rules: Rules) -> Result<(), Fault> {
    if let Some(most) = node.common.max_visits {
        let visits = match path::lookup(&thread.context, &["nodes", id, "visits"]) {
            Some(Data::Number(visits)) => visits.as_f64(),
            _ => 0.0,
        };
        let is_exhausted = visits >= most.get().into();
        if !is_exhausted || rules >= Rules::V2 {
            thread.write_node_field(id, "visits", Some(Data::from(visits + 1.0)))?;
        }
        if is_exhausted {
            return Err(Fault::Exhausted(most.get()));
        }
    }
    node.common
        .reset_visits
        .iter()
        .try_for_each(|other| thread.write_node_field(other, "visits", Some(0.into())))
}
