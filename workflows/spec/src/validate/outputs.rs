//! The fields that each kind of node leaves at `nodes.ID`.
//!
//! Tests hold these lists to the real outputs: the runner's answers to `docs/openapi.json`, and the
//! others to what runs really give.

use serde_json::Value;

use super::shape::Shape::{self, Any, Scalar};
use super::{BuiltIn, Catalog, StepOutput};
use crate::Contract;
use crate::spec::{Action, Detour, FanOut, Human, Kind, Node, NodeType, Step};

/// Branches whose results have more keys than this may have any.
const MAX_RESULT_KEYS: usize = 100;

/// What is at `nodes.ID`. For a fan-out, `branch` has the nodes that its branches can reach.
pub fn of_node<'a>(node: &'a Node, branch: &[&'a Node], catalog: &'a Catalog) -> Shape<'a> {
    let output = match &node.kind {
        Kind::Dispatch(action, _) => Some(of_work(action, catalog)),
        Kind::FanOut(fan) => Some(of_fan_out(fan, branch)),
        Kind::Signal(..) => Some(Any),
        Kind::Human(human, ..) => Some(of_answer(human)),
        _ => None,
    };
    let fields = [
        output.map(|output| ("output", output)),
        node.action().map(|_| ("error", Scalar)),
        node.common.max_visits.map(|_| ("visits", Scalar)),
    ];
    Shape::Object(fields.into_iter().flatten().collect())
}

fn of_work<'a>(action: &'a Action, catalog: &'a Catalog) -> Shape<'a> {
    match action {
        Action::Shell(..) => of_shell(),
        Action::Container(step, _) => {
            of_container(step.output_schema.as_ref().map(Contract::source))
        }
        Action::Step(step) => of_step(step, catalog),
        Action::Agent(agent) => of_agent(catalog.agent_schemas.get(&*agent.agent_ref)),
        Action::Mcp(_) => of_tool(),
        Action::Eval(_) => of_eval(),
        Action::Invoke(..) | Action::Archive(_) => Any,
    }
}

fn of_step<'a>(step: &'a Step, catalog: &'a Catalog) -> Shape<'a> {
    let setting = |name: &str| step.config.as_ref()?.get(name);
    match catalog.built_in(&step.step) {
        Some(BuiltIn::UpdateDomainState) => Shape::object(&["status"], []),
        Some(BuiltIn::PublishOutcome) => {
            Shape::object(&["action", "decision", "approverCount", "reason"], [])
        }
        Some(BuiltIn::PushPatch) => of_shell(),
        Some(BuiltIn::Executor(NodeType::Agent)) => {
            let name = setting("agentRef").and_then(Value::as_str);
            of_agent(name.and_then(|name| catalog.agent_schemas.get(name)))
        }
        Some(BuiltIn::Executor(NodeType::Mcp)) => of_tool(),
        Some(BuiltIn::Executor(NodeType::Eval)) => of_eval(),
        Some(BuiltIn::Executor(_)) => of_container(setting("outputSchema")),
        None => match catalog.steps.get(&*step.step).map(|entry| &entry.output) {
            Some(StepOutput::Shell) => of_shell(),
            Some(StepOutput::Fitting(contract)) => Shape::Schema(contract.source()),
            Some(StepOutput::Unknown) | None => Any,
        },
    }
}

fn of_shell<'a>() -> Shape<'a> {
    let scalars = [
        "passed",
        "exitCode",
        "summary",
        "persisted",
        "retryable",
        "refusedByPolicy",
        "resultError",
        "committedSha",
        "provenanceArtifactId",
        "rebased",
        "signal",
        "timedOut",
        "oomKilled",
        "patchArtifactId",
        "patchSha256",
    ];
    let cache = Shape::object(
        &["name", "saved", "bytes", "reason", "restoreMs", "saveMs"],
        [("restoredFrom", Shape::object(&["branch", "jobId"], []))],
    );
    let others = [
        ("result", Any),
        ("filesChanged", Shape::list(Scalar)),
        ("notCommitted", Shape::list(Scalar)),
        ("pullRequest", Shape::object(&["number", "url"], [])),
        ("cache", cache),
    ];
    of_job(scalars.map(|name| (name, Scalar)).into_iter().chain(others))
}

fn of_container(schema: Option<&Value>) -> Shape<'_> {
    of_job([("result", schema.map_or(Any, Shape::Schema)), ("events", Shape::list(Any))])
}

