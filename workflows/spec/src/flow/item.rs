//! Compiles one flow item to nodes: its condition, its wait or its loop, and its routes to other items.

use std::sync::Arc;

use super::State;
use super::edition::Edition;
use super::lower::Lowering;
use super::paths::Fact;
use super::scope::Scope;
use super::syntax::{Item, Route, Seconds, Target, WaitFor};
use crate::expr::Term;
use crate::machine::root;
use crate::spec::*;
use crate::{Data, Expression, FailureCode, Place, WritePath};

/// An item on its way into the graph.
pub struct ItemContext<'a> {
    pub item: &'a Item,
    pub id: NodeId,
    pub place: Place,
    pub scope: Scope<'a>,
    pub catch: Arc<Catch>,
}

impl ItemContext<'_> {
    pub fn part(&self, what: &str) -> NodeId {
        NodeId::made(format!("{}:{what}", &*self.id))
    }

    /// What its operation or its wait has just given.
    fn outcome(&self) -> Term {
        let keys = ["nodes", &self.id, "output", "result"];
        Term::root(&keys[..if self.item.op.is_some() { 4 } else { 3 }])
    }
}

fn wait_limit(timeout: Timeout, on_timeout: NodeId) -> WaitLimit {
    WaitLimit { timeout, on_timeout, until: None }
}

impl<'a> Lowering<'a> {
    /// The first node of an item.
    pub fn entrance(&self, name: &str) -> NodeId {
        match self.flow.position(name).map(|position| &self.flow.flow[position]) {
            Some(item) if item.condition.is_some() => self.id(&format!("{name}:condition")),
            Some(item) => self.start_of_work(item),
            None => self.id(name),
        }
    }

    /// The first node of an item that is not skipped.
    fn start_of_work(&self, item: &Item) -> NodeId {
        if !self.sent_parts.contains_key(&*item.name) {
            return self.id(&item.name);
        }
        self.id(&format!("{}:sent", &*item.name))
    }

    pub fn item(&mut self, position: usize, scope: Scope<'a>) {
        let item = &self.flow.flow[position];
        let catch = Arc::new(Catch {
            step: Some(item.name.to_string()),
            entrance: Some(self.entrance(&item.name)),
            on_failure: item.on_failure.as_ref().map(|route| self.entrance(&route.0)),
            leads_back: self.routes.after(position, |exit| exit.is_failure()).contains(&position),
            on_error: self.flow.on_error.as_ref().map(|route| self.entrance(&route.0)),
            is_handler: self.routes.is_handler(position),
            keeps_first_failure: self.family.edition != Edition::First,
        });
        let id = self.id(&item.name);
        let place = self.top.at("flow").at(position);
        let mut item_context = ItemContext { item, id, place, scope, catch };
        self.draw(&item_context);
        if item.terminal {
            let kind = Kind::Return(self.ending(item.reason.as_deref(), &item_context.scope));
            self.step(item_context.id, NodeType::Terminate, kind, &item_context.catch);
            return;
        }
        let input = self.condition(&mut item_context);
        let done = self.done(position, &item_context);
        if let Some(wait) = &item.wait_for {
            self.wait(&item_context, wait, done);
        } else if let Some(Seconds(timeout)) = item.sleep_sec {
            self.step(
                item_context.id,
                NodeType::Sleep,
                Kind::Sleep(wait_limit(timeout, done)),
                &item_context.catch,
            );
        } else {
            let next = self.until(&item_context, done);
            self.operation(&item_context, input, next);
        }
    }

