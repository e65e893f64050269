//! Finds what a spec will use before it runs: its containers, the hosts that the interpreter will
//! call, and the names that the catalog lacks.

use sandstep_workflow::spec::{Action, Eval, Invocation, Kind, NodeType, Sandbox, Scorer, Step};
use sandstep_workflow::{BuiltIn, Code, Finding, Place, Spec};
use serde::Serialize;

use crate::Catalog;
use crate::catalog::{Backend, Binding, Endpoint, Unknown};
use crate::handlers::{JUDGE, destination, unfold};

/// A container that a spec may run.
#[derive(Clone, Debug)]
pub struct Container {
    /// The object that has its fields, or the field that names its entry in the catalog.
    pub place: Place,
    /// It is the catalog that describes it.
    pub in_catalog: bool,
    /// It needs the run's repository.
    pub checks_out: bool,
    /// Its image and its limits.
    pub sandbox: Sandbox,
    /// The cache that it keeps.
    pub cache: Option<String>,
    /// It pushes its changes as soon as it has made them.
    pub pushes: bool,
}

fn pushes(action: &Action) -> bool {
    matches!(action, Action::Shell(shell, _) if shell.push != Some(false))
}

fn cache_of(action: &Action) -> Option<String> {
    if let Action::Shell(shell, _) = action {
        shell.cache.as_deref().map(String::from)
    } else {
        None
    }
}

/// A host that the interpreter may call. Without a credential, such a call gets past the team's
/// allowlist and the audit log.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Host {
    /// `HOST:PORT`.
    pub host: String,
    /// `agent`, `mcp` or `service`.
    pub kind: &'static str,
    /// Its name in the catalog.
    pub name: String,
    /// The team's credential with which the runner makes the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential: Option<String>,
}

/// An endpoint that is called through the runner.
#[derive(Clone, Debug)]
pub struct ForwardedCall {
    /// The field that names it.
    pub place: Place,
    /// The team's credential.
    pub credential: String,
    /// The name of its host.
    pub host: String,
    /// Its port.
    pub port: u16,
}

/// What a spec will use, as far as that can be known before a run.
#[derive(Debug, Default)]
pub struct Survey {
    /// In the spec's order.
    pub containers: Vec<Container>,
    /// Sorted. A name that comes from a node's inputs counts as every name of its kind.
    pub hosts: Vec<Host>,
    /// In the spec's order.
    pub forwarded_calls: Vec<ForwardedCall>,
    /// Findings, besides those of a [`Report`](sandstep_workflow::Report).
    pub findings: Vec<Finding>,
    /// There is a container that only the run's values will show.
    has_unknown_container: bool,
}

impl Survey {
    /// Looks at every node, whether or not a run can reach it.
    pub fn of(spec: &Spec, catalog: &Catalog) -> Self {
        let mut walk = Walk { catalog, survey: Self::default() };
        for (id, node) in spec.nodes() {
            if let Kind::Dispatch(action, _) = &node.kind {
                walk.action(action, &spec.place(id));
            }
        }
        for (name, place) in spec.required_resources() {
            walk.survey.findings.extend(catalog.folder.check_declared(name, place));
        }
        walk.survey.hosts.sort();
        walk.survey.hosts.dedup();
        walk.survey
    }

    /// Whether a run may need a runner.
    pub fn needs_runner(&self) -> bool {
        self.has_unknown_container
            || !self.containers.is_empty()
            || !self.forwarded_calls.is_empty()
    }
}

struct Walk<'a> {
    catalog: &'a Catalog,
    survey: Survey,
}

