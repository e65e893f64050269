//! Finds near misses of the fields that guard something.
//!
//! A guard is an optional field without which a node may do more, or is checked less. An unknown
//! field is ignored, so `"Push": false` would push. A required field needs no entry here, since a
//! spec that misspells it does not fit the schema.
//!
//! This reads the JSON document and not the spec, which no longer has the unknown fields.

use std::collections::HashSet;

use serde_json::Value;

use super::{BuiltIn, Catalog, Code, Finding, Place, Report};
use crate::spec::NodeType;

/// A field's name, and other words that people use for it.
type Guard = (&'static str, &'static [&'static str]);

const PUSH: Guard = ("push", &["noPush", "skipPush", "autoPush", "dryRun"]);
const EXPECTED_SHA: Guard = ("expectedSha", &["expectedCommit", "expectedHead", "expectedHash"]);
const BRANCH: Guard = ("branch", &["branchName", "targetBranch"]);
const REF: Guard = ("ref", &["gitRef"]);
const MEMORY: Guard = ("memory", &["mem", "memoryLimit", "memoryMb", "maxMemory"]);
const READY_TIMEOUT: Guard = ("readyTimeoutMs", &["readyTimeoutSec"]);
const CANDIDATE_REF: Guard = ("candidateRef", &["candidate", "candidateBranch"]);
const PATCH_FROM: Guard = ("patchFrom", &["diffFrom"]);

const OF_ANY_NODE: &[Guard] = &[("maxVisits", &[])];
const OF_A_SANDBOX: &[Guard] = &[
    ("network", &["net", "networking", "networkMode", "noNetwork"]),
    ("timeoutMs", &["timeoutSec", "timeoutSeconds", "timeoutMillis", "timeoutMinutes"]),
    ("cpus", &["cpuLimit", "maxCpus"]),
    MEMORY,
    REF,
];
const OF_A_SHELL_NODE: &[Guard] = &[
    PUSH,
    EXPECTED_SHA,
    ("paths", &["allowedPaths", "onlyPaths"]),
    ("trackedOnly", &["onlyTracked"]),
    ("passExitCodes", &[]),
];
const OF_A_CONTAINER_STEP: &[Guard] = &[("inputSchema", &[]), ("outputSchema", &[])];
const OF_AN_EVAL: &[Guard] = &[("judgeAdvisory", &[]), CANDIDATE_REF];
const OF_AN_APPROVAL: &[Guard] = &[
    ("approverCount", &["approvers", "approvals", "approvalCount", "minApprovers", "minApprovals"]),
    PATCH_FROM,
];
const OF_A_FAN_OUT: &[Guard] = &[("concurrency", &["maxConcurrency"])];
const OF_SHELL_INPUTS: &[Guard] = &[BRANCH, REF, EXPECTED_SHA];
const OF_PUSH_SETTINGS: &[Guard] = &[BRANCH, EXPECTED_SHA];
const OF_A_PULL_REQUEST: &[Guard] = &[("draft", &["isDraft"]), ("base", &["baseBranch"])];

/// A key that starts like this is a comment, or an editor's own.
const COMMENT_MARKS: [&str; 3] = ["//", "#", "x-"];
/// A name of this many letters may have two typos. A shorter one may have one.
const LONG_NAME: usize = 8;

/// Reports each near miss, in place of the warning that its field is unknown or ignored.
pub fn check(document: &Value, catalog: &Catalog, findings: &mut Vec<Finding>) {
    let mut check = Check { catalog, found: Vec::new() };
    check.misplaced(document, &Place::default(), PUSH);
    for (id, node) in entries(&document["nodes"]) {
        check.node(node, &Place::node(id));
    }
    let places: HashSet<&Place> = check.found.iter().map(|found| &found.path).collect();
    findings.retain(|found| {
        let is_milder = matches!(found.code, Code::UnknownField | Code::IgnoredField);
        !(is_milder && places.contains(&found.path))
    });
    findings.extend(check.found);
}

/// The guard among a shell node's inputs that this name is a near miss of, if any.
pub fn misspelt_shell_input(name: &str) -> Option<&'static str> {
    near_miss(name, OF_SHELL_INPUTS).or_else(|| resembles(name, PUSH).then_some(PUSH.0))
}

struct Check<'a> {
    catalog: &'a Catalog,
    found: Vec<Finding>,
}

