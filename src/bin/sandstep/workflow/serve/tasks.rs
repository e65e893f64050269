//! Runs one task for each thing that is due, a few at a time, and pauses after one that fails.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::time::{Duration, Instant};

use tokio::task::{Id, JoinSet};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(300);

/// What becomes of a task that failed, if its key is still due.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    Never,
    /// The pause doubles with each failure.
    AfterPause,
}

struct Pause {
    since: Instant,
    length: Duration,
}

pub struct Tasks<Key> {
    /// Each says whether it succeeded.
    running: JoinSet<bool>,
    keys: HashMap<Id, Key>,
    failed: HashMap<Key, Pause>,
    max_at_once: usize,
    retry: Retry,
}

impl<Key: Clone + Eq + Hash> Tasks<Key> {
    pub fn new(max_at_once: usize, retry: Retry) -> Self {
        let running = JoinSet::new();
        Self { running, keys: HashMap::new(), failed: HashMap::new(), max_at_once, retry }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    /// Whether something that failed was still due at the last [`start`](Self::start).
    pub fn has_failures(&self) -> bool {
        !self.failed.is_empty()
    }

    /// Takes in the tasks that have ended. `record` is called for each success, and may fail it.
    pub fn collect(&mut self, record: impl Fn(&Key) -> bool) {
        while let Some(ended) = self.running.try_join_next_with_id() {
            let (id, succeeded) = ended.unwrap_or_else(|panic| (panic.id(), false));
            let Some(key) = self.keys.remove(&id) else { continue };
            let earlier = self.failed.remove(&key);
            if !(succeeded && record(&key)) {
                let length = earlier.map_or(FIRST_PAUSE, |pause| MAX_PAUSE.min(pause.length * 2));
                self.failed.insert(key, Pause { since: Instant::now(), length });
            }
        }
    }

    /// Starts tasks in the order of `due`, while there is room. Those that have failed come last.
    pub fn start<Task>(&mut self, mut due: Vec<Key>, task: impl Fn(&Key) -> Task)
    where
        Task: Future<Output = bool> + Send + 'static,
    {
        let under_way: HashSet<Key> = self.keys.values().cloned().collect();
        let current: HashSet<&Key> = due.iter().chain(&under_way).collect();
        self.failed.retain(|key, _| current.contains(key));

        due.retain(|key| !under_way.contains(key) && !self.is_paused(key));
        due.sort_by_key(|key| self.failed.contains_key(key));
        for key in due.into_iter().take(self.max_at_once - self.running.len()) {
            let id = self.running.spawn(task(&key)).id();
            self.keys.insert(id, key);
        }
    }

    fn is_paused(&self, key: &Key) -> bool {
        let lasts = |pause: &Pause| pause.since.elapsed() < pause.length;
        self.failed.get(key).is_some_and(|pause| self.retry == Retry::Never || lasts(pause))
    }
}