impl Walk<'_> {
    fn action(&mut self, action: &Action, place: &Place) {
        match action {
            Action::Shell(_, sandbox) | Action::Container(_, sandbox) => {
                self.survey.containers.push(Container {
                    place: place.clone(),
                    in_catalog: false,
                    checks_out: action.has_own_checkout(),
                    sandbox: sandbox.clone(),
                    cache: cache_of(action),
                    pushes: pushes(action),
                });
            }
            Action::Step(step) => self.step(step, place),
            Action::Agent(node) => {
                self.agent(&node.agent_ref, node.workspace == Some(true), place.at("agentRef"));
            }
            Action::Mcp(node) => self.server(&node.connection_ref, place.at("connectionRef")),
            Action::Eval(eval) => self.eval(eval, place),
            Action::Invoke(call, container) => self.invocation(call, container.as_deref(), place),
            Action::Archive(archive) => {
                self.survey.findings.extend(destination(archive, self.catalog, place).err());
            }
        }
    }

    fn invocation(&mut self, call: &Invocation, container: Option<&Action>, place: &Place) {
        let folder = &self.catalog.folder;
        match container {
            Some(action) => self.binding(
                &Binding { action: action.clone(), checkout: false },
                false,
                pushes(action),
                place.clone(),
            ),
            None => match folder.service(&call.service, place) {
                Ok(service) => {
                    self.host(&service.endpoint, "service", &call.service, place);
                    self.survey.findings.extend(service.warnings.clone());
                }
                Err(found) => self.survey.findings.push(found),
            },
        }
        let cache = call
            .cache
            .as_ref()
            .map(|cache| folder.cache(&cache.resource, &place.at("cache").at("resource")));
        self.survey.findings.extend(cache.and_then(Result::err));
    }

    fn step(&mut self, step: &Step, place: &Place) {
        let config = step.config.clone().unwrap_or_default();
        let settings = place.at("config");
        let is_given = |key: &&str| config.get(*key).is_some_and(|value| !value.is_null());
        match self.catalog.built_in(&step.step) {
            Some(executor @ BuiltIn::Executor(typed)) => {
                if !executor.required_config().iter().all(is_given) {
                    let server = config.get("connectionRef").and_then(|id| id.as_str());
                    return self.any(typed, server, &settings);
                }
                match unfold(typed, config, &settings) {
                    Ok(action) => self.action(&action, &settings),
                    Err(found) => self.report(Code::InvalidConfig, found.path, found.message),
                }
            }
            Some(BuiltIn::PublishOutcome) => {
                if let Some(class) = config.get("action").and_then(|class| class.as_str()) {
                    self.known(self.catalog.risk_class(class), settings.at("action"));
                }
            }
            Some(BuiltIn::UpdateDomainState | BuiltIn::PushPatch) => {}
            // The report has what is wrong with the name.
            None => {
                if let Ok(binding) = self.catalog.step(&step.step) {
                    self.binding(
                        binding,
                        binding.checks_out(),
                        pushes(&binding.action),
                        place.at("step"),
                    );
                }
            }
        }
    }

    /// An executor step whose subject comes from its inputs.
    fn any(&mut self, typed: NodeType, server: Option<&str>, place: &Place) {
        let catalog = self.catalog;
        match (typed, server) {
            (NodeType::Mcp, Some(id)) => self.server(id, place.at("connectionRef")),
            (NodeType::Mcp, None) => {
                catalog.server_names().for_each(|id| self.server(id, place.clone()));
            }
            (NodeType::ContainerStep, _) => self.survey.has_unknown_container = true,
            _ => {
                let is_eval = typed == NodeType::Eval;
                for name in catalog.agent_names().filter(|name| !is_eval || *name == JUDGE) {
                    match catalog.agent(name).map(|agent| &agent.backend) {
                        Ok(Backend::Chat(model)) => {
                            self.host(&model.endpoint, "agent", name, place)
                        }
                        _ => self.survey.has_unknown_container = true,
                    }
                }
                self.survey.has_unknown_container |= is_eval && !catalog.steps.is_empty();
            }
        }
    }

    fn eval(&mut self, eval: &Eval, place: &Place) {
        for (position, scorer) in eval.scorers.iter().enumerate() {
            let place = place.at("scorers").at(position);
            match scorer {
                Scorer::Gate { gate, .. } => {
                    if let Some(binding) = self.known(self.catalog.step(gate), place.at("gate")) {
                        // A gate's changes are never pushed.
                        self.binding(binding, true, false, place.at("gate"));
                    }
                }
                Scorer::Policy { risk_class } => {
                    self.known(self.catalog.risk_class(risk_class), place.at("riskClass"));
                }
                Scorer::Judge { rubric_ref, .. } => {
                    self.known(self.catalog.rubric(rubric_ref), place.at("rubricRef"));
                    self.agent(JUDGE, false, place.at("kind"));
                }
                Scorer::Assert { .. } | Scorer::Pii | Scorer::Trajectory { .. } => {}
            }
        }
    }

    fn agent(&mut self, name: &str, workspace: bool, place: Place) {
        match self.known(self.catalog.agent(name), place.clone()).map(|agent| &agent.backend) {
            Some(Backend::Chat(_)) if workspace => {
                let message = format!("{name:?} has no image, so it cannot have a workspace");
                self.report(Code::InvalidConfig, place, message);
            }
            Some(Backend::Chat(model)) => self.host(&model.endpoint, "agent", name, &place),
            Some(Backend::Container(binding)) => {
                self.binding(binding, workspace, pushes(&binding.action), place)
            }
            None => {}
        }
    }

    fn server(&mut self, id: &str, place: Place) {
        let endpoint = self.catalog.server(id).map(|server| &server.endpoint);
        if let Some(endpoint) = self.known(endpoint, place.clone()) {
            self.host(endpoint, "mcp", id, &place);
        }
    }

    fn host(&mut self, endpoint: &Endpoint, kind: &'static str, name: &str, place: &Place) {
        let credential = endpoint.credential.as_ref().map(|credential| credential.0.clone());
        if let Some(credential) = credential.clone() {
            self.survey.forwarded_calls.push(ForwardedCall {
                place: place.clone(),
                credential,
                host: endpoint.url().host_str().unwrap_or_default().to_owned(),
                port: endpoint.url().port_or_known_default().unwrap_or_default(),
            });
        }
        let name = name.to_owned();
        self.survey.hosts.push(Host { host: endpoint.host(), kind, name, credential });
    }

    fn binding(&mut self, binding: &Binding, checks_out: bool, pushes: bool, place: Place) {
        let sandbox = binding.sandbox().cloned();
        let cache = cache_of(&binding.action);
        let container =
            |sandbox| Container { place, in_catalog: true, checks_out, sandbox, cache, pushes };
        self.survey.containers.extend(sandbox.map(container));
    }

    fn known<T>(&mut self, found: Result<T, Unknown>, place: Place) -> Option<T> {
        found.map_err(|unknown| self.report(Code::UnknownName, place, unknown)).ok()
    }

    fn report(&mut self, code: Code, place: Place, message: impl ToString) {
        self.survey.findings.push(Finding::new(code, place, message));
    }
}
