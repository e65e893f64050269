//! YAML flows: a second way to write a [`Spec`].
//!
//! A flow and its children are read, checked, and compiled (*lowered*) to one graph of the nodes that
//! the state machine runs. A stored flow is compiled again when its run resumes. So a change to the
//! compiler must give the same graph for the same files, down to the ids of its nodes, or apply only
//! to a new edition.

mod bundle;
mod capture;
mod combinations;
mod condition;
mod differences;
mod edition;
mod family;
mod item;
mod literal;
mod lower;
mod old_yaml;
mod operation;
mod outputs;
mod paths;
mod python;
mod scope;
mod services;
mod syntax;
mod warnings;
mod yaml;

use std::collections::HashMap;

use indexmap::IndexMap;

pub(crate) use bundle::{from_bundle, from_files, is_bundle};
pub use services::{Service, Transport};
pub use yaml::{Document, File};

use crate::Place;
use crate::spec::NodeType;

/// The flow that a [`Spec`](crate::Spec) was lowered from.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outline {
    /// Its items and its children's, by id. The first is the entry.
    pub states: IndexMap<String, State>,
    /// Where each dispatch node's work is written.
    pub places: HashMap<String, Place>,
    /// Each name under a step's `required_resources`, and its place.
    pub required_resources: Vec<(String, Place)>,
}

#[derive(Clone, Debug)]
pub(crate) struct State {
    pub name: String,
    /// The child that it belongs to, or nothing.
    pub group: String,
    pub node_type: NodeType,
    pub detail: String,
    /// A label, and the id that it leads to.
    pub edges: Vec<(String, String)>,
}
