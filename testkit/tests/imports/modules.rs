//! Reads a crate's modules, and finds the file that defines each item that they name.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, Meta, UseTree, Visibility};

/// A path of the language, such as `crate::jobs::Queue`, split at the colons.
type ItemPath = Vec<String>;

/// A crate's modules, by their paths from its root. Test modules are left out.
pub struct Crate {
    modules: BTreeMap<ItemPath, Module>,
}

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// The modules that it declares, and that have files of their own.
    children: Vec<String>,
    /// The names that its `use` lines bring in.
    imported: BTreeMap<String, ItemPath>,
    /// Every path that it names, in a `use` line or in its code.
    mentioned: Vec<ItemPath>,
}

impl Crate {
    pub fn read(crate_root: &Path) -> Self {
        let mut source = Self { modules: BTreeMap::new() };
        source.read_module(
            Vec::new(),
            crate_root,
            crate_root.parent().expect("a file has a parent"),
        );
        source
    }

    fn read_module(&mut self, path: ItemPath, file: &Path, children_directory: &Path) {
        let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{file:?}: {error}"));
        let mut module = Module { file: file.to_owned(), ..Module::default() };
        module.visit_file(&syn::parse_file(&text).expect("the file is valid Rust"));

        for child in &module.children {
            let directory = children_directory.join(child);
            let mut child_file = directory.with_extension("rs");
            if !child_file.exists() {
                child_file = directory.join("mod.rs");
            }
            let mut child_path = path.clone();
            child_path.push(child.clone());
            self.read_module(child_path, &child_file, &directory);
        }
        self.modules.insert(path, module);
    }

    /// Each pair of files of which the first names an item of the second.
    pub fn imports(&self) -> BTreeSet<(&Path, &Path)> {
        let mut imports = BTreeSet::new();
        for (path, module) in &self.modules {
            for item in &module.mentioned {
                if let Some(target) = self.defining_module(path, item)
                    && target != *path
                {
                    imports.insert((module.file.as_path(), self.modules[&target].file.as_path()));
                }
            }
        }
        imports
    }

    /// The module that defines `item`, which is named in the module `from`. An item of another
    /// crate counts as defined by the last module that imports it.
    fn defining_module(&self, from: &[String], item: &[String]) -> Option<ItemPath> {
        let module = &self.modules[from];
        let Some((first, rest)) = item.split_first() else {
            return Some(from.to_vec());
        };
        match first.as_str() {
            "crate" => return self.defining_module(&[], rest),
            "self" => return self.defining_module(from, rest),
            "super" => return self.defining_module(from.split_last()?.1, rest),
            _ => {}
        }
        if module.children.contains(first) {
            return self.defining_module(&[from, &item[..1]].concat(), rest);
        }
        match module.imported.get(first) {
            Some(origin) if origin[0] != *first => {
                self.defining_module(from, &[origin, rest].concat())
            }
            _ => Some(from.to_vec()),
        }
    }
}

impl Module {
    fn add_use(&mut self, mut path: ItemPath, tree: &UseTree) {
        let (item, local_name) = match tree {
            UseTree::Path(inner) => {
                path.push(inner.ident.to_string());
                return self.add_use(path, &inner.tree);
            }
            UseTree::Group(group) => {
                for inner in &group.items {
                    self.add_use(path.clone(), inner);
                }
                return;
            }
            UseTree::Glob(_) => return self.mentioned.push(path),
            UseTree::Name(name) => (&name.ident, &name.ident),
            UseTree::Rename(rename) => (&rename.ident, &rename.rename),
        };
        if item != "self" {
            path.push(item.to_string());
        }
        let mut local_name = local_name.to_string();
        if local_name == "self" {
            local_name.clone_from(path.last().expect("`self` follows a path"));
        }
        self.imported.insert(local_name, path.clone());
        self.mentioned.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        let is_for_tests = item.attrs.iter().any(|attribute| match &attribute.meta {
            Meta::List(list) => {
                list.path.is_ident("cfg") && list.tokens.to_string().contains("test")
            }
            _ => false,
        });
        if !is_for_tests && item.content.is_none() {
            self.children.push(item.ident.to_string());
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A single name is a local one, or one that a `use` line has already counted.
        if path.segments.len() > 1 {
            self.mentioned.push(path.segments.iter().map(|part| part.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    /// `pub(in crate::x)` imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}