    /// Gives the item's input, which may use what its condition has tested.
    fn condition(&mut self, item_context: &mut ItemContext) -> Option<Term> {
        let input = |lowering: &mut Self, scope: &Scope| {
            Some(scope.input(
                item_context.item.input.as_ref().filter(|_| item_context.item.op.is_some())?,
                &item_context.place.at("input"),
                &mut lowering.names,
            ))
        };
        let (Some(text), Some(then)) = (&item_context.item.condition, &item_context.item.then)
        else {
            return input(self, &item_context.scope);
        };
        // A first reading learns what it tests, on which its own `input` depends.
        let known = self.names.findings.len();
        let place = item_context.place.at("condition");
        let mut first = item_context.scope.with("input", Term::Literal(Data::Null));
        first.condition(text, &place, &mut self.names);
        self.names.findings.truncate(known);
        let tested = Scope { tested: first.tested, ..item_context.scope.clone() };
        let input = input(self, &tested);
        let mut scope =
            item_context.scope.with("input", input.clone().unwrap_or(Term::Literal(Data::Null)));
        let expr = Expression::of_condition(text, scope.condition(text, &place, &mut self.names));
        item_context.scope = tested;
        let on_false = self.leave(item_context, "skipped", Vec::new(), self.entrance(then));
        let on_true = self.start_of_work(item_context.item);
        let kind = Kind::Cond(Cond { expr, on_true, on_false });
        self.glue(item_context.part("condition"), kind, &item_context.catch);
        input
    }

    /// Notes how the item went, drops what its nodes kept, and goes on.
    fn leave(
        &mut self,
        item_context: &ItemContext,
        status: &str,
        writes: Vec<(WritePath, Term)>,
        next: NodeId,
    ) -> NodeId {
        let nodes = WritePath::made(&["nodes"]);
        let own = WritePath::made(&[root::STATUSES, &item_context.item.name]);
        let last = [(nodes, Term::Literal(Data::empty())), (own, Term::text(status))];
        let set = Set { values: writes.into_iter().chain(last).collect(), next: Some(next) };
        self.glue(item_context.part(status), Kind::Set(set), &item_context.catch)
    }

    /// Keeps the output, and chooses the next item.
    fn done(&mut self, position: usize, item_context: &ItemContext<'a>) -> NodeId {
        let item = item_context.item;
        let mut writes = Vec::new();
        let own = [root::STEPS, &item.name];
        if item.sleep_sec.is_none() {
            writes.push((WritePath::made(&own), item_context.outcome()));
        }
        let mut scope =
            item_context.scope.with("input", Term::root(&own)).with("output", Term::root(&own));
        scope.facts.insert(Fact::Item(position));
        if let Some(output) = item.output.as_deref() {
            scope.facts.insert(Fact::Output(output));
            if self.names.producers(output).len() > 1 {
                writes.push((WritePath::made(&[root::SHARED, output]), item_context.outcome()));
            }
        }
        let choices = item.choices();
        let last = choices.last().and_then(|last| last.default.as_deref()).or(item.then.as_deref());
        let mut next = self.entrance(last.unwrap_or_default());
        for (position, choice) in choices.iter().enumerate().rev() {
            let (Some(when), Some(then)) = (&choice.when, &choice.then) else { continue };
            let place = item_context.place.at("on_result").at(position).at("when");
            let term = scope.clone().condition(when, &place, &mut self.names);
            let expr = Expression::of_condition(when, term);
            let kind = Kind::Cond(Cond { expr, on_true: self.entrance(then), on_false: next });
            next = self.glue(
                item_context.part(&format!("on_result.{position}")),
                kind,
                &item_context.catch,
            );
        }
        self.leave(item_context, "completed", writes, next)
    }

    /// Goes where the flow says when time or tries run out, or fails if it does not say.
    fn give_up(
        &mut self,
        item_context: &ItemContext,
        status: &str,
        route: Option<&Route>,
        raise: Raise,
    ) -> NodeId {
        match route {
            Some(Route(name)) => self.leave(item_context, status, Vec::new(), self.entrance(name)),
            None => self.glue(item_context.part(status), Kind::Raise(raise), &item_context.catch),
        }
    }

    fn wait(&mut self, item_context: &ItemContext, wait: &WaitFor, on_receive: NodeId) {
        let message = format!("the signal {:?} did not come in time", &*wait.signal);
        let raise = Raise { code: FailureCode::WaitTimeout, message };
        let place = item_context.place.at("wait_for").at("timeout_until");
        let wait_limit = WaitLimit {
            timeout: wait.timeout_sec.map_or(Timeout::MAX, |seconds| seconds.0),
            on_timeout: self.give_up(item_context, "timed_out", wait.on_timeout.as_ref(), raise),
            until: wait.timeout_until.as_ref().map(|text| {
                if text.contains("${") {
                    item_context.scope.text(text, &place, &mut self.names).into()
                } else {
                    item_context.scope.reference(text, &place, &mut self.names).into()
                }
            }),
        };
        let signal = Signal { name: wait.signal.clone(), on_receive, store_as: None, queues: true };
        self.step(
            item_context.id.clone(),
            NodeType::Signal,
            Kind::Signal(signal, wait_limit),
            &item_context.catch,
        );
    }

