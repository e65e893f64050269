//! Compiles an item's operation to nodes: a service's action or a call to a child, made once or for
//! each element of a list.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::json;

use super::item::ItemContext;
use super::lower::Lowering;
use super::scope::Scope;
use super::services::Transport;
use super::syntax::{OnIterationFail, Operation, Params, Target};
use crate::expr::{ITEM, Term};
use crate::machine::root;
use crate::spec::read::invalid;
use crate::spec::*;
use crate::{Data, Place, WritePath};

/// What a call is given.
struct Arguments<'a> {
    scope: Scope<'a>,
    input: Option<Term>,
    /// What `for_each` goes over.
    over: Option<Term>,
    /// The item's `input`, or else what `for_each` goes over.
    whole_input: Option<Term>,
}

impl<'a> Lowering<'a> {
    pub fn operation(&mut self, item_context: &ItemContext<'a>, input: Option<Term>, next: NodeId) {
        let Some((operation, target)) =
            self.flow.operation(item_context.item).and_then(|op| Some((op, op.target()?)))
        else {
            return;
        };
        let scope = item_context.scope.clone();
        let mut arguments = Arguments { scope, whole_input: input.clone(), input, over: None };
        if let Some(over) = &item_context.item.for_each {
            let scope = match arguments.input.replace(Term::root(&[ITEM])) {
                Some(input) => item_context.scope.with("input", input),
                None => item_context.scope.clone(),
            };
            arguments.over =
                Some(scope.reference(over, &item_context.place.at("for_each"), &mut self.names));
            arguments.whole_input = arguments.whole_input.or(arguments.over.clone());
            if let Some(alias) = &item_context.item.alias {
                arguments.scope = item_context.scope.with(alias, Term::root(&[ITEM]));
            }
        }
        match target {
            Target::Service { service, action } => {
                self.action(item_context, operation, (&service, &action), arguments, next)
            }
            Target::Workflow { workflow } => {
                let mut trigger = self.globals(item_context, operation, None, &arguments.scope);
                self.keep_sent(item_context, &arguments, &trigger);
                trigger.extend(arguments.input.map(|input| ("input".into(), input)));
                let call = Term::Object(trigger.into_iter().collect());
                let entry = NodeId::made(format!("{}.:open", &*workflow));
                self.calls(item_context, arguments.over, call, entry, next);
            }
        }
    }

    fn place_of_step(&self, item_context: &ItemContext) -> Place {
        self.top.at("steps").at(item_context.item.op.as_deref().unwrap_or_default())
    }

    /// The service's `params`, the step's, the item's, and its alias. The last of a name counts.
    fn globals(
        &mut self,
        item_context: &ItemContext,
        operation: &Operation,
        service: Option<(&Option<Params>, Place)>,
        scope: &Scope,
    ) -> IndexMap<String, Term> {
        let own = [
            (&operation.params, self.place_of_step(item_context)),
            (&item_context.item.params, item_context.place.clone()),
        ];
        let mut merged = IndexMap::new();
        for (params, place) in service.into_iter().chain(own) {
            let params = params.iter().flatten();
            merged.extend(params.map(|(name, value)| (name, (value, place.at("params").at(name)))));
        }
        let mut globals = IndexMap::new();
        for (name, (value, place)) in merged {
            globals.insert(name.clone(), scope.template(value, &place, &mut self.names));
        }
        let item = item_context.item;
        let alias = item.alias.as_deref().filter(|_| item.for_each.is_some());
        globals.extend(alias.map(|alias| (alias.into(), Term::root(&[ITEM]))));
        globals
    }

    /// Keeps what the item is about to send, if a redaction path leads into it. The archive needs
    /// those values to blank their copies.
    fn keep_sent(
        &mut self,
        item_context: &ItemContext,
        arguments: &Arguments,
        globals: &IndexMap<String, Term>,
    ) {
        let item = item_context.item;
        let Some(parts) = self.sent_parts.get(&*item.name) else { return };
        let of_every_call = |term: &Term| match &arguments.over {
            Some(over) if term.reads_item() => {
                Term::Each(Term::Elements(over.clone().into()).into(), term.clone().into())
            }
            _ => term.clone(),
        };
        let value = |part| match part {
            "input" => arguments.whole_input.clone().unwrap_or(Term::Literal(Data::Null)),
            _ => Term::object(globals.iter().map(|(name, term)| (&**name, of_every_call(term)))),
        };
        let write = |part| (WritePath::made(&[root::SENT, &item.name, part]), value(part));
        let values = parts.iter().copied().map(write).collect();
        let set = Set { values, next: Some(item_context.id.clone()) };
        self.glue(item_context.part("sent"), Kind::Set(set), &item_context.catch);
    }

