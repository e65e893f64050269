//! A spec as a Mermaid flowchart, on which the path of a run can be marked.

mod marks;

use indexmap::IndexMap;

use crate::flow::Outline;
use crate::spec::{Detour, Kind, Node, NodeType};
use crate::{Spec, Status, Trace};

/// An edge as it is drawn.
struct Link<'a> {
    from: &'a str,
    label: &'a str,
    /// `None` for an end that has no node of its own.
    to: Option<&'a str>,
    line: String,
}

/// Draws the spec. Its ids and titles appear only as quoted, escaped labels.
pub fn mermaid(spec: &Spec) -> String {
    draw(spec).0
}

/// The same, with the nodes and edges that a run went through in colour.
pub fn mermaid_with_path(spec: &Spec, trace: &Trace) -> String {
    let (chart, links) = draw(spec);
    chart + &marks::of_nodes(spec, trace) + &marks::of_links(&links, trace)
}

fn draw(spec: &Spec) -> (String, Vec<Link<'_>>) {
    if let Some(outline) = &spec.outline {
        return of_flow(outline);
    }
    let name = |id: &str| format!("n{}", spec.nodes().get_index_of(id).unwrap_or_default());
    let mut groups: IndexMap<&str, Vec<String>> = IndexMap::new();
    let mut links = Vec::new();
    for (id, node) in spec.nodes() {
        let from = name(id);
        let group = groups.entry(node.common.group.as_deref().unwrap_or_default()).or_default();
        group.push(format!("{from}{}", shape(id, node)));
        for edge in node.edges() {
            let arrow = match (edge.field, edge.option) {
                ("next", _) => "-->".to_owned(),
                ("subgraph", _) => r#"==>|"each item"|"#.to_owned(),
                (field @ ("onTimeout" | "onFailure" | "onExhausted"), _) => {
                    format!(r#"-.->|"{field}"|"#)
                }
                (_, Some((_, label))) | (label, None) => format!(r#"-->|"{}"|"#, escaped(label)),
            };
            let label = edge.option.map_or(edge.field, |(_, label)| label);
            let line = format!("{from} {arrow} {}", name(edge.to));
            links.push(Link { from: id, label, to: Some(edge.to), line });
        }
        for (field, detour) in node.detours() {
            if let Detour::End(exit) = detour {
                let status = Status::from(exit.status);
                let line = format!(r#"{from} -.->|"{field}"| {from}{field}(["{status}"])"#);
                links.push(Link { from: id, label: field, to: None, line });
            }
        }
    }
    (chart(groups, &name(spec.entry()), &links), links)
}

/// A flow is drawn as its author wrote it, with each child in a box.
fn of_flow(outline: &Outline) -> (String, Vec<Link<'_>>) {
    let name = |id: &str| format!("n{}", outline.states.get_index_of(id).unwrap_or_default());
    let mut groups: IndexMap<&str, Vec<String>> = IndexMap::new();
    let mut links = Vec::new();
    for (id, state) in &outline.states {
        let from = name(id);
        let (open, close) = brackets(state.node_type);
        let label = format!("{}<br/>{}", escaped(&state.name), escaped(&state.detail));
        groups.entry(&state.group).or_default().push(format!(r#"{from}{open}"{label}"{close}"#));
        for (label, to) in &state.edges {
            let arrow = match label.as_str() {
                "then" => "-->".to_owned(),
                "calls" => "==>".to_owned(),
                route if route.starts_with("on_") => format!(r#"-.->|"{}"|"#, escaped(route)),
                other => format!(r#"-->|"{}"|"#, escaped(other)),
            };
            let line = format!("{from} {arrow} {}", name(to));
            links.push(Link { from: id, label, to: Some(to), line });
        }
    }
    (chart(groups, "n0", &links), links)
}

fn chart(groups: IndexMap<&str, Vec<String>>, entry: &str, links: &[Link]) -> String {
    let mut lines = vec![r#"start(("start"))"#.to_owned()];
    for (position, (group, nodes)) in groups.into_iter().enumerate() {
        if group.is_empty() {
            lines.extend(nodes);
            continue;
        }
        lines.push(format!(r#"subgraph g{position}["{}"]"#, escaped(group)));
        lines.extend(nodes.iter().map(|node| format!("  {node}")));
        lines.push("end".into());
    }
    lines.push(format!("start --> {entry}"));
    lines
        .iter()
        .chain(links.iter().map(|link| &link.line))
        .fold("flowchart TD\n".into(), |chart, line| chart + "  " + line + "\n")
}

fn brackets(node_type: NodeType) -> (&'static str, &'static str) {
    use NodeType::*;
    match node_type {
        Cond => ("{", "}"),
        Terminate => ("([", "])"),
        FanOut | Workflow => ("[[", "]]"),
        Signal | Sleep | HumanApproval | HumanDecision | HumanInput | HumanReview => ("[/", "/]"),
        Shell | ContainerStep | Step | Agent | Mcp | Eval | Set | Action | Archive => ("[", "]"),
    }
}

fn shape(id: &str, node: &Node) -> String {
    let (open, close) = brackets(node.node_type);
    let detail = match &node.kind {
        Kind::Terminate(end) => Status::from(end.status).to_string(),
        _ => node.node_type.to_string(),
    };
    let title = node.title.as_deref().filter(|title| !title.is_empty());
    format!(r#"{open}"{}<br/>{detail}"{close}"#, escaped(title.unwrap_or(id)))
}

/// Mermaid reads HTML, Markdown and directives inside labels, so all but plain words become entities.
fn escaped(text: &str) -> String {
    let spell = |c: char| match c {
        _ if c.is_alphanumeric() || " ,.?-".contains(c) => c.to_string(),
        _ if c.is_control() => " ".to_owned(),
        _ => format!("#{};", u32::from(c)),
    };
    text.chars().map(spell).collect()
}
