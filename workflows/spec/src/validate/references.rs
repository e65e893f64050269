//! Finds paths that are missing in every run: those that name no node, a node that cannot have run
//! yet, or a field that its output never has.
//!
//! A spec may write anywhere in its context, even below `nodes`. So a path is reported only if
//! nothing that any node writes could be there.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use indexmap::IndexSet;

use super::graph::reach;
use super::guards::letters;
use super::shape::{Miss, Shape};
use super::{Catalog, Code, outputs};
use crate::spec::unknown::suggestion;
use crate::spec::{FanOut, Kind, Node};
use crate::{Place, Spec};

/// A write to a longer path counts as a write of any value to its first keys.
const MAX_WRITTEN_KEYS: usize = 8;
/// A path that more nodes write is not checked.
const MAX_WRITERS: usize = 16;
/// What a run or a branch has from its start, and whose fields only the run decides.
const GIVEN: [&[&str]; 4] = [&["request"], &["workflow"], &["context", "workspace"], &["fanOut"]];

/// The code and the message of a finding.
pub type Complaint = (Code, String);

/// What is written at a path.
#[derive(Clone, Copy)]
enum Written {
    Anything,
    /// By the `storeAs` of the node at this position.
    OutputOf(usize),
}

/// What a spec's paths can lead to. Nodes are known by their position in the spec.
pub struct References<'a> {
    spec: &'a Spec,
    catalog: &'a Catalog,
    /// The edges along which a context is kept, which are all but those into a fan-out's branches.
    after: Vec<Vec<usize>>,
    before: Vec<Vec<usize>>,
    writes: BTreeMap<Vec<&'a str>, Vec<Written>>,
    /// What each node leaves at `nodes.ID`.
    shapes: Vec<OnceCell<Shape<'a>>>,
}

impl<'a> References<'a> {
    pub fn new(spec: &'a Spec, catalog: &'a Catalog) -> Self {
        let count = spec.nodes().len();
        let mut references = Self {
            spec,
            catalog,
            after: vec![Vec::new(); count],
            before: vec![Vec::new(); count],
            writes: GIVEN.iter().map(|keys| (keys.to_vec(), vec![Written::Anything])).collect(),
            shapes: vec![OnceCell::new(); count],
        };
        for (from, node) in spec.nodes().values().enumerate() {
            references.add_writes(from, node);
            let edges = node.edges().into_iter().filter(|edge| edge.field != "subgraph");
            for to in edges.filter_map(|edge| spec.nodes().get_index_of(edge.to)) {
                references.after[from].push(to);
                references.before[to].push(from);
            }
        }
        references
    }

    fn add_writes(&mut self, position: usize, node: &'a Node) {
        if let Some(path) = node.store_as() {
            self.add_write(path.keys(), Written::OutputOf(position));
        }
        for id in node.common.reset_visits.iter() {
            self.add_write(vec!["nodes", id, "visits"], Written::Anything);
        }
        match &node.kind {
            Kind::Set(set) => {
                for (path, _) in set.values.iter() {
                    self.add_write(path.keys(), Written::Anything);
                }
            }
            Kind::FanOut(fan) => {
                let item_key = fan.item_key.as_deref().unwrap_or("subtask");
                self.add_write(vec![item_key], Written::Anything);
            }
            _ => {}
        }
    }

    fn add_write(&mut self, mut keys: Vec<&'a str>, written: Written) {
        let written = if keys.len() > MAX_WRITTEN_KEYS { Written::Anything } else { written };
        keys.truncate(MAX_WRITTEN_KEYS);
        self.writes.entry(keys).or_default().push(written);
    }

    /// Which nodes can have left something in the context when a run enters this one.
    pub fn nodes_before(&self, node: usize) -> Vec<bool> {
        let earlier = |node: usize| self.before[node].iter().copied();
        reach(self.before.len(), earlier(node), earlier)
    }

    /// The same when a branch of this fan-out ends.
    pub fn nodes_in_branch(&self, fan: &FanOut) -> Vec<bool> {
        let start = self.spec.nodes().get_index_of(&*fan.subgraph);
        reach(self.after.len(), start, |node| self.after[node].iter().copied())
    }