/// Adds the fields that every answer of the runner has. On Temporal, the worker adds `machine`.
fn of_job<'a>(own: impl IntoIterator<Item = (&'a str, Shape<'a>)>) -> Shape<'a> {
    let phases = Shape::object(&["queueMs", "prepareMs", "runMs", "collectMs", "pushMs"], []);
    let usage = Shape::object(&["peakMemoryBytes", "cpuTimeMs", "warm"], [("phases", phases)]);
    let reached = Shape::object(&["host", "port", "connections", "bytesSent", "bytesReceived"], []);
    let refused = Shape::object(&["host", "port", "reason", "request", "count"], []);
    let hosts = [("reached", Shape::list(reached)), ("refused", Shape::list(refused))];
    let kept_file = Shape::object(&["path", "artifactId", "bytes", "sha256"], []);
    let common = [
        ("jobId", Scalar),
        ("baseSha", Scalar),
        ("artifactId", Scalar),
        ("artifacts", Shape::list(kept_file)),
        ("artifactNotes", Shape::list(Scalar)),
        ("leftOut", Shape::list(Scalar)),
        ("usage", usage),
        ("egress", Shape::object(&[], hosts)),
        ("machine", Scalar),
    ];
    Shape::Object(own.into_iter().chain(common).collect())
}

/// The fields of a model and those of a container, since another catalog may have the other kind.
fn of_agent(contract: Option<&Contract>) -> Shape<'_> {
    let of_result = contract.map_or(Any, |contract| Shape::CopiedFrom(contract.source()));
    Shape::object(
        &["text", "finishReason", "model", "baseSha", "jobId", "spanName"],
        [
            ("usage", Shape::object(&["inputTokens", "outputTokens"], [])),
            ("object", of_result.clone()),
            ("toolCalls", of_result),
        ],
    )
}

fn of_tool<'a>() -> Shape<'a> {
    Shape::object(&[], [("result", Any), ("content", Shape::list(Any))])
}

fn of_eval<'a>() -> Shape<'a> {
    Shape::object(
        &["passed", "summary", "floorPassed", "score", "refusedByPolicy"],
        [
            ("decision", Shape::object(&["blocked", "reason"], [])),
            ("perAxis", Any),
            ("errors", Any),
            ("results", Shape::list(Shape::object(&["scorer", "value", "passed", "reason"], []))),
        ],
    )
}

fn of_answer(human: &Human) -> Shape<'_> {
    match human {
        Human::Approval(_) => Shape::object(&["action", "comment", "resolvedBy"], []),
        Human::Decision(_) | Human::Review(_) => Shape::object(&["value", "resolvedBy"], []),
        Human::Input(form) => {
            let keys: Vec<&str> = form.fields.iter().map(|field| &*field.key).collect();
            Shape::object(&["resolvedBy"], [("value", Shape::object(&keys, []))])
        }
    }
}

fn of_fan_out<'a>(fan: &'a FanOut, branch: &[&'a Node]) -> Shape<'a> {
    let counts = ["count", "succeeded", "failed", "skipped"];
    let results = ("results", Shape::list(of_branch(fan, branch)));
    match fan.pluck {
        Some(_) => Shape::object(&counts, [results, ("plucked", Shape::list(Any))]),
        None => Shape::object(&counts, [results]),
    }
}

/// One entry of a fan-out's `results`.
pub fn of_branch<'a>(fan: &'a FanOut, branch: &[&'a Node]) -> Shape<'a> {
    let exports = fan.exports.as_deref().unwrap_or_default();
    let exports = Shape::Object(exports.iter().map(|path| (path.as_str(), Any)).collect());
    Shape::object(&["status", "error"], [("result", of_result(branch)), ("exports", exports)])
}

/// The keys of every result with which these nodes can end a branch.
fn of_result<'a>(branch: &[&'a Node]) -> Shape<'a> {
    let mut keys = Vec::new();
    for node in branch {
        if let Kind::Terminate(end) = &node.kind {
            keys.extend(end.result.iter().map(|(key, _)| key.as_str()));
        }
        if node.detours().any(|(_, detour)| matches!(detour, Detour::End(_))) {
            keys.push("message");
        }
        if keys.len() > MAX_RESULT_KEYS {
            return Any;
        }
    }
    Shape::Object(keys.into_iter().map(|key| (key, Any)).collect())
}
