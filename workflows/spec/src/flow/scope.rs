//! Resolves a flow's references and templates, given which outputs exist at the item that uses them.

use std::collections::BTreeSet;

use super::edition::Edition;
use super::family::Family;
use super::outputs;
use super::paths::{Fact, Facts};
use super::syntax::{Definition, OnIterationFail, is_in_name};
use crate::cursor::Cursor;
use crate::expr::Term;
use crate::machine::root;
use crate::spec::unknown::suggestion;
use crate::{Code, Data, Finding, Place, path};

/// What all the scopes of one flow share.
pub struct Names<'a> {
    pub family: &'a Family<'a>,
    pub flow: &'a Definition,
    /// Parameters that a reference may name.
    declared: BTreeSet<String>,
    /// Those that the trigger must give, since the flow uses them and has no value of its own.
    pub required: BTreeSet<String>,
    /// The positions of the items whose result is referred to.
    pub read_items: BTreeSet<usize>,
    pub findings: &'a mut Vec<Finding>,
}

impl<'a> Names<'a> {
    pub fn of(
        family: &'a Family<'a>,
        flow: &'a Definition,
        findings: &'a mut Vec<Finding>,
    ) -> Self {
        let schema = serde_json::json!(flow.input_schema);
        let promised = schema["properties"].as_object().into_iter().flat_map(|all| all.keys());
        let own = flow.params.iter().flat_map(|params| params.keys()).chain(promised).cloned();
        let mut names = Self {
            family,
            flow,
            declared: own.chain(["request_id".into(), "input".into()]).collect(),
            required: BTreeSet::new(),
            read_items: BTreeSet::new(),
            findings,
        };
        // With no `params` to say otherwise, `input: {id: id}` hands on the trigger's `id`.
        let inputs = flow.flow.iter().filter_map(|item| item.input.as_ref()?.fields()).flatten();
        for (key, _) in inputs.filter(|(key, value)| value.as_str() == Some(key)) {
            let is_taken = flow
                .flow
                .iter()
                .any(|item| *item.name == **key || item.output.as_deref() == Some(key));
            if flow.params.is_none()
                && !is_taken
                && &**key != root::ERROR
                && names.declared.insert(key.to_string())
            {
                names.required.insert(key.to_string());
            }
        }
        names
    }

    /// The positions of the items whose output has this name.
    pub fn producers(&self, name: &str) -> Vec<usize> {
        let outputs = self.flow.flow.iter().map(|item| item.output.as_deref()).enumerate();
        outputs.filter(|(_, output)| *output == Some(name)).map(|(position, _)| position).collect()
    }

    pub fn is_param(&self, name: &str) -> bool {
        self.declared.contains(name)
    }

    /// Whether a parameter or an output has this name. It then does not stand for an item's result.
    pub fn is_taken(&self, name: &str) -> bool {
        self.is_param(name) || !self.producers(name).is_empty()
    }

    /// Why the `output_schema` of the item at `position` leaves no value at these keys of its output.
    pub fn rules_out(&self, position: usize, keys: &[&str]) -> Option<String> {
        let item = &self.flow.flow[position];
        let schema = self.family.output_schema(self.flow, item)?;
        let collects = item.on_iteration_fail == Some(OnIterationFail::Collect);
        match keys {
            _ if item.for_each.is_none() => outputs::lacks(schema, keys),
            [_, "_error" | "code" | "message"] if collects => None,
            // The schema is that of one element.
            _ => outputs::lacks(schema, keys.get(1..)?),
        }
    }

    /// Notes which items a resolved reference reads. Says why, if their schemas all rule it out.
    fn follow(&mut self, term: &Term) -> Option<String> {
        let keys = term.context_keys()?;
        let (positions, inner) = match &keys[..] {
            [root::SHARED, output, inner @ ..] => (self.producers(output), inner),
            [root::STEPS, item, inner @ ..] => (vec![self.flow.position(item)?], inner),
            ["nodes", id, "output", "result", inner @ ..] => {
                (vec![self.flow.position(id.rsplit('.').next()?)?], inner)
            }
            _ => return None,
        };
        self.read_items.extend(&positions);
        let objections = positions.iter().map(|position| self.rules_out(*position, inner));
        objections.collect::<Option<Vec<_>>>()?.pop()
    }
}

/// Where a reference stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Usage {
    Plain,
    /// In `exists()`.
    Tested,
    /// In `${…}`, where a name that nothing declares is one that the trigger must give.
    Template,
}

