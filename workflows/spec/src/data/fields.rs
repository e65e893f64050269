//! An object's entries, in the order of their keys' first writes.
//!
//! Most objects have a few keys, and a hash table for each would take most of a run's memory. So only
//! a large object has one.

use std::collections::HashMap;
use std::sync::Arc;
use std::{iter, mem, slice, vec};

use serde::{Serialize, Serializer};

use super::Data;

/// The most entries that are searched one by one.
const MAX_UNINDEXED: usize = 16;

type Entry = (Arc<str>, Data);
type Iter<'a> = iter::Map<slice::Iter<'a, Entry>, fn(&Entry) -> (&Arc<str>, &Data)>;

/// An object's entries.
#[derive(Clone, Debug, Default)]
pub struct Fields(Store);

#[derive(Clone, Debug)]
enum Store {
    /// With no room to spare.
    Few(Box<[Entry]>),
    Many(Box<Indexed>),
}

#[derive(Clone, Debug)]
struct Indexed {
    entries: Vec<Entry>,
    positions: HashMap<Arc<str>, usize>,
}

impl Default for Store {
    fn default() -> Self {
        Self::Few(Box::default())
    }
}

impl Store {
    fn of(entries: Vec<Entry>) -> Self {
        if entries.len() <= MAX_UNINDEXED {
            return Self::Few(entries.into());
        }
        let positions = entries.iter().map(|(key, _)| key.clone()).zip(0..).collect();
        Self::Many(Box::new(Indexed { entries, positions }))
    }
}

impl Fields {
    /// No entries.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.entries().len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.entries().is_empty()
    }

    /// Whether one has this key.
    pub fn contains_key(&self, key: &str) -> bool {
        self.position(key).is_some()
    }

    /// The value of a key.
    pub fn get(&self, key: &str) -> Option<&Data> {
        Some(&self.entries()[self.position(key)?].1)
    }

    /// The entry at a position.
    pub fn get_index(&self, position: usize) -> Option<(&Arc<str>, &Data)> {
        self.entries().get(position).map(|(key, value)| (key, value))
    }

    /// Each key with its value.
    pub fn iter(&self) -> Iter<'_> {
        self.entries().iter().map(|(key, value)| (key, value))
    }

    /// The keys.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &Arc<str>> + Clone {
        self.iter().map(|(key, _)| key)
    }

    /// The values.
    pub fn values(&self) -> impl ExactSizeIterator<Item = &Data> + Clone {
        self.iter().map(|(_, value)| value)
    }

    /// Gives the value that the key had, if any. The key then keeps its position.
    pub fn insert(&mut self, key: Arc<str>, value: Data) -> Option<Data> {
        if let Some(old) = self.get_mut(&key) {
            return Some(mem::replace(old, value));
        }
        match &mut self.0 {
            Store::Few(few) => {
                let mut entries = Vec::with_capacity(few.len() + 1);
                entries.extend(mem::take(few));
                entries.push((key, value));
                self.0 = Store::of(entries);
            }
            Store::Many(many) => {
                many.positions.insert(key.clone(), many.entries.len());
                many.entries.push((key, value));
            }
        }
        None
    }

    /// Takes a key's value out. The entries after it move up.
    pub fn shift_remove(&mut self, key: &str) -> Option<Data> {
        let removed = self.position(key)?;
        let (_, value) = match &mut self.0 {
            Store::Few(few) => {
                let mut entries = mem::take(few).into_vec();
                let entry = entries.remove(removed);
                *few = entries.into();
                entry
            }
            Store::Many(many) => {
                many.positions.remove(key);
                let later = many.positions.values_mut().filter(|position| **position > removed);
                later.for_each(|position| *position -= 1);
                many.entries.remove(removed)
            }
        };
        Some(value)
    }

    pub(super) fn get_mut(&mut self, key: &str) -> Option<&mut Data> {
        let position = self.position(key)?;
        Some(match &mut self.0 {
            Store::Few(few) => &mut few[position].1,
            Store::Many(many) => &mut many.entries[position].1,
        })
    }

    fn entries(&self) -> &[Entry] {
        match &self.0 {
            Store::Few(few) => few,
            Store::Many(many) => &many.entries,
        }
    }

    fn position(&self, key: &str) -> Option<usize> {
        match &self.0 {
            Store::Few(few) => few.iter().position(|(own, _)| **own == *key),
            Store::Many(many) => many.positions.get(key).copied(),
        }
    }
}

/// The order does not count.
impl PartialEq for Fields {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().all(|(key, value)| other.get(key) == Some(value))
    }
}

impl Extend<Entry> for Fields {
    fn extend<I: IntoIterator<Item = Entry>>(&mut self, entries: I) {
        for (key, value) in entries {
            self.insert(key, value);
        }
    }
}

impl FromIterator<Entry> for Fields {
    fn from_iter<I: IntoIterator<Item = Entry>>(entries: I) -> Self {
        let mut fields = Self::new();
        fields.extend(entries);
        fields
    }
}

impl IntoIterator for Fields {
    type Item = Entry;
    type IntoIter = vec::IntoIter<Entry>;

    fn into_iter(self) -> Self::IntoIter {
        match self.0 {
            Store::Few(few) => few.into_vec().into_iter(),
            Store::Many(many) => many.entries.into_iter(),
        }
    }
}

impl<'a> IntoIterator for &'a Fields {
    type Item = (&'a Arc<str>, &'a Data);
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self)
    }
}
