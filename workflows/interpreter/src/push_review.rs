//! The pushes of a spec that a policy would refuse, decided by the rules that the runner uses.
//!
//! These are warnings: a node that changes nothing pushes nothing, and so is not refused.

use sandstep_policy::{Branch, Connection, Team};
use sandstep_workflow::spec::{
    Action, Binding, Handling, Human, Kind, Node, PullRequest, PushPatch, Shell, Step,
};
use sandstep_workflow::{BuiltIn, Code, Data, Finding, Place, Spec};
use serde_json::json;

use crate::Catalog;

/// Where a run would push.
pub struct PushDestination<'a> {
    /// The run's connection.
    pub connection: &'a Connection,
    /// That connection's team.
    pub team: &'a Team,
    /// The branch of shell nodes that name none.
    pub run_branch: &'a str,
}

/// The branch that a node pushes to.
enum Target {
    OfTheRun,
    Named(String),
    /// It is this one if a path is missing.
    ByDefault(String),
    /// Only the run's values will show.
    Unknown,
}

/// What a node delivers, as far as that is known before a run.
struct Delivery<'a> {
    /// With `false`, it only stores a patch.
    pushes: bool,
    target: Target,
    pull_request: Option<PullRequest>,
    /// The shell step that makes the changes.
    shell: Option<&'a Shell>,
}

impl PushDestination<'_> {
    /// A warning for each cause for which a node's push, or its pull request, would be refused.
    pub fn refusals(&self, spec: &Spec, catalog: &Catalog) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (id, node) in spec.nodes() {
            let mut causes = Vec::new();
            let delivery = match &node.kind {
                Kind::Dispatch(action, handling) => match &**action {
                    Action::Step(step)
                        if catalog.built_in(&step.step) == Some(BuiltIn::PushPatch) =>
                    {
                        let source = source_of_patch(handling);
                        causes.extend(self.missing_approval(spec, source));
                        let source = source.and_then(|id| spec.nodes().get(id));
                        let stored = source.and_then(|node| of_shell_step(node, catalog));
                        Some(of_push_patch(step, handling, stored))
                    }
                    _ => of_shell_step(node, catalog),
                },
                _ => None,
            };
            let Some(delivery) = delivery else { continue };
            causes.extend(self.refused_pull_request(&delivery));
            if delivery.pushes {
                causes.extend(self.refused_branch(&delivery.target));
                causes.extend(delivery.shell.and_then(|shell| self.protected_path(shell)));
            }
            let warning = |cause| Finding::new(Code::PushRefused, Place::node(id), cause);
            findings.extend(causes.into_iter().map(warning));
        }
        findings
    }

    fn refused_branch(&self, target: &Target) -> Option<String> {
        let of_team = self.team.rights().push_branches;
        let of_connection = self.connection.push_rules.push_branches();
        if [of_team, of_connection].iter().flatten().any(Vec::is_empty) {
            let name = &self.connection.name;
            return Some(format!(
                "nothing can be pushed to connection {name:?}, since push_branches is empty"
            ));
        }
        let (name, when) = match target {
            Target::OfTheRun => (self.run_branch, "on the run's branch, which --branch sets"),
            Target::Named(name) => (&**name, "on this branch"),
            Target::ByDefault(name) => (&**name, "on the default of inputs.branch"),
            Target::Unknown => return None,
        };
        let cause = match Branch::parse(name) {
            Ok(branch) => {
                let admitted = self.team.admit_push(&branch);
                admitted.and_then(|()| self.connection.admit_push(&branch)).err()?.to_string()
            }
            Err(error) => error.to_string(),
        };
        Some(format!("any change will be refused {when}: {cause}"))
    }

    /// Finds an entry of `paths` that selects only protected paths.
    fn protected_path(&self, shell: &Shell) -> Option<String> {
        let refusal = |path: &str| {
            let admitted = self.team.admit_path(path.as_bytes());
            admitted.and_then(|()| self.connection.admit_path(path.as_bytes())).err()
        };
        shell.paths.as_deref()?.iter().find_map(|glob| {
            let path = glob.0.trim_start_matches("./").trim_end_matches('/');
            // The parent of a protected path is refused too, but other files in it are not.
            let below = refusal(&format!("{path}/**"))?;
            let cause = refusal(path).unwrap_or(below);
            Some(format!("any change to {:?} will be refused: {cause}", glob.0))
        })
    }

    /// The runner checks this before it runs the command, even if the node only stores a patch.
    fn refused_pull_request(&self, delivery: &Delivery) -> Option<String> {
        let pull_request = delivery.pull_request.as_ref()?;
        let branch = match &delivery.target {
            Target::OfTheRun => Some(self.run_branch),
            Target::Named(name) => Some(&**name),
            Target::ByDefault(_) | Target::Unknown => None,
        };
        let cause = if self.connection.forge.is_none() {
            format!("connection {:?} has no forge in the policy", self.connection.name)
        } else {
            match Branch::parse(pull_request.base.as_deref()?) {
                Err(error) => error.to_string(),
                Ok(base) if Some(base.as_str()) == branch => {
                    "its base is the branch that is pushed to".to_owned()
                }
                Ok(_) => return None,
            }
        };
        Some(format!("the node will be refused for its pullRequest: {cause}"))
    }

    /// Only the approval of a question that shows a patch can carry a signature for its push.
    fn missing_approval(&self, spec: &Spec, source: Option<&str>) -> Option<String> {
        self.team.approvers_file()?;
        let mut shown = spec.nodes().values().filter_map(|node| match &node.kind {
            Kind::Human(Human::Approval(_), heading, _) => heading.patch_from.as_deref(),
            _ => None,
        });
        if shown.any(|id| source.is_none_or(|source| source == id)) {
            return None;
        }
        Some(format!(
            "the push will be refused: team {:?} pushes only what an approver has signed, and no \
             humanApproval shows this patch with patchFrom",
            self.team.name()
        ))
    }
}

