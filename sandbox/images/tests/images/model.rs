//! Unpacks random layers, and compares the tree with that of a model in memory.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use fastrand::Rng;
use sandstep_images::Prune;

use crate::fixture::{Fixture, names_in};
use crate::layer::Layer;

type Names = Vec<String>;

#[derive(Clone, Debug, PartialEq)]
enum Node {
    Directory(u32),
    File(String),
    Link(String),
}

#[derive(Debug)]
enum Step {
    Add(Names, Node),
    HardLink(Names, Names),
    Whiteout(Names),
    Opaque(Names),
}

/// Every node by its path, with the number of the last layer that wrote it or anything below it.
#[derive(Default)]
struct Model {
    nodes: BTreeMap<Names, (Node, usize)>,
    layer: usize,
}

impl Model {
    /// `None` means that the image is refused.
    fn apply(&mut self, step: &Step) -> Option<()> {
        let layer = self.layer;
        match step {
            Step::Add(path, node) => {
                let path = self.make_way(path, matches!(node, Node::Directory(_)))?;
                self.nodes.insert(path, (node.clone(), layer));
            }
            Step::HardLink(path, target) => {
                let path = self.make_way(path, false)?;
                let target = self.resolve(target, false)?;
                let (node, _) = self.nodes.get(&target)?.clone();
                if matches!(node, Node::Directory(_)) {
                    return None;
                }
                self.nodes.insert(path, (node, layer));
            }
            Step::Whiteout(top) => {
                self.nodes.retain(|path, (_, written)| !path.starts_with(top) || *written == layer);
            }
            Step::Opaque(top) => self.nodes.retain(|path, (_, written)| {
                !path.starts_with(top) || path == top || *written == layer
            }),
        }
        Some(())
    }

    fn make_way(&mut self, path: &[String], keeps_directory: bool) -> Option<Names> {
        let path = self.resolve(path, true)?;
        if !(keeps_directory && matches!(self.nodes.get(&path), Some((Node::Directory(_), _)))) {
            self.nodes.retain(|other, _| !other.starts_with(&path));
        }
        self.mark_parents(&path);
        Some(path)
    }

    fn mark_parents(&mut self, path: &[String]) {
        for length in 1..path.len() {
            self.nodes.get_mut(&path[..length]).unwrap().1 = self.layer;
        }
    }

    /// Follows the links among the parents of `path`.
    fn resolve(&mut self, path: &[String], makes_parents: bool) -> Option<Names> {
        let (name, parents) = path.split_last()?;
        let mut resolved = self.follow(Vec::new(), &parents.join("/"), makes_parents, 0)?;
        resolved.push(name.clone());
        Some(resolved)
    }

    fn follow(&mut self, mut at: Names, path: &str, makes: bool, links: usize) -> Option<Names> {
        if links > 20 {
            return None;
        }
        if path.starts_with('/') {
            at.clear();
        }
        for name in path.split('/').filter(|name| !name.is_empty()) {
            if name == ".." {
                at.pop();
                continue;
            }
            at.push(name.to_owned());
            match self.nodes.get(&at).map(|(node, _)| node.clone()) {
                Some(Node::Directory(_)) => {}
                Some(Node::Link(target)) => {
                    at.pop();
                    at = self.follow(at, &target, makes, links + 1)?;
                }
                None if makes => {
                    self.nodes.insert(at.clone(), (Node::Directory(0o755), self.layer));
                    self.mark_parents(&at);
                }
                None | Some(Node::File(_)) => return None,
            }
        }
        Some(at)
    }
}

fn random_path(random: &mut Rng, names: &[&str]) -> Names {
    (0..random.usize(1..4)).map(|_| random.choice(names).unwrap().to_string()).collect()
}

fn random_step(random: &mut Rng, model: &Model) -> Step {
    let path = random_path(random, &["a", "b", "c"]);
    match random.u8(..12) {
        0..3 => Step::Add(path, Node::Directory(random.choice([0o700, 0o555, 0o1777]).unwrap())),
        3..5 => Step::Add(path, Node::File(random.u32(..).to_string())),
        5..8 => {
            let start = random.choice(["", "/", "../"]).unwrap();
            let target = random_path(random, &["a", "b", "c", ".."]).join("/");
            Step::Add(path, Node::Link(format!("{start}{target}")))
        }
        8 => {
            let target = random.choice(model.nodes.keys()).unwrap_or(&path).clone();
            Step::HardLink(path, target)
        }
        9..11 => Step::Whiteout(path),
        _ => Step::Opaque(path[1..].to_vec()),
    }
}

fn write(layer: Layer, step: &Step) -> Layer {
    match step {
        Step::Add(path, Node::Directory(mode)) => layer.directory(&path.join("/"), *mode),
        Step::Add(path, Node::File(content)) => layer.file(&path.join("/"), content),
        Step::Add(path, Node::Link(target)) => layer.symlink(&path.join("/"), target),
        Step::HardLink(path, target) => layer.hard_link(&path.join("/"), &target.join("/")),
        Step::Whiteout(path) => {
            let (name, parents) = path.split_last().unwrap();
            layer.file(&format!("{}/.wh.{name}", parents.join("/")), "")
        }
        Step::Opaque(path) => layer.file(&format!("{}/.wh..wh..opq", path.join("/")), ""),
    }
}

fn read_tree(directory: &Path, above: &[String], found: &mut BTreeMap<Names, Node>) {
    for name in names_in(directory) {
        let path = directory.join(&name);
        let names = [above, &[name]].concat();
        let node = if path.is_symlink() {
            Node::Link(fs::read_link(&path).unwrap().to_str().unwrap().to_owned())
        } else if path.is_dir() {
            read_tree(&path, &names, found);
            Node::Directory(path.metadata().unwrap().mode() & 0o7777)
        } else {
            Node::File(fs::read_to_string(&path).unwrap())
        };
        found.insert(names, node);
    }
}

#[test]
fn random_layers_unpack_to_the_tree_of_the_model() {
    let store = Fixture::new();
    let mut unpacked = 0;
    for seed in 0..1000 {
        let mut random = Rng::with_seed(seed);
        let mut model = Model::default();
        let mut is_sound = true;
        let mut layers = Vec::new();
        let mut history = Vec::new();
        for number in 0..random.usize(1..4) {
            model.layer = number;
            let mut layer = Layer::new();
            for _ in 0..random.usize(1..8) {
                let step = random_step(&mut random, &model);
                is_sound = is_sound && model.apply(&step).is_some();
                layer = write(layer, &step);
                history.push((number, step));
            }
            layers.push(layer);
        }

        let found = store.unpack(layers).ok().map(|root| {
            let mut found = BTreeMap::new();
            read_tree(&root, &[], &mut found);
            found
        });

        let expected = model.nodes.into_iter().map(|(path, (node, _))| (path, node)).collect();
        assert_eq!(found, is_sound.then_some(expected), "seed {seed}: {history:?}");
        unpacked += usize::from(is_sound);
        store.runtime.block_on(store.manager().prune(Prune::All)).unwrap();
        store.assert_is_empty();
    }
    assert!((300..900).contains(&unpacked), "{unpacked}");
}