/// One place in a flow.
#[derive(Clone, Default)]
pub struct Scope<'a> {
    pub facts: Facts<'a>,
    /// Those that hold too, unless `on_error` took a failure that was not an operation's.
    pub usual_facts: Facts<'a>,
    /// Names that mean something only here. The last of a name counts.
    pub locals: Vec<(String, Term)>,
    /// The first keys of the references that an `exists()` tests, which need not be certain.
    pub tested: Vec<String>,
    /// Outputs and `error` are out of reach.
    pub only_params: bool,
}

impl Scope<'_> {
    pub fn with(&self, name: &str, term: Term) -> Self {
        let mut scope = self.clone();
        scope.locals.push((name.to_owned(), term));
        scope
    }

    /// A dotted reference.
    pub fn reference(&self, text: &str, place: &Place, names: &mut Names) -> Term {
        self.dotted(text, Usage::Plain, place, names)
    }

    fn dotted(&self, text: &str, usage: Usage, place: &Place, names: &mut Names) -> Term {
        let mut cursor = Cursor::new(text.trim());
        match path::keys(&mut cursor, is_in_name).ok().filter(|_| cursor.rest.is_empty()) {
            Some(keys) => self.refer(keys, usage, place, names),
            None => {
                let message = format!("{text:?} is not a reference, such as order.items.0");
                names.findings.push(Finding::new(Code::UnknownReference, place.clone(), message));
                Term::Literal(Data::Null)
            }
        }
    }

    /// The reference with these keys. Whatever is wrong with it is reported at `place`.
    pub fn refer(&self, keys: Vec<String>, usage: Usage, place: &Place, names: &mut Names) -> Term {
        let written = keys.join(".");
        let finding = |code, message: String| Finding::new(code, place.clone(), message);
        let mut term = match self.resolve(keys, usage == Usage::Template, names) {
            Ok(term) => term,
            Err(message) => {
                names.findings.push(finding(Code::UnknownReference, message));
                return Term::Literal(Data::Null);
            }
        };
        if let Some(why) = names.follow(&term).filter(|_| usage != Usage::Tested) {
            let message = format!("output_schema rules out {written}: {why}");
            names.findings.push(finding(Code::UnknownOutputField, message));
        }
        if usage != Usage::Template && self.hides_a_result(&term, names.flow) {
            let message = format!(
                "{written} reads the parameter; the other engine reads the result of the item of that name"
            );
            names.findings.push(finding(Code::EngineDifference, message));
        }
        if names.family.edition != Edition::First
            && let Term::At(_, keys, _) = &mut term
            && let Some(last) = keys.pop_if(|key| key == "length")
        {
            return Term::Field(term.into(), last, written);
        }
        term
    }

    /// Whether `term` reads a parameter that has the name of a finished item with no `output`.
    fn hides_a_result(&self, term: &Term, flow: &Definition) -> bool {
        let keys = term.context_keys().unwrap_or_default();
        let [root::PARAMS, name, ..] = keys[..] else { return false };
        let position = flow.position(name).filter(|position| flow.flow[*position].output.is_none());
        position.is_some_and(|position| self.facts.contains(&Fact::Item(position)))
    }

    /// `may_be_trigger` takes a name that nothing declares for one that the trigger must give.
    fn resolve(
        &self,
        keys: Vec<String>,
        may_be_trigger: bool,
        names: &mut Names,
    ) -> Result<Term, String> {
        let first = keys[0].as_str();
        let written = keys.join(".");
        let flow = names.flow;
        let under = |base: &[&str], skipped: usize| {
            let base = base.iter().map(|key| key.to_string());
            Term::At(
                Term::Context.into(),
                base.chain(keys[skipped..].to_vec()).collect(),
                written.clone(),
            )
        };
        if let Some((_, term)) = self.locals.iter().rev().find(|(name, _)| name == first) {
            return Ok(Term::At(term.clone().into(), keys[1..].to_vec(), written));
        }
        let item = flow.position(first);
        let output = item.and_then(|item| flow.flow[item].output.as_deref());
        let is_free = !may_be_trigger && !names.is_taken(first);
        let made = match (item, &names.producers(first)[..]) {
            _ if self.only_params => None,
            _ if first == root::ERROR => Some((Fact::Error, under(&[root::ERROR], 1))),
            (Some(item), _) if output.is_some() && output == keys.get(1).map(String::as_str) => {
                Some((Fact::Item(item), under(&[root::STEPS, first], 2)))
            }
            (Some(item), _) if is_free && flow.flow[item].has_result() => {
                let result = under(&[root::STEPS, first], 1);
                match output {
                    None => Some((Fact::Item(item), result)),
                    Some(name) if keys.len() == 1 => {
                        Some((Fact::Item(item), Term::object([(name, result)])))
                    }
                    Some(_) => None,
                }
            }
            (_, []) => None,
            (_, [only]) => {
                Some((Fact::Item(*only), under(&[root::STEPS, &flow.flow[*only].name], 1)))
            }
            _ => Some((Fact::Output(first), under(&[root::SHARED], 0))),
        };
        let is_declared = names.declared.contains(first);
        match made {
            Some((fact, term)) if self.facts.iter().any(|own| *own == fact) => Ok(term),
            Some((_, term)) if !is_declared && self.tested.iter().any(|own| own == first) => {
                Ok(term)
            }
            Some((fact, term))
                if !is_declared && self.usual_facts.iter().any(|own| *own == fact) =>
            {
                Ok(term)
            }
            Some((Fact::Error, _)) => {
                Err("error is there only where every path has had a failure".into())
            }
            Some(_) if !is_declared => Err(format!(
                "{written} is not there on every path to here; test it with exists() in a condition, or use it earlier"
            )),
            _ if may_be_trigger
                && (is_declared || self.only_params || output.is_none() || keys.len() == 1) =>
            {
                if first != "request_id"
                    && flow.params.as_ref().is_none_or(|all| !all.contains_key(first))
                {
                    names.required.insert(first.to_owned());
                }
                Ok(under(&[root::PARAMS], 0))
            }
            _ if is_declared => Ok(under(&[root::PARAMS], 0)),
            _ if item.is_some() => Err(match output {
                Some(output) => format!("the output of the item {first:?} is {first}.{output}"),
                None => format!("the item {first:?} has no result"),
            }),
            _ => {
                let outputs =
                    flow.flow.iter().filter_map(|item| item.output.as_deref().map(String::from));
                let known: Vec<String> = outputs.chain(names.declared.iter().cloned()).collect();
                let hint = suggestion(first, known.iter());
                Err(format!("{first:?} is neither in params nor an earlier output{hint}"))
            }
        }
    }

    /// An item's `input`: one reference, or a flat map or list of them.
    pub fn input(&self, input: &Data, place: &Place, names: &mut Names) -> Term {
        let mut one = |value: &Data, place: Place| match value.as_str() {
            Some(text) => self.reference(text, &place, names),
            None => {
                let kind = Data::kind(Some(value));
                let message =
                    format!("expected a reference, and got {kind}; put fixed values in params");
                names.findings.push(Finding::new(Code::InvalidSpec, place, message));
                Term::Literal(Data::Null)
            }
        };
        match (input.items(), input.fields()) {
            (Some(items), _) => Term::List(
                items.iter().zip(0..).map(|(item, at)| one(item, place.at(at))).collect(),
            ),
            (_, Some(fields)) => {
                Term::object(fields.iter().map(|(key, value)| (&**key, one(value, place.at(key)))))
            }
            _ => one(input, place.clone()),
        }
    }

    /// A value whose strings may hold `${name}`.
    pub fn template(&self, value: &Data, place: &Place, names: &mut Names) -> Term {
        match (value.as_str(), value.items(), value.fields()) {
            (Some(text), ..) => self.text(text, place, names),
            (_, Some(items), _) => {
                Term::List(items.iter().map(|item| self.template(item, place, names)).collect())
            }
            (.., Some(fields)) => Term::object(
                fields.iter().map(|(key, value)| (&**key, self.template(value, place, names))),
            ),
            _ => Term::Literal(value.clone()),
        }
    }

    /// `${name}` alone keeps its value's type. `$${` is a plain `${`.
    pub fn text(&self, mut text: &str, place: &Place, names: &mut Names) -> Term {
        let mut parts = Vec::new();
        while let Some((before, rest)) = text.split_once("${") {
            text = rest;
            if before.ends_with('$') {
                parts.push(Term::text(&format!("{before}{{")));
                continue;
            }
            let Some((name, rest)) = rest.split_once('}') else {
                let message = "a ${ is never closed; write $${ for those two characters";
                names.findings.push(Finding::new(Code::ExprSyntax, place.clone(), message));
                break;
            };
            parts.extend((!before.is_empty()).then(|| Term::text(before)));
            parts.push(self.dotted(name, Usage::Template, place, names));
            text = rest;
        }
        parts.extend((!text.is_empty() || parts.is_empty()).then(|| Term::text(text)));
        if parts.len() == 1 { parts.remove(0) } else { Term::Text(parts) }
    }
}