    fn branch(&self, fan: &FanOut) -> Vec<&'a Node> {
        let nodes = self.spec.nodes().values().zip(self.nodes_in_branch(fan));
        nodes.filter_map(|(node, is_inside)| is_inside.then_some(node)).collect()
    }

    fn shape(&self, position: usize) -> &Shape<'a> {
        self.shapes[position].get_or_init(|| {
            let node = &self.spec.nodes()[position];
            let branch = match &node.kind {
                Kind::FanOut(fan) => self.branch(fan),
                _ => Vec::new(),
            };
            outputs::of_node(node, &branch, self.catalog)
        })
    }

    /// Checks a fan-out's `pluck`, which starts at an entry of its `results`.
    pub fn check_pluck(&self, fan: &'a FanOut, keys: &[&str]) -> Option<Complaint> {
        let miss = outputs::of_branch(fan, &self.branch(fan)).miss(keys, 0)?;
        Some(no_such_field(keys, &miss))
    }

    /// Checks a path that is read from a context to which only the nodes in `earlier` have written.
    pub fn check(&self, keys: &[&str], earlier: &[bool]) -> Option<Complaint> {
        let mut misses = self.misses_in_copies(keys)?;
        match *keys {
            ["nodes", id, ref rest @ ..] => {
                let Some(position) = self.spec.nodes().get_index_of(id) else {
                    return (!self.is_written(&keys[..2])).then(|| self.no_such_node(id));
                };
                let miss = self.shape(position).miss(keys, 2);
                // A node counts its own visit before it reads anything.
                let needs_earlier_visit = rest.first().is_some_and(|key| *key != "visits");
                if miss.is_none() && needs_earlier_visit && !earlier[position] {
                    return (!self.is_written(&keys[..3])).then(|| not_run_yet(id));
                }
                misses.push(miss?);
            }
            _ if misses.is_empty() => return self.check_root(keys),
            _ => {}
        }
        let deepest = misses.into_iter().max_by_key(|miss| miss.position)?;
        (!self.is_written(&keys[..=deepest.position])).then(|| no_such_field(keys, &deepest))
    }

    /// Where the path leaves each output that `storeAs` has copied to its start. `None` if some
    /// write may hold the path's value.
    fn misses_in_copies(&self, keys: &[&str]) -> Option<Vec<Miss<'a>>> {
        let mut misses = Vec::new();
        for length in 1..=keys.len().min(MAX_WRITTEN_KEYS) {
            let (start, rest) = keys.split_at(length);
            for written in self.writes.get(start).into_iter().flatten() {
                let Written::OutputOf(node) = written else { return None };
                if misses.len() == MAX_WRITERS {
                    return None;
                }
                let miss = self.shape(*node).miss(&[&["output"], rest].concat(), 0)?;
                misses.push(Miss { position: miss.position + length - 1, ..miss });
            }
        }
        Some(misses)
    }

    /// Whether any node writes at this path, or below it.
    fn is_written(&self, keys: &[&str]) -> bool {
        let mut later = self.writes.range(keys.to_vec()..);
        later.next().is_some_and(|(written, _)| written.starts_with(keys))
    }

    /// Finds the path to a node's output that lacks `nodes`, or misspells it.
    fn check_root(&self, keys: &[&str]) -> Option<Complaint> {
        let (start, id) = match *keys {
            [id, "output", ..] => (&keys[..1], id),
            [_, id, "output", ..] => (&keys[..2], id),
            _ => return None,
        };
        if !self.spec.nodes().contains_key(id) || self.is_written(start) {
            return None;
        }
        let message = format!(
            "nothing is written at {}; the output of that node is at {}",
            spelt(start),
            spelt(&["nodes", id, "output"])
        );
        Some((Code::UnknownNodeRef, message))
    }

    fn no_such_node(&self, id: &str) -> Complaint {
        let ids = || self.spec.nodes().keys();
        let is_cut_short =
            |other: &&String| other.split_once('-').is_some_and(|(start, _)| start == id);
        let hint = match ids().find(is_cut_short) {
            Some(other) => {
                format!("; in an expression a hyphen is a minus sign, so write nodes[{other:?}]")
            }
            None => suggestion(id, ids()),
        };
        (Code::UnknownNodeRef, format!("there is no node {id:?}, so this is always missing{hint}"))
    }
}

fn not_run_yet(id: &str) -> Complaint {
    let message = format!(
        "node {id:?} never runs before this in the same branch, so this is always missing; a \
         fan-out's branches and their parent do not see each other's nodes"
    );
    (Code::UnknownNodeRef, message)
}

fn no_such_field(keys: &[&str], miss: &Miss) -> Complaint {
    let key = keys[miss.position];
    let holder = match &keys[..miss.position] {
        [] => "an entry of results".to_owned(),
        start => spelt(start),
    };
    let owner = if miss.is_by_schema { "the output schema of " } else { "" };
    let message = format!("{owner}{holder} has no field {key:?}{}", hint(key, &miss.known));
    (Code::UnknownOutputField, message)
}

/// Names the field that was probably meant, or else all that there are.
fn hint(key: &str, known: &[&str]) -> String {
    let known: IndexSet<String> = known.iter().map(ToString::to_string).collect();
    // The same letters in another order find `filesChanged` for `changedFiles`.
    let sorted = |name: &str| {
        let mut all: Vec<char> = letters(name).chars().collect();
        all.sort_unstable();
        all
    };
    let wanted = sorted(key);
    if let Some(other) = known.iter().find(|other| sorted(other) == wanted) {
        return format!("; did you mean {other:?}?");
    }
    match suggestion(key, known.iter()) {
        nearest if !nearest.is_empty() => nearest,
        _ if key == "visits" => "; only a node with maxVisits counts its visits".to_owned(),
        _ if known.is_empty() => "; it has no fields".to_owned(),
        _ => format!("; it has {}", Vec::from_iter(known).join(", ")),
    }
}

fn spelt(keys: &[&str]) -> String {
    keys.iter().fold(Place::default(), |place, key| place.at(key)).to_string()
}