    fn action(
        &mut self,
        item_context: &ItemContext,
        operation: &Operation,
        service_and_action: (&str, &str),
        arguments: Arguments,
        next: NodeId,
    ) {
        let (service, action) = service_and_action;
        let used = &self.family.services[service];
        let place = self.place_of_step(item_context);
        let globals = self.globals(
            item_context,
            operation,
            Some((&used.service.params, used.place.clone())),
            &arguments.scope,
        );
        self.keep_sent(item_context, &arguments, &globals);
        let cache_key = operation.cache.as_ref().map(|cache| {
            let locals = globals.clone().into_iter().collect();
            let scope = Scope { locals, ..arguments.scope.clone() };
            let key_place = place.at("cache").at("key");
            Term::Text(vec![scope.text(&cache.key, &key_place, &mut self.names)])
        });
        let input = arguments.input.unwrap_or(Term::Literal(Data::Null));
        let mut inputs =
            vec![("globals", Term::Object(globals.into_iter().collect())), ("input", input)];
        if let Some(cache_key) = cache_key {
            inputs.push(("cacheKey", cache_key));
        }

        let is_container = used.transport == Transport::Container;
        let container = is_container.then(|| used.service.container(&used.place)).transpose();
        let written = container.map(|container| {
            json!(Invocation {
                service: service.into(),
                action: action.into(),
                container,
                input_schema: operation.input_schema.clone(),
                output_schema: operation.output_schema.clone(),
                cache: operation.cache.as_ref().map(|cache| Caching {
                    resource: cache.resource.to_string(),
                    ttl_sec: cache.ttl_sec.map(Whole::get)
                }),
            })
        });
        let read = written
            .and_then(|written| Ok((Action::read(NodeType::Action, &written, &place)?, written)));
        let Ok((work, written)) = read.map_err(|found| self.names.findings.push(found)) else {
            return;
        };
        if !is_container && Invocation::route(action).is_none() {
            let message = format!("{action:?} is an action over http, so write it as METHOD:/path");
            self.names.findings.push(invalid(place.clone(), message));
        }

        let (id, next, catch) = match arguments.over {
            None => (item_context.id.clone(), next, item_context.catch.clone()),
            Some(over) => {
                let id = item_context.part("call");
                let catch = Arc::default();
                self.calls(
                    item_context,
                    Some(over),
                    Term::object(inputs.clone()),
                    id.clone(),
                    next,
                );
                for (key, term) in &mut inputs {
                    *term = Term::root(&[root::CALL, key]);
                }
                let value = Term::root(&["nodes", &id, "output", "result"]);
                let end = Kind::Return(Return { value, contract: None, reason: None });
                (id, self.glue(item_context.part("result"), end, &catch), catch)
            }
        };
        // Over HTTP the host retries, under one key and with pauses.
        let retries = used.service.retries.filter(|_| is_container).map_or(0, Whole::get);
        let handling = Handling {
            inputs: inputs.into_iter().map(|(key, term)| (key.to_owned(), term)).collect(),
            next: Some(next),
            on_fail: OnFail::Retry(retries),
            ..Handling::default()
        };
        self.spec.written.insert(id.to_string(), written);
        self.outline.places.insert(id.to_string(), place);
        self.step(id, NodeType::Action, Kind::Dispatch(work.into(), handling.into()), &catch);
    }

    /// Runs the nodes from `entry` with `call`: for each item of `over`, or else once.
    fn calls(
        &mut self,
        item_context: &ItemContext,
        over: Option<Term>,
        call: Term,
        entry: NodeId,
        join: NodeId,
    ) {
        let (on_branch_fail, gather) = match item_context.item.on_iteration_fail.unwrap_or_default()
        {
            _ if over.is_none() => (OnBranchFail::Block, Gather::One),
            OnIterationFail::Stop => (OnBranchFail::Block, Gather::Results),
            OnIterationFail::Skip => (OnBranchFail::Continue, Gather::Results),
            OnIterationFail::Collect => (OnBranchFail::Continue, Gather::Errors),
        };
        let (node_type, calls) = match over {
            Some(over) => (NodeType::FanOut, Term::Each(over.into(), call.into())),
            None => (NodeType::Workflow, Term::List(vec![call])),
        };
        let fan_out = FanOut {
            over: Binding::Expr(calls.into()),
            subgraph: entry,
            join,
            item_key: None,
            concurrency: Some(Whole::made(item_context.item.max_concurrency.map_or(1, Whole::get))),
            on_branch_fail,
            exports: None,
            pluck: None,
            gather: Some(gather),
        };
        self.step(item_context.id.clone(), node_type, Kind::FanOut(fan_out), &item_context.catch);
    }
}