/// The delivery of a shell node, or of a node that names a shell step of the catalog.
fn of_shell_step<'a>(node: &'a Node, catalog: &'a Catalog) -> Option<Delivery<'a>> {
    let Kind::Dispatch(action, handling) = &node.kind else { return None };
    let action = match &**action {
        Action::Step(step) => &catalog.step(&step.step).ok()?.action,
        own => own,
    };
    let Action::Shell(shell, _) = action else { return None };
    Some(Delivery {
        pushes: shell.push != Some(false),
        target: input(handling, "branch").and_then(target).unwrap_or(Target::OfTheRun),
        pull_request: shell.pull_request.as_deref().cloned(),
        shell: Some(shell),
    })
}

/// What the step does not set is as in `stored`, the delivery of the node that made the patch.
fn of_push_patch<'a>(
    step: &Step,
    handling: &Handling,
    stored: Option<Delivery<'a>>,
) -> Delivery<'a> {
    let setting = |name: &str| {
        let configured = step.config.as_ref().and_then(|config| config.get(name));
        let configured = configured.filter(|value| !value.is_null());
        let configured = configured.map(|value| Binding::Literal(value.clone().into()));
        configured.or_else(|| input(handling, name).cloned())
    };
    let unknown =
        Delivery { pushes: true, target: Target::Unknown, pull_request: None, shell: None };
    let stored = stored.unwrap_or(unknown);
    let pull_request = match setting("pullRequest") {
        Some(Binding::Literal(value)) => {
            let settings = PushPatch::read(&json!({"pullRequest": value}), &Place::default());
            settings.ok().and_then(|settings| settings.pull_request)
        }
        // A pull request that the shell node asks for is reported there.
        _ => None,
    };
    let target = setting("branch").as_ref().and_then(target).unwrap_or(stored.target);
    Delivery { pushes: true, target, pull_request, shell: stored.shell }
}

/// The id of the node whose job a `pushPatch` step pushes, if its `jobId` says so plainly.
fn source_of_patch(handling: &Handling) -> Option<&str> {
    let Binding::From(path, _) = input(handling, "jobId")? else { return None };
    match path.keys()[..] {
        ["nodes", id, "output", "jobId"] => Some(id),
        _ => None,
    }
}

fn input<'a>(handling: &'a Handling, name: &str) -> Option<&'a Binding> {
    handling.inputs.iter().find(|(key, _)| *key == name).map(|(_, binding)| binding)
}

/// `None` for a value that is not a string, and so names no branch.
fn target(binding: &Binding) -> Option<Target> {
    Some(match binding {
        Binding::Literal(value) => Target::Named(value.as_str()?.to_owned()),
        Binding::From(path, _) if path.keys() == ["request", "branch"] => Target::OfTheRun,
        Binding::From(_, Some(Data::Text(default))) => Target::ByDefault(default.to_string()),
        _ => Target::Unknown,
    })
}
