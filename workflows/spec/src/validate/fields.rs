//! Checks each node's expressions and paths, and warns of fields that have no effect.

use super::references::{Complaint, References};
use super::{Catalog, Code, Finding, Place, Report};
use crate::spec::{Action, Approval, Binding, Bindings, Eval, FanOut, Handling, Human, Kind, Node};
use crate::spec::{Sandbox, Scorer, is_path_in_context};
use crate::{Data, Expression, ReadPath, Spec, path};

/// The only inputs that a shell node reads.
const SHELL_INPUTS: [&str; 5] = ["command", "image", "branch", "ref", "expectedSha"];

pub fn check(spec: &Spec, catalog: &Catalog, findings: &mut Vec<Finding>) {
    let references = References::new(spec, catalog);
    let mut check = Check { references, earlier: Vec::new(), findings };
    for (position, (id, node)) in spec.nodes().iter().enumerate() {
        check.earlier = check.references.nodes_before(position);
        check.node(node, &Place::node(id));
    }
}

struct Check<'a> {
    references: References<'a>,
    /// Which nodes can have written to the context that is being read.
    earlier: Vec<bool>,
    findings: &'a mut Vec<Finding>,
}

impl<'a> Check<'a> {
    fn node(&mut self, node: &'a Node, place: &Place) {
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
                self.literal(&fan.over, place.at("over"), "a list", |over| over.items().is_some());
                let key = fan.item_key.as_deref().filter(|key| path::is_reserved(key));
                self.reserved(key, place.at("itemKey"));
                self.branch_paths(fan, place);
            }
            Kind::Terminate(end) => self.bindings(&end.result, &place.at("result")),
            Kind::Human(Human::Approval(approval), ..) => {
                self.read(approval.context_from.as_ref(), place.at("contextFrom"));
                if let Some(count) = &approval.approver_count {
                    let place = place.at("approverCount");
                    self.binding(count, &place);
                    let wanted = format!("a whole number from 1 to {}", Approval::MAX_APPROVERS);
                    self.literal(count, place, &wanted, |count| {
                        Approval::count_of(count).is_some()
                    });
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

    /// Checks the paths that a fan-out reads when a branch ends.
    fn branch_paths(&mut self, fan: &'a FanOut, place: &Place) {
        self.earlier = self.references.nodes_in_branch(fan);
        for (position, path) in fan.exports.as_deref().unwrap_or_default().iter().enumerate() {
            self.read(Some(path), place.at("exports").at(position));
        }
        if let Some(path) = &fan.pluck {
            let complaint = self.references.check_pluck(fan, &path.keys());
            self.complain(complaint, &place.at("pluck"));
        }
    }

    fn dispatch(&mut self, action: &Action, handling: &Handling, place: &Place) {
        self.bindings(&handling.inputs, &place.at("inputs"));
        self.bindings(&handling.env, &place.at("env"));
        if let Action::Shell(_, sandbox) | Action::Container(_, sandbox) = action {
            self.fixed_variables(sandbox, &place.at("env"));
        }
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
                    let why = "; a shell node reads only the inputs command, image, branch, ref and expectedSha, and takes data in env";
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

    /// A string in `env` is never a path. Elsewhere one that looks like a path is an error.
    fn fixed_variables(&mut self, sandbox: &Sandbox, place: &Place) {
        let variables = sandbox.env.iter().flatten();
        for (name, _) in variables.filter(|(_, value)| is_path_in_context(value)) {
            let message = r#"the variable gets this very text; write NAME: {"from": …} to read the path, or NAME: {"literal": …} if you mean the text"#;
            self.findings.push(Finding::new(Code::InvalidField, place.at(name), message));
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
                Scorer::Assert { expr } => self.assertion(&expr.0, &eval.target, place.at("expr")),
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

    /// Warns of a fixed value that its field cannot use, which is often a path that lacks `from`.
    fn literal(&mut self, binding: &Binding, place: Place, wanted: &str, fits: fn(&Data) -> bool) {
        if matches!(binding, Binding::Literal(value) if !fits(value)) {
            let message = format!(
                r#"the node will fail, since this is not {wanted}; a path needs {{"from": …}}"#
            );
            self.findings.push(Finding::new(Code::InvalidField, place, message));
        }
    }

    fn expression(&mut self, expression: &Expression, place: Place) {
        self.paths_below(&[], expression, &place);
        self.syntax(expression, place);
    }

    /// The paths of an assertion start at its eval's target.
    fn assertion(&mut self, expression: &Expression, target: &Binding, place: Place) {
        if let Binding::From(path, None) = target
            && self.complaint(&path.keys()).is_none()
        {
            self.paths_below(&path.keys(), expression, &place);
        }
        self.syntax(expression, place);
    }

    fn paths_below(&mut self, start: &[&str], expression: &Expression, place: &Place) {
        for path in expression.paths() {
            let keys = Vec::from_iter(start.iter().copied().chain(path.iter().map(String::as_str)));
            self.complain(self.complaint(&keys), place);
        }
    }

    fn syntax(&mut self, expression: &Expression, place: Place) {
        let error = expression.syntax_error();
        self.findings.extend(error.map(|error| Finding::new(Code::ExprSyntax, place, error)));
    }

    fn read(&mut self, path: Option<&ReadPath>, place: Place) {
        self.complain(path.and_then(|path| self.complaint(&path.keys())), &place);
    }

    /// A hint takes a search, so no more are made than can be listed.
    fn complaint(&self, keys: &[&str]) -> Option<Complaint> {
        if self.findings.len() >= Report::MAX_FINDINGS {
            return None;
        }
        self.references.check(keys, &self.earlier)
    }

    fn complain(&mut self, complaint: Option<Complaint>, place: &Place) {
        let finding = complaint.map(|(code, message)| Finding::new(code, place.clone(), message));
        self.findings.extend(finding);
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
