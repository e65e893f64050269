//! Fan-outs: starting branches, gathering their ends, and stopping the rest.

use std::collections::{BTreeMap, BTreeSet};

use super::fault::{Fault, resolve};
use super::state::{Blocked, FanOutState, Next, Thread};
use super::{Ending, EventHandler, Status, Step, Visit, gather};
use crate::spec::{FanOut, Kind, OnBranchFail};
use crate::{Data, Oversized};

/// Also bounds this module's recursion, since a branch can lead back to its own fan-out.
const MAX_NESTING: usize = 16;
const MAX_LIVE_BRANCHES: usize = 10_000;

impl<'a> EventHandler<'a> {
    pub(super) fn fan_out(
        &mut self,
        thread: &mut Thread,
        visit: &Visit,
        node: &FanOut,
    ) -> Result<Next, Fault> {
        let items = match resolve(&node.over, "over", &thread.context, self.state.rules)? {
            Some(items @ Data::List(_)) => items,
            Some(items @ Data::Object(_)) if node.gather.is_some() => items,
            other => return Err(Fault::NotAList(Data::kind(other.as_ref()))),
        };
        if thread.depth == MAX_NESTING {
            return Err(Fault::Nesting(MAX_NESTING));
        }
        if self.state.threads.len() > MAX_LIVE_BRANCHES {
            return Err(Fault::Branches(MAX_LIVE_BRANCHES));
        }
        self.record(Step::new(visit, Status::Running));
        let fan = FanOutState {
            visit: visit.clone(),
            items,
            results: Vec::new(),
            result_bytes: 0,
            succeeded: 0,
            live: BTreeMap::new(),
            failure: None,
            cause_code: None,
            to_retry: BTreeSet::new(),
        };
        Ok(self.start_branches(thread, Box::new(fan)))
    }

