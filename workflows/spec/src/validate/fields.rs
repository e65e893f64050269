//! Checks each node's expressions and paths, and warns of fields that have no effect.

use super::{Code, Finding, Place};
use crate::spec::{Action, Binding, Bindings, Eval, Handling, Human, Kind, Node, Scorer};
use crate::{Expression, ReadPath, Spec, path};

/// The only inputs that a shell node reads.
const SHELL_INPUTS: [&str; 5] = ["command", "image", "branch", "ref", "expectedSha"];

pub fn check(spec: &Spec, findings: &mut Vec<Finding>) {
    let mut check = Check { spec, findings };
    for (id, node) in spec.nodes() {
        check.node(node, &Place::node(id));
    }
}

struct Check<'a> {
    spec: &'a Spec,
    findings: &'a mut Vec<Finding>,
}

impl Check<'_> {
    fn node(&mut self, node: &Node, place: &Place) {
        if let Some(path) = node.store_as() {
            self.reserved(path.reserved_key(), place.at("storeAs"));
        }
        let is_idle = node.common.on_exhausted.is_some() && node.common.max_visits.is_none();
        self.ignored(is_idle, place.at("onExhausted"), " without maxVisits");
        match &node.kind {
            Kind::Dispatch(action, handling) => self.dispatch(action, handling, place),
            Kind::Set(set) => {
                self.bindings(&set.values, &place.at("values"));
                for (path, _) in set.values.iter() {
                    self.reserved(path.reserved_key(), place.at("values").at(path.as_ref()));
                }
            }
            Kind::Cond(cond) => self.expression(&cond.expr, place.at("expr")),
            Kind::FanOut(fan) => {
                self.binding(&fan.over, &place.at("over"));
                let key = fan.item_key.as_deref().filter(|key| path::is_reserved(key));
                self.reserved(key, place.at("itemKey"));
                for (position, path) in
                    fan.exports.as_deref().unwrap_or_default().iter().enumerate()
                {
                    self.read(Some(path), place.at("exports").at(position));
                }
            }
            Kind::Terminate(end) => self.bindings(&end.result, &place.at("result")),
            Kind::Human(Human::Approval(approval), ..) => {
                self.read(approval.context_from.as_ref(), place.at("contextFrom"));
                if let Some(count) = &approval.approver_count {
                    self.binding(count, &place.at("approverCount"));
                }
            }
            Kind::Human(Human::Decision(decision), ..) => {
                self.read(decision.context_from.as_ref(), place.at("contextFrom"));
            }
            Kind::Human(Human::Review(review), ..) => {
                self.read(Some(&review.content_from), place.at("contentFrom"));
            }
            Kind::Human(Human::Input(_), ..) | Kind::Signal(..) => {}
            Kind::Sleep(_) | Kind::Open(_) | Kind::Return(_) | Kind::Raise(_) => {}
        }
    }

    fn dispatch(&mut self, action: &Action, handling: &Handling, place: &Place) {
        self.bindings(&handling.inputs, &place.at("inputs"));
        self.ignored(
            handling.retry.is_some(),
            place.at("retry"),
            r#"; use "onFail": {"retry": N}"#,
        );
        self.ignored(
            handling.start_to_close_timeout.is_some(),
            place.at("startToCloseTimeout"),
            "",
        );
        self.ignored(handling.heartbeat_timeout.is_some(), place.at("heartbeatTimeout"), "");
        match action {
            Action::Shell(..) => {
                for (name, _) in handling.inputs.iter() {
                    let why = "; a shell node reads only the inputs command, image, branch, ref and expectedSha";
                    self.ignored(
                        !SHELL_INPUTS.contains(&&**name),
                        place.at("inputs").at(name),
                        why,
                    );
                }
            }
            Action::Mcp(mcp) => self.ignored(mcp.span_name.is_some(), place.at("spanName"), ""),
            Action::Eval(eval) => {
                let has_inputs = handling.inputs.iter().next().is_some();
                self.ignored(has_inputs, place.at("inputs"), "; scorers read only the target");
                self.eval(eval, place);
            }
            Action::Container(..) | Action::Step(_) | Action::Agent(_) => {}
            Action::Invoke(..) | Action::Archive(_) => {}
        }
    }

    fn eval(&mut self, eval: &Eval, place: &Place) {
        self.binding(&eval.target, &place.at("target"));
        if let Some(branch) = &eval.candidate_ref {
            self.binding(branch, &place.at("candidateRef"));
        }
        self.ignored(eval.span_name.is_some(), place.at("spanName"), "");
        for (position, scorer) in eval.scorers.iter().enumerate() {
            let place = place.at("scorers").at(position);
            match scorer {
                Scorer::Assert { expr } => self.expression(&expr.0, place.at("expr")),
                Scorer::Trajectory { from } => self.ignored(from.is_some(), place.at("from"), ""),
                Scorer::Judge { baseline_from, .. } => {
                    self.ignored(baseline_from.is_some(), place.at("baselineFrom"), "");
                }
                Scorer::Gate { .. } | Scorer::Policy { .. } | Scorer::Pii => {}
            }
        }
    }

    fn bindings<K: AsRef<str>>(&mut self, bindings: &Bindings<K>, place: &Place) {
        bindings.iter().for_each(|(key, binding)| self.binding(binding, &place.at(key.as_ref())));
    }

    fn binding(&mut self, binding: &Binding, place: &Place) {
        match binding {
            Binding::From(path, _) => self.read(Some(path), place.at("from")),
            Binding::Expr(expression) => self.expression(expression, place.at("expr")),
            Binding::Literal(_) => {}
        }
    }

    fn expression(&mut self, expression: &Expression, place: Place) {
        let error = expression.syntax_error();
        self.findings.extend(error.map(|error| Finding::new(Code::ExprSyntax, place, error)));
    }

    fn read(&mut self, path: Option<&ReadPath>, place: Place) {
        if let Some(id) = path.and_then(ReadPath::node)
            && !self.spec.nodes().contains_key(id)
        {
            let message = format!("there is no node {id:?}, so this is always missing");
            self.findings.push(Finding::new(Code::UnknownNodeRef, place, message));
        }
    }

    fn reserved(&mut self, key: Option<&str>, place: Place) {
        if let Some(key) = key {
            let message = format!("the key {key:?} may not be written");
            self.findings.push(Finding::new(Code::ReservedPathSegment, place, message));
        }
    }

    fn ignored(&mut self, is_set: bool, place: Place, more: &str) {
        if is_set {
            self.findings.push(Finding::new(
                Code::IgnoredField,
                place,
                format!("it has no effect{more}"),
            ));
        }
    }
}