    /// The node that follows the operation.
    fn until(&mut self, item_context: &ItemContext, done: NodeId) -> NodeId {
        let item = item_context.item;
        let (Some(until), Some(most)) = (&item.until, item.max_iterations) else { return done };
        let mut scope = item_context
            .scope
            .with("input", item_context.outcome())
            .with("output", item_context.outcome());
        if let Some(output) = item.output.as_deref() {
            scope = scope
                .with(&item.name, Term::object([(output, item_context.outcome())]))
                .with(output, item_context.outcome());
        } else if !self.names.is_taken(&item.name) {
            scope = scope.with(&item.name, item_context.outcome());
        }
        let term = scope.condition(until, &item_context.place.at("until"), &mut self.names);
        let expr = Expression::of_condition(until, term);
        let pause = item.interval_sec.map(|Seconds(timeout)| {
            let kind = Kind::Sleep(wait_limit(timeout, item_context.id.clone()));
            self.step(item_context.part("interval"), NodeType::Sleep, kind, &item_context.catch)
        });
        let again =
            Set { values: Bindings::default(), next: pause.or(Some(item_context.id.clone())) };
        let again = self.glue(item_context.part("again"), Kind::Set(again), &item_context.catch);
        let message = format!("until did not hold in {} tries", most.get());
        let raise = Raise { code: FailureCode::LoopExhausted, message };
        let exhausted = self.give_up(item_context, "exhausted", item.on_exhausted.as_ref(), raise);
        self.spec.nodes[&*again].common = Common {
            max_visits: Some(Whole::made(most.get() - 1)),
            on_exhausted: Some(Detour::Node(exhausted)),
            ..Common::default()
        };
        self.glue(
            item_context.part("until"),
            Kind::Cond(Cond { expr, on_true: done, on_false: again }),
            &item_context.catch,
        )
    }

    fn draw(&mut self, item_context: &ItemContext) {
        let item = item_context.item;
        let when = |choice: usize| item.on_result.as_ref()?[choice].when.as_deref();
        let mut edges = Vec::new();
        for exit in item.exits() {
            let label = exit.choice.map_or(exit.key, |choice| when(choice).unwrap_or("default"));
            edges.push((label.to_owned(), self.id(exit.to).to_string()));
        }
        if let Some(route) =
            self.flow.on_error.as_ref().filter(|_| item.name == self.flow.flow[0].name)
        {
            edges.push(("on_error, of any item".into(), self.id(&route.0).to_string()));
        }
        let (node_type, mut detail) =
            match (self.flow.operation(item).and_then(|op| op.target()), &item.wait_for) {
                (Some(Target::Service { service, action }), _) => {
                    (NodeType::Action, format!("{} {}", &*service, &*action))
                }
                (Some(Target::Workflow { workflow }), _) => {
                    let first = &self.family.members[&*workflow].flow.flow[0];
                    edges.push(("calls".into(), format!("{}.{}", &*workflow, &*first.name)));
                    (NodeType::Workflow, workflow.to_string())
                }
                (_, Some(wait)) => (NodeType::Signal, format!("wait for {}", &*wait.signal)),
                _ if item.terminal => {
                    (NodeType::Terminate, item.reason.as_deref().unwrap_or("end").into())
                }
                _ => (NodeType::Sleep, "sleep".into()),
            };
        for (word, phrase) in
            [("for each", &item.for_each), ("until", &item.until), ("if", &item.condition)]
        {
            detail.extend(phrase.as_deref().map(|phrase| format!(", {word} {phrase}")));
        }
        let name = item.name.to_string();
        let group = self.prefix.trim_end_matches('.').into();
        self.outline
            .states
            .insert(item_context.id.to_string(), State { name, group, node_type, detail, edges });
    }
}