    pub(super) fn settings(&self, fan: &FanOutState) -> &'a FanOut {
        match &self.node(&fan.visit.node).kind {
            Kind::FanOut(settings) => settings,
            _ => unreachable!("only a fanOut node makes a FanOutState"),
        }
    }

    /// Starts as many branches as there is room for, and joins once there are none.
    pub(super) fn start_branches(
        &mut self,
        thread: &mut Thread,
        mut fan: Box<FanOutState>,
    ) -> Next {
        let node = self.settings(&fan);
        let room = node.concurrency.map_or(self.state.fanout_concurrency.max(1), |n| n.get());
        let items = fan.items.clone();
        loop {
            if thread.stopping || self.state.halt.is_some() || fan.failure.is_some() {
                self.stop_branches(&mut fan);
                break;
            }
            if fan.live.len() < room as usize
                && let Some(position) = fan.to_retry.pop_first()
            {
                self.retry_branch(&mut fan, position);
                continue;
            }
            let position = fan.results.len();
            let item = match items.fields() {
                Some(fields) => fields.get_index(position).map(|(_, item)| item),
                None => items.items().and_then(|items| items.get(position)),
            };
            let Some(item) = item.filter(|_| fan.live.len() < room as usize) else { break };
            let branch = self.branch(thread, &fan.visit, node, position, item);
            fan.results.push(Data::Null);
            fan.live.insert(position, branch.id);
            if let Some((ended, ending)) = self.walk(branch, Next::along(Some(&node.subgraph))) {
                self.collect(&mut fan, position, ending, &ended.context);
            }
        }
        if !fan.live.is_empty() {
            return Next::Pause(Blocked::FanOut(fan));
        }
        self.bookmark_fan_out(thread, &fan);
        if thread.stopping || self.state.halt.is_some() {
            self.record(Step::new(&fan.visit, Status::Cancelled));
            return Next::End(Ending::empty(Status::Cancelled));
        }
        self.join(thread, &fan, node).unwrap_or_else(|fault| self.fail(thread, &fan.visit, fault))
    }

    fn branch(
        &mut self,
        parent: &Thread,
        visit: &Visit,
        node: &FanOut,
        position: usize,
        item: &Data,
    ) -> Thread {
        let key = node.item_key.as_deref().unwrap_or("subtask");
        let inherited = |root| (root, parent.context.get(root).cloned());
        let inheriting = || {
            Data::sparse([
                inherited("request"),
                inherited("workflow"),
                inherited("context"),
                ("nodes", Some(Data::empty())),
                (key, Some(item.clone())),
                (&format!("{key}Index"), Some(position.into())),
                (
                    "fanOut",
                    Some(Data::object([("index", position.into()), ("itemKey", key.into())])),
                ),
            ])
        };
        self.state.last_thread += 1;
        Thread {
            id: self.state.last_thread,
            parent: Some((parent.id, position)),
            branch: format!("{}[{position}]/", visit.name()),
            depth: parent.depth + 1,
            context: match node.gather {
                Some(_) => gather::context(&self.state.id, self.state.last_thread, item),
                None => inheriting(),
            },
            ..Thread::default()
        }
    }

    /// Takes in a branch's end. `context` is the branch's own, as it left it.
    pub(super) fn collect(
        &self,
        fan: &mut FanOutState,
        position: usize,
        ending: Ending,
        context: &Data,
    ) {
        let node = self.settings(fan);
        let entry = match node.gather {
            Some(_) => fan.entry_of_call(position, ending, node.on_branch_fail),
            None => entry_of_branch(fan, node, position, ending, context),
        };
        fan.live.remove(&position);
        fan.result_bytes = fan.result_bytes.saturating_add(entry.extent().0);
        // Checked as they come, so that the state stays small enough to store.
        let is_too_large = fan.result_bytes > Data::MAX_BYTES;
        let entry = if is_too_large { Err(Oversized::Bytes) } else { entry.bounded() };
        match entry {
            Ok(entry) => fan.results[position] = entry,
            Err(limit) => {
                fan.failure.get_or_insert(Fault::Oversized("results", limit).to_string());
            }
        }
    }

    pub(super) fn stop_branches(&mut self, fan: &mut FanOutState) {
        for (position, thread) in fan.live.clone() {
            if let Some(ending) = self.stop(thread) {
                self.collect(fan, position, ending, &Data::Null);
            }
        }
    }

    fn join(
        &mut self,
        thread: &mut Thread,
        fan: &FanOutState,
        node: &FanOut,
    ) -> Result<Next, Fault> {
        if let Some(gather) = node.gather {
            let output = match fan.gathered(gather) {
                Ok(output) => output,
                Err(failure) => return Ok(self.raise(thread, &fan.visit, failure)),
            };
            thread.write_node_field(&fan.visit.node, "output", Some(output.clone()))?;
            self.record(Step { output: Some(output), ..Step::new(&fan.visit, Status::Success) });
            return Ok(Next::along(Some(&node.join)));
        }
        let count = fan.items.items().map_or(0, <[_]>::len);
        let started = fan.results.len();
        let plucked = node.pluck.as_ref().map(|path| {
            Data::list(fan.results.iter().map(|entry| path.read(entry).unwrap_or_default()))
        });
        let output = Data::sparse([
            ("count", Some(count.into())),
            ("succeeded", Some(fan.succeeded.into())),
            ("failed", Some((started - fan.succeeded).into())),
            ("skipped", Some((count - started).into())),
            ("results", Some(Data::list(fan.results.iter().cloned()))),
            ("plucked", plucked),
        ]);
        thread.write_node_field(&fan.visit.node, "output", Some(output.clone()))?;
        let (step, next) = match &fan.failure {
            None => (Step::new(&fan.visit, Status::Success), Next::along(Some(&node.join))),
            Some(cause) => (
                Step::failed(&fan.visit, cause),
                Next::End(Ending::failure(&fan.visit.node, cause)),
            ),
        };
        self.record(Step { output: Some(output), ..step });
        Ok(next)
    }
}

fn entry_of_branch(
    fan: &mut FanOutState,
    node: &FanOut,
    position: usize,
    ending: Ending,
    context: &Data,
) -> Data {
    let Ending { status, result, error, .. } = match ending.status {
        Status::Cancelled => Ending {
            error: Some("the branch was cancelled".into()),
            ..Ending::empty(Status::Failed)
        },
        _ => ending,
    };
    if status == Status::Success {
        fan.succeeded += 1;
    } else if node.on_branch_fail == OnBranchFail::Block {
        fan.failure.get_or_insert_with(|| match &error {
            Some(error) => format!("branch {position} failed: {error}"),
            None => format!("branch {position} ended as {status}"),
        });
    }
    let exports = node.exports.as_ref().filter(|_| error.is_none());
    let exports = exports
        .map(|paths| Data::sparse(paths.iter().map(|path| (path.as_str(), path.read(context)))));
    Data::sparse([
        ("status", Some(status.to_string().as_str().into())),
        ("result", Some(result)),
        ("exports", exports),
        ("error", error.as_deref().map(Data::from)),
    ])
}
