//! The lines that mark a run's path on a flowchart.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Link;
use crate::trace::drawn_id;
use crate::{Spec, Status, Trace};

/// How a node went. If its branches disagree, the later one in this list is shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    Skipped,
    Passed,
    Failed,
    Active,
}

impl Mark {
    fn of(status: Status) -> Self {
        match status {
            Status::Running | Status::Waiting => Self::Active,
            Status::Skipped | Status::Cancelled => Self::Skipped,
            _ if status.is_success() => Self::Passed,
            _ => Self::Failed,
        }
    }

    fn class_and_style(self) -> (&'static str, &'static str) {
        match self {
            Self::Skipped => ("skipped", "fill:#e0e0e0,stroke:#616161"),
            Self::Passed => ("passed", "fill:#c8e6c9,stroke:#2e7d32"),
            Self::Failed => ("failed", "fill:#ffcdd2,stroke:#c62828"),
            Self::Active => ("active", "fill:#fff9c4,stroke:#f9a825"),
        }
    }
}

pub fn of_nodes(spec: &Spec, trace: &Trace) -> String {
    // A later attempt or visit in the same branch replaces an earlier one.
    let mut latest = HashMap::new();
    for step in trace.steps.values().map(|timed| &timed.step) {
        if let Some(id) = drawn_id(spec, &step.visit.node) {
            latest.insert((id, &step.visit.branch), Mark::of(step.status));
        }
    }
    // A flow's item that its condition skipped was entered, and has no step.
    let mut marks = HashMap::new();
    let entered = trace.path.entered.iter().map(|id| (id.as_str(), Mark::Skipped));
    for (id, mark) in entered.chain(latest.into_iter().map(|((id, _), mark)| (id, mark))) {
        let shown = marks.entry(id).or_insert(mark);
        *shown = mark.max(*shown);
    }

    let ids = match &spec.outline {
        Some(outline) => Vec::from_iter(outline.states.keys()),
        None => Vec::from_iter(spec.nodes().keys()),
    };
    let mut names: BTreeMap<Mark, Vec<String>> = BTreeMap::new();
    for (position, id) in ids.into_iter().enumerate() {
        if let Some(mark) = marks.get(id.as_str()) {
            names.entry(*mark).or_default().push(format!("n{position}"));
        }
    }
    let mut lines = String::new();
    for (mark, names) in names {
        let (class, style) = mark.class_and_style();
        lines += &format!("  classDef {class} {style},color:#000\n");
        lines += &format!("  class {} {class}\n", names.join(","));
    }
    lines
}

pub fn of_links(links: &[Link], trace: &Trace) -> String {
    // A flow writes `on_failure` where a spec writes `onFailure`.
    let plain = |label: &str| label.replace('_', "").to_lowercase();
    // Mermaid numbers links as they are drawn, and number 0 is the one from the start.
    let mut taken = BTreeSet::from([0]);
    for made in &trace.path.moves {
        let to_there = links.iter().zip(1..).filter(|(link, _)| link.to == made.to.as_deref());
        let mut direct = to_there.clone().filter(|(link, _)| link.from == made.from);
        let mut found = direct.clone().find(|(link, _)| plain(link.label) == plain(&made.label));
        if made.to.is_some() {
            // A flow's `on_error` is drawn once, for all its items.
            let mut on_error = to_there.filter(|(link, _)| link.label.starts_with("on_error,"));
            found = found.or_else(|| direct.next()).or_else(|| on_error.next());
        }
        taken.extend(found.map(|(_, number)| number));
    }
    let numbers = Vec::from_iter(taken.iter().map(usize::to_string));
    format!("  linkStyle {} stroke:#1565c0,stroke-width:4px\n", numbers.join(","))
}