impl Check<'_> {
    fn node(&mut self, node: &Value, place: &Place) {
        let Ok(node_type) = serde_json::from_value(node["type"].clone()) else { return };
        self.fields(node, place, OF_ANY_NODE);
        self.fields(node, place, &guards_of(node_type));
        self.parts(node_type, node, place);
        match node_type {
            NodeType::Shell => {
                self.settings(node, place, "inputs", OF_SHELL_INPUTS);
                self.misplaced(&node["inputs"], &place.at("inputs"), PUSH);
            }
            NodeType::Step => self.step(node, place),
            _ => {}
        }
    }

    /// The objects inside a node, or inside the `config` that stands for one.
    fn parts(&mut self, node_type: NodeType, node: &Value, place: &Place) {
        let mut each = |list: &str, guards: &[Guard]| {
            for (position, item) in node[list].as_array().into_iter().flatten().enumerate() {
                self.fields(item, &place.at(list).at(position), guards);
            }
        };
        match node_type {
            NodeType::HumanInput => each("fields", &[("required", &["mandatory"])]),
            NodeType::Shell => {
                each("services", &[MEMORY, READY_TIMEOUT]);
                self.fields(&node["pullRequest"], &place.at("pullRequest"), OF_A_PULL_REQUEST);
            }
            NodeType::ContainerStep => {
                each("services", &[MEMORY, READY_TIMEOUT]);
                self.fields(&node["sidecar"], &place.at("sidecar"), &[READY_TIMEOUT]);
            }
            _ => {}
        }
    }

    /// The settings of a catalog's step are its own data, so any name may be right there.
    fn step(&mut self, node: &Value, place: &Place) {
        self.misplaced(node, place, PUSH);
        self.misplaced(node, place, EXPECTED_SHA);
        match node["step"].as_str().and_then(|name| self.catalog.built_in(name)) {
            Some(BuiltIn::PushPatch) => {
                self.settings(node, place, "config", OF_PUSH_SETTINGS);
                self.settings(node, place, "inputs", OF_PUSH_SETTINGS);
            }
            Some(BuiltIn::Executor(typed)) => {
                self.settings(node, place, "config", &guards_of(typed));
                self.parts(typed, &node["config"], &place.at("config"));
                if typed == NodeType::Eval {
                    self.settings(node, place, "inputs", &[CANDIDATE_REF]);
                }
            }
            _ => {}
        }
    }

    /// Checks `inputs` or `config`. A near miss of that name itself counts if it hides a guard.
    fn settings(&mut self, node: &Value, place: &Place, name: &'static str, guards: &[Guard]) {
        self.fields(&node[name], &place.at(name), guards);
        let is_guard = |key: &str| guards.iter().any(|guard| resembles(key, *guard));
        for (key, value) in entries(node) {
            if near_miss(key, &[(name, &[])]).is_some()
                && entries(value).any(|(inner, _)| is_guard(inner))
            {
                self.misspelt(place.at(key), name);
            }
        }
    }

    fn fields(&mut self, object: &Value, place: &Place, guards: &[Guard]) {
        for (key, _) in entries(object) {
            if let Some(name) = near_miss(key, guards) {
                self.misspelt(place.at(key), name);
            }
        }
    }

    /// Reports a guard, however it is spelt, in an object where it has no effect.
    fn misplaced(&mut self, object: &Value, place: &Place, guard: Guard) {
        for (key, _) in entries(object).filter(|(key, _)| resembles(key, guard)) {
            let message = format!(
                "it would be ignored here, and a push would go ahead without it; {:?} is a field \
                 of a shell node itself",
                guard.0
            );
            self.report(place.at(key), message);
        }
    }

    fn misspelt(&mut self, place: Place, name: &str) {
        let message =
            format!("no such field, and the node would run unguarded; did you mean {name:?}?");
        self.report(place, message);
    }

    fn report(&mut self, place: Place, message: String) {
        if self.found.len() < Report::MAX_FINDINGS {
            self.found.push(Finding::new(Code::MisspeltGuard, place, message));
        }
    }
}

fn guards_of(node_type: NodeType) -> Vec<Guard> {
    match node_type {
        NodeType::Shell => [OF_A_SHELL_NODE, OF_A_SANDBOX].concat(),
        NodeType::ContainerStep => [OF_A_CONTAINER_STEP, OF_A_SANDBOX].concat(),
        NodeType::Eval => OF_AN_EVAL.to_vec(),
        NodeType::FanOut => OF_A_FAN_OUT.to_vec(),
        NodeType::HumanApproval => OF_AN_APPROVAL.to_vec(),
        NodeType::HumanDecision | NodeType::HumanInput | NodeType::HumanReview => vec![PATCH_FROM],
        _ => Vec::new(),
    }
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// The name of the guard that `key` is most like, unless it is that very name.
fn near_miss(key: &str, guards: &[Guard]) -> Option<&'static str> {
    let similar = guards.iter().filter(|guard| resembles(key, **guard));
    let (name, _) = similar.min_by_key(|(name, _)| typos(&letters(key), name))?;
    (*name != key).then_some(name)
}

fn resembles(key: &str, (name, other_words): Guard) -> bool {
    if COMMENT_MARKS.iter().any(|mark| key.starts_with(mark)) {
        return false;
    }
    let key = letters(key);
    let most_typos = if name.len() < LONG_NAME { 1 } else { 2 };
    let is_typo =
        key.chars().count().abs_diff(name.len()) <= most_typos && typos(&key, name) <= most_typos;
    is_typo || other_words.iter().any(|word| word.eq_ignore_ascii_case(&key))
}

/// How many letters must be added, dropped, replaced or swapped to make `key` a name.
fn typos(key: &str, name: &str) -> usize {
    strsim::osa_distance(key, &letters(name))
}

/// A name without its case, spaces and punctuation.
pub(super) fn letters(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
